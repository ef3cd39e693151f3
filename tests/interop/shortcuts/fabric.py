"""Fabric's List Shortcuts operation on loopback.

It follows `OneLakeShortcuts_ListShortcuts` in microsoft/fabric-rest-api-specs, `platform/swagger.json`.
"""

import base64
import uuid
from dataclasses import replace
from urllib.parse import quote

from harness.proxy import Forward, Proxy, Request, Response

WORKSPACE, ITEM = str(uuid.UUID(int=1)), str(uuid.UUID(int=2))
PATH = f"/v1/workspaces/{WORKSPACE}/items/{ITEM}/shortcuts"
TOKEN = "fabric-bearer-token-for-tests"
PAGE_SIZE = 2
FILLER = [f"Files/landing/drop_{number}" for number in range(2 * PAGE_SIZE)]
"""Two pages of shortcuts that are no tables."""


def error(status: int, code: str) -> Response:
    return Response.of_json({"requestId": str(uuid.uuid4()), "errorCode": code, "message": code}, status)


def throttled(seconds: int) -> Response:
    reply = error(429, "RequestBlocked")
    return replace(reply, headers=reply.headers | {"retry-after": str(seconds)})


class Fabric(Proxy):
    """Answers every request itself."""

    def __init__(self) -> None:
        super().__init__("", self._list)
        self.shortcuts: list[str] = []
        """Each one's path and name, such as `Tables/sales/orders`."""
        self.token = TOKEN
        self.continuation = {"continuationToken", "continuationUri"}
        self.link_origin: str | None = None
        self.faults: dict[int, list[Response | None]] = {}
        """What the next requests for a page get in its place. None closes the connection."""

    @property
    def config(self) -> str:
        """To follow a `[[data_source]]` section."""
        keys = {"workspace_id": WORKSPACE, "item_id": ITEM, "token": TOKEN, "endpoint": self.uri}
        return "[data_source.fabric]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())

    @property
    def pages_asked_for(self) -> list[int | None]:
        return [self._number(request) for request in self.requests]

    def page(self, number: int) -> Response:
        listed = self.shortcuts[number * PAGE_SIZE :]
        body: dict[str, object] = {"value": [_shortcut(place) for place in listed[:PAGE_SIZE]]}
        if len(listed) > PAGE_SIZE:
            # As in the specification's example, the token is already escaped for a URL.
            token = quote(_token(number + 1), safe="")
            uri = f"{self.link_origin or self.uri}{PATH}?continuationToken={token}"
            links = {"continuationToken": token, "continuationUri": uri}
            body |= {key: links[key] for key in self.continuation}
        return Response.of_json(body)

    def _number(self, request: Request) -> int | None:
        pages = {None: 0} | {_token(number): number for number in range(1, len(self.shortcuts))}
        return pages.get(request.query.get("continuationToken"))

    def _list(self, request: Request, _: Forward) -> Response | None:
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return error(401, "TokenExpired")
        if (request.method, request.path) != ("GET", PATH):
            return error(404, "ItemNotFound")
        if (number := self._number(request)) is None:
            return error(400, "InvalidContinuationToken")
        return self.faults[number].pop(0) if self.faults.get(number) else self.page(number)


def _token(number: int) -> str:
    """It holds all three of base64's characters that a URL must escape."""
    return base64.b64encode(b"\xfb\xff\xfe" + bytes([number])).decode()


def _shortcut(place: str) -> dict[str, object]:
    path, _, name = place.rpartition("/")
    target = {"workspaceId": WORKSPACE, "itemId": str(uuid.UUID(int=3)), "path": f"Tables/{name}"}
    return {"path": path, "name": name, "target": {"type": "OneLake", "oneLake": target}}
