"""The endpoint by which a REST catalog signs S3 requests with keys that it keeps to itself."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from harness.proxy import Forward, Request, Response
from places.s3 import ROOT, is_bulk_delete
from places.sigv4 import signed_headers


def places_of(request: Request) -> list[str]:
    """Each `bucket/key` that a request touches. A bulk delete that comes with no body names its bucket."""
    path = unquote(request.path).strip("/")
    if is_bulk_delete(request):
        return [f"{path}/{key}" for key in re.findall("<Key>(.*?)</Key>", request.body.decode())] or [path]
    return [f"{path}/{request.query['prefix']}" if "prefix" in request.query else path]


@dataclass
class RemoteSigner:
    """A hook that signs for the files of one table, and forwards what is not for `path`."""

    location: str
    path: str = "/v1/aws/s3/sign"
    signed: list[Request] = field(default_factory=list)

    def __call__(self, request: Request, forward: Forward) -> Response:
        if (request.method, request.path) != ("POST", self.path):
            return forward(request)
        asked = request.json()
        url = urlsplit(asked["uri"])
        headers = {name.lower(): ",".join(values) for name, values in asked["headers"].items()}
        body = (asked.get("body") or "").encode()
        wanted = Request(asked["method"], f"{url.path}?{url.query}", headers | {"host": url.netloc}, body)
        if not all(f"s3://{place}".startswith(f"{self.location}/") for place in places_of(wanted)):
            return Response.error(403, "ForbiddenException", "that is outside the table's location")
        self.signed.append(wanted)
        signed = signed_headers(wanted, ROOT, asked["region"])
        return Response.of_json({"uri": asked["uri"], "headers": {k: [v] for k, v in signed.items()}})
