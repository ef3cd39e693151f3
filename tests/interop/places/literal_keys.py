"""Keys with empty segments, which S3 takes and MinIO and PyArrow refuse. MinIO gets a word for each."""

import base64
import hashlib
import re
from dataclasses import replace
from urllib.parse import quote, unquote, urlencode

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.typedef import EMPTY_DICT, Properties

from harness.proxy import Forward, Request, Response
from places.s3 import is_bulk_delete
from places.sigv4 import CONTENT_HASH

# Two words, because in MinIO an object hides the folder of the same name.
EMPTY_FOLDER, EMPTY_NAME = "_empty_folder_", "_empty_name_"


def stored(key: str) -> str:
    *folders, name = key.split("/")
    return "/".join([*(folder or EMPTY_FOLDER for folder in folders), name or EMPTY_NAME])


def literal(stored_key: str) -> str:
    return stored_key.replace(EMPTY_FOLDER, "").replace(EMPTY_NAME, "")


def with_literal_keys(request: Request, forward: Forward) -> Response:
    """A hook for `GuardedS3.inner`, so the signature has been checked against the literal key."""
    bucket, _, key = unquote(request.path).removeprefix("/").partition("/")
    query, headers, body = request.query, request.headers.copy(), request.body
    for name in query.keys() & {"prefix", "start-after"}:
        query[name] = stored(query[name]).removesuffix(EMPTY_NAME)
    if source := headers.get("x-amz-copy-source"):
        headers["x-amz-copy-source"] = quote(stored(unquote(source).removeprefix("/")))
    if is_bulk_delete(request):
        body = re.sub(r"(?<=<Key>)[^<]+", lambda found: stored(found[0]), body.decode()).encode()
        headers = {k: v for k, v in headers.items() if "checksum" not in k and k != CONTENT_HASH}
        headers["content-md5"] = base64.b64encode(hashlib.md5(body).digest()).decode()
    path = quote(f"/{bucket}/{stored(key)}" if key else f"/{bucket}")
    target = f"{path}?{urlencode(query, quote_via=quote)}".removesuffix("?")
    reply = forward(Request(request.method, target, headers, body))
    return reply if key else replace(reply, body=literal(reply.body.decode()).encode())


class LiteralFileIO(PyArrowFileIO):
    """Takes a location for the key itself, as Java's S3FileIO and Athena do."""

    @staticmethod
    def parse_location(location: str, properties: Properties = EMPTY_DICT) -> tuple[str, str, str]:
        scheme, _, rest = location.partition("://")
        return PyArrowFileIO.parse_location(f"{scheme}://{stored(rest)}", properties)


class HadoopFileIO(PyArrowFileIO):
    """Drops the empty segments of a location, as Hadoop's s3a does."""

    @staticmethod
    def parse_location(location: str, properties: Properties = EMPTY_DICT) -> tuple[str, str, str]:
        scheme, _, rest = location.partition("://")
        return PyArrowFileIO.parse_location(f"{scheme}://{re.sub('/+', '/', rest)}", properties)
