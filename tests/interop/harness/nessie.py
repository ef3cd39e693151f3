"""Nessie's server, with its store in memory and its warehouse in MinIO."""

import json
from http.client import HTTPConnection
from typing import Any

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from harness.jvm import JavaService
from harness.services import Minio, free_port
from harness.tools import installed


class Nessie(JavaService):
    """Its Iceberg REST API is at `uri` + `/iceberg`. It vends no keys, and signs its clients' requests."""

    def __init__(self, minio: Minio) -> None:
        super().__init__()
        self._minio = minio
        self.bucket = minio.create_bucket()

    def catalog(self) -> RestCatalog:
        """PyIceberg's client. It has MinIO's keys, since PyArrow cannot have its requests signed."""
        io = PyArrowFileIO(self._minio.properties)

        class Client(RestCatalog):
            def _load_file_io(self, *_: Any, **__: Any) -> FileIO:
                return io

        return Client("prod", uri=f"{self.uri}/iceberg")

    def clear(self) -> None:
        """Moves the branch `main` back to before its first commit. The bucket keeps its objects."""
        head = self._call("GET", "trees/main")["reference"]
        empty = head | {"hash": self._call("GET", "config")["noAncestorHash"]}
        self._call("PUT", f"trees/main@{head['hash']}", empty)

    def _call(self, method: str, path: str, body: object = None) -> Any:
        connection = HTTPConnection("127.0.0.1", self.port)
        try:
            text = json.dumps(body) if body else None
            connection.request(method, f"/api/v2/{path}", text, {"content-type": "application/json"})
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            return json.load(reply)
        finally:
            connection.close()

    def _start(self) -> None:
        s3 = "nessie.catalog.service.s3.default-options"
        settings = {
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": self.port,
            "quarkus.management.host": "127.0.0.1",
            "quarkus.management.port": free_port(),
            "quarkus.otel.sdk.disabled": "true",
            "quarkus.google.cloud.enable-metadata-server": "false",
            "nessie.version.store.type": "IN_MEMORY",
            "nessie.catalog.default-warehouse": "lake",
            "nessie.catalog.warehouses.lake.location": f"s3://{self.bucket}/warehouse",
            f"{s3}.endpoint": self._minio.uri,
            f"{s3}.region": Minio.REGION,
            f"{s3}.path-style-access": "true",
            f"{s3}.auth-type": "STATIC",
            f"{s3}.access-key": "urn:nessie-secret:quarkus:minio",
            "minio.name": Minio.ACCESS_KEY,
            "minio.secret": Minio.SECRET_KEY,
        }
        jar = installed("nessie") / "nessie-quarkus-runner.jar"
        self._spawn_java(settings, ["-jar", jar], java=installed("java21") / "bin" / "java")

    def _is_ready(self) -> bool:
        return self._status_of("/api/v2/config") == 200
