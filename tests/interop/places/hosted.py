"""Proxy hooks that make Apache's REST fixture behave like a hosted catalog."""

import hashlib
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from harness.proxy import Forward, Hook, Request, Response, pass_through

UNAUTHORIZED = Response.error(401, "NotAuthorizedException", "not authorized")


def configured(**settings: dict[str, str]) -> Hook:
    """Adds these `defaults` and `overrides` to the answer of `/v1/config`."""

    def hook(request: Request, forward: Forward) -> Response:
        reply = forward(request)
        if request.path != "/v1/config":
            return reply
        config = reply.json()
        return Response.of_json(config | {part: config[part] | added for part, added in settings.items()})

    return hook


def under_prefix(prefix: str, inner: Hook = pass_through) -> Hook:
    """Serves the catalog under `/v1/<prefix>/` and nowhere else."""

    def hook(request: Request, forward: Forward) -> Response | None:
        if request.path == "/v1/config":
            return inner(request, forward)
        if not request.target.startswith(f"/v1/{prefix}/"):
            return Response.error(400, "BadRequestException", f"no route for {request.path}")
        return inner(replace(request, target=request.target.replace(f"/{prefix}/", "/", 1)), forward)

    return hook


def is_load(request: Request) -> bool:
    return request.method == "GET" and request.is_table


def asks_for_keys(request: Request) -> bool:
    return "vended-credentials" in request.headers.get("x-iceberg-access-delegation", "")


def vending(additions: Callable[[str], dict[str, Any]]) -> Hook:
    """As `amending_loads`, but only for a client that asks for keys."""
    amending = amending_loads(additions)
    return lambda request, forward: amending(request, forward) if asks_for_keys(request) else forward(request)


def amending_loads(additions: Callable[[str], dict[str, Any]]) -> Hook:
    """Adds fields, chosen by the table's location, to each loaded table. A commit's reply has none."""

    def hook(request: Request, forward: Forward) -> Response:
        reply = forward(request)
        if not is_load(request) or reply.status != 200:
            return reply
        loaded = reply.json()
        return Response.of_json(loaded | additions(loaded["metadata"]["location"]))

    return hook


@dataclass
class TokenGate:
    """Admits the bearers of `valid` tokens, and issues more by OAuth2's client credentials grant."""

    CLIENT_ID = "icewright"
    # A secret may hold the colon that separates it from the id, and characters that a form must escape.
    CLIENT_SECRET = "oauth2:secret+for&tests="
    CREDENTIAL = f"{CLIENT_ID}:{CLIENT_SECRET}"

    valid: set[str] = field(default_factory=set)
    path: str = "/v1/oauth/tokens"
    lifetime_seconds: int | str = 3600
    refusal: Response = UNAUTHORIZED
    grants: list[dict[str, str]] = field(default_factory=list)
    refused: list[Request] = field(default_factory=list)

    def __call__(self, request: Request, forward: Forward) -> Response:
        if request.path == self.path:
            return self._issue(dict(parse_qsl(request.body.decode())))
        if request.headers.get("authorization") in {f"Bearer {token}" for token in self.valid.copy()}:
            return forward(request)
        self.refused.append(request)
        return self.refusal

    def _issue(self, form: dict[str, str]) -> Response:
        sent = (form.get("grant_type"), form.get("client_id"), form.get("client_secret"))
        if sent != ("client_credentials", self.CLIENT_ID, self.CLIENT_SECRET):
            return Response.of_json({"error": "invalid_client", "error_description": "unknown client"}, 401)
        token = f"issued-{uuid.uuid4().hex}"
        self.valid.add(token)
        self.grants.append(form)
        lifetime = self.lifetime_seconds
        return Response.of_json({"access_token": token, "token_type": "bearer", "expires_in": lifetime})


def signed_with(credentials: Credentials, service: str, region: str, inner: Hook = pass_through) -> Hook:
    """Admits a request only if botocore arrives at the same Signature Version 4."""
    signer = SigV4Auth(credentials, service, region)

    def is_signed(request: Request) -> bool:
        algorithm, _, rest = request.headers.get("authorization", "").partition(" ")
        if algorithm != "AWS4-HMAC-SHA256":
            return False
        stated = dict(part.strip().split("=", 1) for part in rest.split(","))
        headers = {name: request.headers[name] for name in stated["SignedHeaders"].split(";")}
        url = f"http://{headers['host']}{request.path}"
        again = AWSRequest(request.method, url, headers, request.body, request.query)
        again.context["timestamp"] = headers["x-amz-date"]
        text = signer.string_to_sign(again, signer.canonical_request(again))
        digest = hashlib.sha256(request.body).hexdigest()
        return bool(
            stated["Signature"] == signer.signature(text, again)
            and stated["Credential"] == signer.scope(again)
            and headers.get("x-amz-content-sha256", digest) == digest
            and headers.get("x-amz-security-token") == credentials.token
        )

    def hook(request: Request, forward: Forward) -> Response | None:
        if is_signed(request):
            return inner(request, forward)
        return Response.of_json({"message": "the signature does not match"}, 403)

    return hook
