"""AWS Glue's Data Catalog: moto keeps the entries, and `Glue` adds the documented rules that moto lacks.

with Moto() as moto, Glue(moto) as glue:
    glue.catalog(warehouse).create_namespace("sales")  # PyIceberg, unseen by hooks and counts
    config = data_source("prod", glue.properties, type="glue")
    glue.on("UpdateTable", refusing("ThrottlingException"), times=3)
"""

import base64
import functools
import json
import re
import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import boto3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from pyiceberg.catalog.glue import GlueCatalog

from harness.proxy import Forward, Hook, Proxy, Request, Response
from harness.services import Service
from harness.tools import program

CONTENT_TYPE = "application/x-amz-json-1.1"
LARGEST_PAGE = 100
LISTS = {"GetDatabases": "DatabaseList", "GetTables": "TableList"}
JSON_TYPES: dict[str, type | tuple[type, ...]] = {
    "structure": dict,
    "map": dict,
    "list": list,
    "string": str,
    "boolean": bool,
    "integer": int,
    "long": int,
    "timestamp": (int, float),
}

Json = dict[str, Any]


class Moto(Service):
    """An emulator of AWS. It answers for Glue and STS, and takes any keys."""

    def _start(self) -> None:
        settings = {"HOME": str(self._folder), "AWS_EC2_METADATA_DISABLED": "true"}
        self._spawn([program("moto_server"), "--host=127.0.0.1", f"--port={self.port}"], env=settings)

    def _is_ready(self) -> bool:
        return self._status_of("/moto-api/") is not None


def action_of(request: Request) -> str:
    return request.headers.get("x-amz-target", "").removeprefix("AWSGlue.")


def error(kind: str, message: str = "injected", status: int = 400) -> Response:
    """Glue gives 400 for every fault of the caller, and for throttling and a denial too."""
    return _reply({"__type": kind, "Message": message}, status)


def refusing(kind: str, message: str = "injected", status: int = 400) -> Hook:
    return lambda request, forward: error(kind, message, status)


def denial(action: str) -> Response:
    return error("AccessDeniedException", f"User: tester is not authorized to perform: glue:{action}")


class Glue(Proxy):
    """The catalog of a new account. `hook` sees each request first, and forwarding it applies Glue's rules:

    - The signature must be right, and the fields must be those of botocore's model of the service.
    - Names fold to lower case, and `CatalogId` picks the account.
    - An `UpdateTable` with a stale `VersionId` is refused.
    - A listing comes in pages.
    """

    REGION = "eu-west-1"
    ACCESS_KEY = "glue-user"
    SECRET_KEY = "glue-secret-for-tests"

    def __init__(self, moto: Moto) -> None:
        super().__init__(moto.uri)
        self.account = new_account()
        self.keys = {self.ACCESS_KEY: Credentials(self.ACCESS_KEY, self.SECRET_KEY)}
        self.page_size = LARGEST_PAGE
        self.denied_databases: set[str] = set()
        """They are listed, but any other request about them is denied, except through `client`."""
        self.synthetic: dict[str, dict[str, Json]] = {}
        """More tables for a database, by name. They can be listed and read, and moto never sees them."""
        self._writing = threading.Lock()
        self._side_door = Proxy(moto.uri, lambda request, _: self._serve(request))

    def __enter__(self) -> Self:
        self._side_door.__enter__()
        self.client = self.client_of(self._side_door.uri)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self._side_door.__exit__()
        super().__exit__()

    @property
    def properties(self) -> dict[str, str]:
        return {
            "glue.endpoint": self.uri,
            "glue.region": self.REGION,
            "glue.access-key-id": self.ACCESS_KEY,
            "glue.secret-access-key": self.SECRET_KEY,
        }

    def client_of(self, uri: str, secret_key: str = SECRET_KEY) -> Any:
        return _session().client(
            "glue",
            endpoint_url=uri,
            region_name=self.REGION,
            aws_access_key_id=self.ACCESS_KEY,
            aws_secret_access_key=secret_key,
            config=Config(retries={"total_max_attempts": 1}),
        )

    def catalog(self, warehouse: str, properties: dict[str, str] | None = None) -> GlueCatalog:
        """PyIceberg's client. As with `client`, no hook or count sees its requests."""
        reach = self.properties | {"glue.endpoint": self._side_door.uri, "warehouse": warehouse}
        # PyIceberg adds `glue.id` only to a client that it makes itself, which is slow.
        client = None if "glue.id" in (properties or {}) else self.client
        return GlueCatalog("glue", client, **reach | (properties or {}))

    def entry(self, database: str, name: str) -> Json:
        return dict(self.client.get_table(DatabaseName=database, Name=name)["Table"])

    def counts(self) -> Counter[str]:
        return Counter(map(action_of, self.requests))

    def sent(self, action: str) -> list[Json]:
        return [request.json() for request in self.requests if action_of(request) == action]

    def on(self, action: str, hook: Hook, times: int = 1) -> None:
        """Gives the next `times` requests for this action to `hook`. Others go on as before."""
        previous, turns = self.hook, threading.Semaphore(times)

        def choose(request: Request, forward: Forward) -> Response | None:
            chosen = hook if action_of(request) == action and turns.acquire(blocking=False) else previous
            return chosen(request, forward)

        self.hook = choose

    def on_commit(self, hook: Hook, times: int = 1) -> None:
        self.on("UpdateTable", hook, times)

    @property
    def commits(self) -> list[Request]:
        return [request for request in self.requests if action_of(request) == "UpdateTable"]

    def forward(self, request: Request) -> Response:
        fields = request.json()
        if fields.get("DatabaseName", fields.get("Name")) in self.denied_databases:
            return denial(action_of(request))
        return self._serve(request)

    def _serve(self, request: Request) -> Response:
        if refusal := self._check_signature(request) or self._check_form(request):
            return refusal
        action, fields = action_of(request), _folded(request.json())
        extra = self.synthetic.get(fields.get("DatabaseName", ""), {})
        if action in LISTS:
            return self._page(request, action, fields, list(extra.values()))
        if action == "GetTable" and fields["Name"] in extra:
            return _reply({"Table": extra[fields["Name"]]})
        with self._writing:
            if action == "UpdateTable" and "VersionId" in fields:
                table = {"Name": fields["TableInput"]["Name"]}
                now = self._ask_moto(request, "GetTable", fields | table)
                if now.status == 200 and now.json()["Table"]["VersionId"] != fields["VersionId"]:
                    return error("ConcurrentModificationException", "The table has a newer version.")
            return self._ask_moto(request, action, fields)

    def _page(self, request: Request, action: str, fields: Json, extra: list[Json]) -> Response:
        whole = self._ask_moto(request, action, fields)
        if whole.status != 200:
            return whole
        entries = sorted(whole.json()[LISTS[action]] + extra, key=lambda entry: entry["Name"])
        if "NextToken" in fields:
            last = base64.b64decode(fields["NextToken"]).decode()
            entries = [entry for entry in entries if entry["Name"] > last]
        page = entries[: min(self.page_size, fields.get("MaxResults", LARGEST_PAGE))]
        if len(page) == len(entries):
            return _reply({LISTS[action]: page})
        token = base64.b64encode(page[-1]["Name"].encode()).decode()
        return _reply({LISTS[action]: page, "NextToken": token})

    def _ask_moto(self, request: Request, action: str, fields: Json) -> Response:
        route = {
            "x-amz-target": f"AWSGlue.{action}",
            "x-moto-account-id": fields.get("CatalogId", self.account),
        }
        body = json.dumps(fields).encode()
        return super().forward(replace(request, headers=request.headers | route, body=body))

    def _check_signature(self, request: Request) -> Response | None:
        form = r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        if not (match := re.fullmatch(form, request.headers.get("authorization", ""))):
            return error("MissingAuthenticationTokenException", "The request has no signature.")
        access_key, scope, signed, signature = match.groups()
        keys = self.keys.get(access_key)
        if keys is None or keys.token != request.headers.get("x-amz-security-token"):
            return error("UnrecognizedClientException", "The security token in the request is invalid.")
        headers = {name: request.headers.get(name, "") for name in {*signed.split(";"), "host", "x-amz-date"}}
        again = AWSRequest(request.method, f"http://{headers['host']}{request.target}", headers, request.body)
        again.context["timestamp"] = headers["x-amz-date"]
        signer = SigV4Auth(keys, "glue", self.REGION)
        expected = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
        if (scope, signature) != (signer.credential_scope(again), expected):
            return error("InvalidSignatureException", "The signature does not match.")
        return None

    def _check_form(self, request: Request) -> Response | None:
        model, action = self.client.meta.service_model, action_of(request)
        if request.headers.get("content-type") != CONTENT_TYPE or action not in model.operation_names:
            return error("UnknownOperationException", action)
        faults = list(_faults(request.json(), model.operation_model(action).input_shape, action))
        return error("ValidationException", "; ".join(faults)) if faults else None


