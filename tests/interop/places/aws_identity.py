"""STS, IAM Identity Center's portal and a source for `credential_process`, on loopback."""

from dataclasses import dataclass
from urllib.parse import parse_qsl

from harness.proxy import Forward, Proxy, Request, Response
from places.keyring import Keyring
from places.sigv4 import Signature

SSO_TOKEN = "sso-access-token-for-tests"
STS_NAMESPACE = "https://sts.amazonaws.com/doc/2011-06-15/"


@dataclass(frozen=True)
class Assumption:
    caller: str
    form: dict[str, str]


def role_arn(name: str) -> str:
    return f"arn:aws:iam::123456789012:role/{name}"


def sts_error(code: str) -> Response:
    error = f"<Error><Type>Sender</Type><Code>{code}</Code><Message>injected</Message></Error>"
    return Response(403, f'<ErrorResponse xmlns="{STS_NAMESPACE}">{error}</ErrorResponse>'.encode())


class AwsIdentity(Proxy):
    """Answers every request itself. The keys that it issues have the role, or `process`, as their holder."""

    def __init__(self, keyring: Keyring) -> None:
        super().__init__("", self._route)
        self.keyring = keyring
        self.assumptions: list[Assumption] = []

    def _route(self, request: Request, _: Forward) -> Response:
        if request.path == "/process":
            return self._process_output()
        if request.path == "/federation/credentials":
            return self._get_role_credentials(request)
        return self._assume_role(request)

    def _process_output(self) -> Response:
        keys = self.keyring.temporary("process")
        output = {"AccessKeyId": keys.id, "SecretAccessKey": keys.secret, "SessionToken": keys.token}
        return Response.of_json({"Version": 1, "Expiration": keys.expiration} | output)

    def _get_role_credentials(self, request: Request) -> Response:
        if request.headers.get("x-amz-sso_bearer_token") != SSO_TOKEN:
            return Response(401, b"{}", {"x-amzn-errortype": "UnauthorizedException"})
        keys = self.keyring.temporary(request.query["role_name"])
        output = {"accessKeyId": keys.id, "secretAccessKey": keys.secret, "sessionToken": keys.token}
        return Response.of_json({"roleCredentials": {"expiration": keys.expires_at * 1000} | output})

    def _assume_role(self, request: Request) -> Response:
        signature = Signature.of(request)
        caller = self.keyring.by_id.get(signature.key_id) if signature else None
        if not (signature and caller and signature.is_right(request, caller.credentials)):
            return sts_error("InvalidClientTokenId")
        if caller.is_expired:
            return sts_error("ExpiredToken")
        form = dict(parse_qsl(request.body.decode()))
        assert (signature.service, form["Action"]) == ("sts", "AssumeRole")
        if form["RoleArn"] == role_arn("forbidden"):
            return sts_error("AccessDenied")
        self.assumptions.append(Assumption(caller.holder, form))
        keys = self.keyring.temporary(form["RoleArn"].rpartition("/")[2])
        credentials = (
            f"<AccessKeyId>{keys.id}</AccessKeyId><SecretAccessKey>{keys.secret}</SecretAccessKey>"
            f"<SessionToken>{keys.token}</SessionToken><Expiration>{keys.expiration}</Expiration>"
        )
        result = f"<AssumeRoleResult><Credentials>{credentials}</Credentials></AssumeRoleResult>"
        body = f'<AssumeRoleResponse xmlns="{STS_NAMESPACE}">{result}</AssumeRoleResponse>'
        return Response(200, body.encode(), {"content-type": "text/xml"})
