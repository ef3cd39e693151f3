"""Hadoop's own mini-cluster of HDFS, and a way for PyIceberg to reach it without libhdfs."""

import uuid
from functools import partial
from io import BytesIO
from typing import Any

from fsspec.implementations.webhdfs import WebHDFS
from pyarrow.fs import FileSystem, FSSpecHandler, PyFileSystem
from pyiceberg.io.pyarrow import PyArrowFileIO

from harness.jvm import JavaService
from harness.services import free_port
from harness.tools import installed

WEB_PORT = "webhdfs.port"


class _WebHdfs(WebHDFS):  # type: ignore[misc]
    """Reads and writes a file whole. fsspec's own files take several requests each."""

    def __init__(self, port: int) -> None:
        super().__init__("127.0.0.1", port, user="tests")
        self.session.trust_env = False

    def _open(self, path: str, mode: str = "rb", **_: Any) -> BytesIO:
        if mode == "rb":
            return BytesIO(self._call("OPEN", path=path).content)
        create = partial(self._call, "CREATE", "put", path, overwrite="true")

        class Upload(BytesIO):
            def close(self) -> None:
                if not self.closed:
                    create(data=self.getvalue())
                super().close()

        return Upload()


class WebHdfsFileIO(PyArrowFileIO):
    def _initialize_hdfs_fs(self, scheme: str, netloc: str | None) -> FileSystem:
        return PyFileSystem(FSSpecHandler(_WebHdfs(int(self.properties[WEB_PORT]))))


class Hdfs(JavaService):
    """It checks no permissions. `files` takes paths, and `properties` are for a catalog of PyIceberg."""

    def __init__(self) -> None:
        super().__init__()
        self.uri = f"hdfs://127.0.0.1:{self.port}"
        self._web_port = free_port()
        self.files = _WebHdfs(self._web_port)
        self.properties = {"py-io-impl": "harness.hdfs.WebHdfsFileIO", WEB_PORT: str(self._web_port)}

    def create_folder(self) -> str:
        """Returns the location of a new, empty folder."""
        path = f"/test-{uuid.uuid4().hex}"
        self.files.mkdir(path)
        return self.uri + path

    def _start(self) -> None:
        home = installed("hdfs")
        self._spawn_java(
            {"org.slf4j.simpleLogger.defaultLogLevel": "warn"},
            ["--class-path", f"{home}:{home}/*", "LoopbackHdfs", self.port, self._web_port],
        )

    def _is_ready(self) -> bool:
        return (self._folder / "ready").exists()
