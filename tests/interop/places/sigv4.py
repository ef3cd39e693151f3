"""Signature Version 4 for S3 and STS, made and checked by botocore."""

import hashlib
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.compat import HTTPHeaders
from botocore.credentials import Credentials

from harness.proxy import Request

CONTENT_HASH = "x-amz-content-sha256"
UNSIGNED = "UNSIGNED-PAYLOAD"


class _Literal(SigV4Auth):  # type: ignore[misc]
    """Signs every header that it is given, and a path with its empty segments, as S3 does."""

    def _normalize_url_path(self, path: str) -> str:
        return quote(unquote(path), safe="/~")

    def headers_to_sign(self, request: Any) -> Any:
        return HTTPHeaders.from_dict({name.lower(): value for name, value in request.headers.items()})


def _for_botocore(request: Request, headers: dict[str, str]) -> Any:
    url = f"http://{request.headers['host']}{request.path}"
    return AWSRequest(request.method, url, headers, request.body, request.query)


def signed_headers(request: Request, credentials: Credentials, region: str) -> dict[str, str]:
    """The request's headers, with a signature for S3 in place of any that it had."""
    old = ("authorization", "x-amz-date", "x-amz-security-token", "content-length", "accept-encoding")
    headers = {CONTENT_HASH: UNSIGNED} | {k: v for k, v in request.headers.items() if k not in old}
    covered = {k: v for k, v in headers.items() if k == "host" or k.startswith(("x-amz-", "content-"))}
    signed = _for_botocore(request, covered)
    _Literal(credentials, "s3", region).add_auth(signed)
    return headers | {name.lower(): value for name, value in signed.headers.items()}


@dataclass(frozen=True)
class Signature:
    """What a request's `Authorization` states."""

    key_id: str
    region: str
    service: str
    headers: list[str]
    value: str

    @classmethod
    def of(cls, request: Request) -> Self | None:
        algorithm, _, rest = request.headers.get("authorization", "").partition(" ")
        if algorithm != "AWS4-HMAC-SHA256":
            return None
        stated = dict(part.strip().split("=", 1) for part in rest.split(","))
        key_id, _, region, service, _ = stated["Credential"].split("/")
        return cls(key_id, region, service, stated["SignedHeaders"].split(";"), stated["Signature"])

    def is_right(self, request: Request, credentials: Credentials) -> bool:
        signer = _Literal(credentials, self.service, self.region)
        again = _for_botocore(request, {name: request.headers.get(name, "") for name in self.headers})
        again.context["timestamp"] = request.headers["x-amz-date"]
        text = signer.string_to_sign(again, signer.canonical_request(again))
        digest = hashlib.sha256(request.body).hexdigest()
        return bool(
            self.value == signer.signature(text, again)
            and request.headers.get(CONTENT_HASH, digest) in (digest, UNSIGNED)
            and request.headers.get("x-amz-security-token") == credentials.token
            and all(name in self.headers for name in request.headers if name.startswith("x-amz-"))
        )
