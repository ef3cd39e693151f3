"""A table on MinIO that has garbage, and the requests by which that goes."""

from collections.abc import Callable
from datetime import UTC, datetime

from harness.calls import NO_RETENTION_CHECK, expire, remove_orphans
from harness.lake import Lake
from harness.proxy import Request, Response
from harness.services import Minio
from harness.tables import fragmented, notes

Operation = Callable[..., str]


def s3_error(status: int, code: str) -> Response:
    return Response(status, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode())


def is_bulk_delete(request: Request) -> bool:
    return request.method == "POST" and "delete" in request.query


def is_delete(request: Request) -> bool:
    return is_bulk_delete(request) or request.method == "DELETE"


def is_copy(request: Request) -> bool:
    return "x-amz-copy-source" in request.headers


def of_everything(operation: Operation) -> list[str]:
    """The statements for which all that is written so far is old, since no object can be backdated."""
    return [NO_RETENTION_CHECK, operation(datetime.now(UTC))]


class Littered:
    """The control table, with a data file that only an old snapshot reaches, and an orphan."""

    ORPHAN = b"left by a failed write"

    def __init__(self, lake: Lake, minio: Minio) -> None:
        self._minio = minio
        self.table = fragmented(lake, files=1)
        self.bucket, _, folder = self.table.location().removeprefix("s3://").partition("/")
        (replaced,) = (key for key in self.keys() if key.endswith(".parquet"))
        self.table.overwrite(notes([100]))
        self._orphan = f"{folder}/data/orphan.parquet"
        minio.client.put_object(Bucket=self.bucket, Key=self._orphan, Body=self.ORPHAN)
        self.garbage: dict[Operation, str] = {expire: replaced, remove_orphans: self._orphan}
        """A key that each operation would take."""

    def keys(self) -> set[str]:
        return self._minio.keys_with_trash(self.bucket)

    def tags(self, key: str) -> dict[str, str]:
        tags = self._minio.client.get_object_tagging(Bucket=self.bucket, Key=key)["TagSet"]
        return {tag["Key"]: tag["Value"] for tag in tags}

    def orphan_content(self) -> bytes | None:
        if self._orphan not in self.keys():
            return None
        return bytes(self._minio.client.get_object(Bucket=self.bucket, Key=self._orphan)["Body"].read())
