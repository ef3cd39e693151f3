"""What S3 does and MinIO does not: keys that end when a test says so, and buckets that have a region."""

from dataclasses import dataclass, field, replace

from botocore.credentials import Credentials

from harness.proxy import Forward, Hook, Request, Response, pass_through
from harness.services import Minio
from places.keyring import Keyring, Keys
from places.sigv4 import Signature, signed_headers

ROOT = Credentials(Minio.ACCESS_KEY, Minio.SECRET_KEY)


def s3_error(status: int, code: str, details: str = "") -> Response:
    return Response(
        status, f"<Error><Code>{code}</Code><Message>injected</Message>{details}</Error>".encode()
    )


def is_bulk_delete(request: Request) -> bool:
    return request.method == "POST" and "delete" in request.query


def reads_data(request: Request) -> bool:
    return request.method == "GET" and request.path.endswith("parquet")


def writes_data(request: Request) -> bool:
    return request.method == "PUT" and request.path.endswith("parquet")


def writes_manifest(request: Request) -> bool:
    return request.method == "PUT" and request.path.endswith("avro")


def as_root(request: Request) -> Request:
    return replace(request, headers=signed_headers(request, ROOT, Minio.REGION))


@dataclass
class GuardedS3:
    """A hook that admits the keys of `keyring`. What it admits goes through `inner` to MinIO."""

    keyring: Keyring
    inner: Hook = pass_through
    region: str = Minio.REGION
    wrong_region: Response = s3_error(400, "AuthorizationHeaderMalformed")
    admitted: list[Keys] = field(default_factory=list)
    refused: list[Response] = field(default_factory=list)

    @property
    def holders(self) -> set[str]:
        return {keys.holder for keys in self.admitted}

    @property
    def outlived(self) -> set[str]:
        """The keys that were used, and have since expired."""
        return {keys.id for keys in self.admitted if keys.is_expired}

    def keys_of(self, request: Request) -> Keys | None:
        signature = Signature.of(request)
        return self.keyring.by_id.get(signature.key_id) if signature else None

    def __call__(self, request: Request, forward: Forward) -> Response | None:
        signature, keys = Signature.of(request), self.keys_of(request)
        if not signature or not keys:
            refusal = s3_error(403, "InvalidAccessKeyId")
        elif signature.region != self.region:
            refusal = self.wrong_region
        elif signature.service != "s3" or not signature.is_right(request, keys.credentials):
            refusal = s3_error(403, "SignatureDoesNotMatch")
        elif keys.is_expired:
            refusal = s3_error(400, "ExpiredToken")
        else:
            self.admitted.append(keys)
            return self.inner(request, lambda admitted: forward(as_root(admitted)))
        self.refused.append(refusal)
        return refusal
