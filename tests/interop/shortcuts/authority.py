"""The client credentials grant of Microsoft's identity platform, on loopback."""

import uuid
from urllib.parse import parse_qsl

from harness.proxy import Forward, Proxy, Request, Response
from shortcuts.fabric import Fabric

TENANT, CLIENT = str(uuid.UUID(int=4)), str(uuid.UUID(int=5))
SECRET = "entra~secret+for&tests="
PRINCIPAL = {"adls.tenant-id": TENANT, "adls.client-id": CLIENT, "adls.client-secret": SECRET}
SCOPE = "https://api.fabric.microsoft.com/.default"


class Authority(Proxy):
    """Answers every request itself. The token that it issued last is the one that `fabric` admits."""

    def __init__(self, fabric: Fabric) -> None:
        super().__init__("", self._issue)
        self.lifetime_seconds = 3599
        self.issued: list[str] = []
        self._fabric = fabric

    def _issue(self, request: Request, _: Forward) -> Response:
        if (request.method, request.path) != ("POST", f"/{TENANT}/oauth2/v2.0/token"):
            return Response.of_json({"error": "invalid_request"}, 400)
        form = dict(parse_qsl(request.body.decode()))
        if form.get("scope") != SCOPE:
            return Response.of_json({"error": "invalid_scope"}, 400)
        login = (form.get("grant_type"), form.get("client_id"), form.get("client_secret"))
        if login != ("client_credentials", CLIENT, SECRET):
            return Response.of_json({"error": "invalid_client"}, 401)
        self._fabric.token = token = f"issued-{uuid.uuid4().hex}"
        self.issued.append(token)
        return Response.of_json(
            {"token_type": "Bearer", "expires_in": self.lifetime_seconds, "access_token": token}
        )
