"""Thousands of empty tables, whose entries in Glue and whose metadata files are made up on request."""

import json
import re
import uuid
from collections import Counter
from typing import Any

from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

from harness.glue import Glue
from harness.proxy import Forward, Proxy, Request, Response
from harness.upkeep import SCHEMA

DATABASES = 10
METADATA_FILE = "metadata/00000-00000000-0000-0000-0000-000000000000.metadata.json"
FOLDER = re.compile(r"crowd_\d+\.db/t\d+")
TEMPLATE = json.loads(
    new_table_metadata(SCHEMA, UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, "", {}).model_dump_json()
)


class Crowd:
    """They are in the databases `crowd_0` to `crowd_9`. `store` is the proxy that serves `bucket`."""

    def __init__(self, glue: Glue, store: Proxy, bucket: str, size: int) -> None:
        self._glue, self._store, self._bucket = glue, store, bucket
        for number in range(DATABASES):
            database = f"crowd_{number}"
            glue.client.create_database(DatabaseInput={"Name": database})
            names = [f"t{n}" for n in range(number, size, DATABASES)]
            glue.synthetic[database] = {name: self._entry(database, name) for name in names}
        store.hook = self._answer

    def forget_requests(self) -> None:
        self._glue.requests.clear()
        self._store.requests.clear()

    def costs(self) -> Counter[str]:
        """The requests to Glue by action, and those to the store."""
        return self._glue.counts() + Counter(store=len(self._store.requests))

    def touched(self) -> set[str]:
        """The folders of its tables that Glue or the store was asked about."""
        asked = [f"{fields['DatabaseName']}.db/{fields['Name']}" for fields in self._glue.sent("GetTable")]
        asked += [request.query.get("prefix", request.path) for request in self._store.requests]
        return {match[0] for match in map(FOLDER.search, asked) if match}

    def _entry(self, database: str, name: str) -> dict[str, Any]:
        location = f"s3://{self._bucket}/{database}.db/{name}"
        return {
            "Name": name,
            "DatabaseName": database,
            "TableType": "EXTERNAL_TABLE",
            "VersionId": "0",
            "Parameters": {"table_type": "ICEBERG", "metadata_location": f"{location}/{METADATA_FILE}"},
            "StorageDescriptor": {"Location": location},
        }

    def _metadata(self, folder: str) -> bytes:
        location = f"s3://{self._bucket}/{folder}"
        own = {"location": location, "table-uuid": str(uuid.uuid5(uuid.NAMESPACE_URL, location))}
        return json.dumps(TEMPLATE | own).encode()

    def _answer(self, request: Request, forward: Forward) -> Response:
        prefix = request.query.get("prefix")
        if not (match := FOLDER.search(prefix or request.path)):
            return forward(request)
        assert request.method in ("GET", "HEAD"), f"{request.method} {request.target}"
        key, body = f"{match[0]}/{METADATA_FILE}", self._metadata(match[0])
        if prefix is not None:
            file = (
                f"<Key>{key}</Key><Size>{len(body)}</Size><LastModified>2025-01-01T00:00:00Z</LastModified>"
            )
            found = f"<Contents>{file}</Contents>" if key.startswith(prefix) else ""
            return Response(200, f"<ListBucketResult>{found}</ListBucketResult>".encode())
        if not request.path.endswith(key):
            return Response(404)
        headers = {"last-modified": "Wed, 01 Jan 2025 00:00:00 GMT", "etag": '"0"'}
        return Response(200, body, headers | {"content-length": str(len(body))})