def new_account() -> str:
    return f"{secrets.randbelow(10**12):012}"


@functools.cache
def _session() -> Any:
    """One for all clients, since it parses Glue's large model only once."""
    return boto3.Session()


def _reply(fields: Json, status: int = 200) -> Response:
    return Response(status, json.dumps(fields).encode(), {"content-type": CONTENT_TYPE})


def _folded(fields: Json) -> Json:
    names = {key: fields[key].lower() for key in ("Name", "DatabaseName") if key in fields}
    inputs = {key: _folded(fields[key]) for key in ("TableInput", "DatabaseInput") if key in fields}
    return fields | names | inputs


def _faults(value: Any, shape: Any, path: str) -> Iterator[str]:
    """botocore's own validator leaves out upper limits and patterns."""
    has_its_type = isinstance(value, JSON_TYPES.get(shape.type_name, object))
    if not has_its_type:
        yield f"{path} is no {shape.type_name}"
        return
    size = len(value) if isinstance(value, str | list | dict) else value
    limits = shape.metadata
    if ("min" in limits and size < limits["min"]) or ("max" in limits and size > limits["max"]):
        yield f"{path} is too small or too large"
    match shape.type_name:
        case "structure":
            yield from (f"{path}.{name} is missing" for name in shape.required_members if name not in value)
            for name, member in value.items():
                if name in shape.members:
                    yield from _faults(member, shape.members[name], f"{path}.{name}")
                else:
                    yield f"{path}.{name} is no field of {shape.name}"
        case "list":
            for member in value:
                yield from _faults(member, shape.member, f"{path}[]")
        case "map":
            for key, member in value.items():
                yield from _faults(key, shape.key, f"{path}'s key")
                yield from _faults(member, shape.value, f"{path}.{key}")
        case "string":
            # The model's patterns spell the characters above U+FFFF in UTF-16.
            pattern = limits.get("pattern", "(?s).*")
            pattern = pattern.replace(r"\uD800\uDC00-\uDBFF\uDFFF", r"\U00010000-\U0010FFFF")
            if not re.fullmatch(pattern, value) or value not in limits.get("enum", [value]):
                yield f"{path} may not be {value!r}"
