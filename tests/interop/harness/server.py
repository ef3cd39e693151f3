"""Runs the binary under test: `icewright serve`, `run` and `check`."""

import json
import os
import re
import select
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import psycopg
from psycopg.rows import dict_row

from harness.tools import icewright

PASSWORD = "admin-password-for-tests"
START_TIMEOUT_SECONDS = 60
STOP_TIMEOUT_SECONDS = 30
RUN_TIMEOUT_SECONDS = 600

# Without these, a client that lacks credentials would ask a cloud's metadata address for them.
STATIC_CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "no-such-key",
    "AWS_SECRET_ACCESS_KEY": "no-such-secret",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class Server:
    """`icewright serve` on a free port. `config` is the text of its config file.

    `wrapper` is a command that ends by executing its arguments, such as `["prlimit", "--fsize=1000"]`.
    """

    def __init__(
        self,
        data_dir: Path,
        config: str = "",
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
        binary: Path | None = None,
    ) -> None:
        self.data_dir = data_dir
        self.password = PASSWORD
        self.port = 0
        self.greeting = ""
        self.notices: list[str] = []
        self._config = config
        self._env = env
        self._wrapper = wrapper
        self._binary = binary or icewright()

    def __enter__(self) -> Self:
        descriptor, name = tempfile.mkstemp(prefix="icewright-", suffix=".log")
        self._log_path = Path(name)
        self._killing = threading.Lock()
        self._final_log: str | None = None
        with _options(self.data_dir, self._config) as options, open(descriptor, "wb") as log:
            self._process = subprocess.Popen(
                [*self._wrapper, str(self._binary), "serve", "--listen", "127.0.0.1:0", *options],
                env=environment(self._env),
                stdout=subprocess.PIPE,
                stderr=log,
            )
            try:
                self.port = self._read_port()
            except BaseException:
                self.kill()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        # pytest shows this only when the test fails.
        print(self.log)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """All that the server has written to stderr."""
        return self._log_path.read_text(errors="replace") if self._final_log is None else self._final_log

    def connect(self, **overrides: Any) -> psycopg.Connection[Any]:
        """An autocommit connection as the administrator."""
        settings: dict[str, Any] = {
            "host": "127.0.0.1",
            "port": self.port,
            "user": "admin",
            "password": self.password,
            "dbname": "postgres",
            "autocommit": True,
        }
        return psycopg.connect(**(settings | overrides))

    def sql(self, *statements: str) -> list[dict[str, Any]]:
        """Runs the statements in one session, and returns the rows of the last. Sets `notices`."""
        notices: list[str] = []
        self.notices = notices
        rows: list[dict[str, Any]] = []
        with self.connect(row_factory=dict_row) as connection:
            connection.add_notice_handler(
                lambda notice: notices.append(f"{notice.severity}: {notice.message_primary}")
            )
            for statement in statements:
                cursor = connection.execute(statement.encode())
                rows = cursor.fetchall() if cursor.description else []
        return rows

    def stop(self) -> int:
        """Sends SIGTERM, and returns the exit status."""
        self._process.terminate()
        try:
            return self._process.wait(STOP_TIMEOUT_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """Sends SIGKILL."""
        with self._killing:
            if self._final_log is not None:
                return
            self._process.kill()
            self._process.communicate()
            self._final_log = self.log
            self._log_path.unlink(missing_ok=True)

    def _read_port(self) -> int:
        assert self._process.stdout is not None
        stdout, printed = self._process.stdout.fileno(), b""
        while not (match := re.search(rb"psql -h \S+ -p (\d+) ", printed)):
            ready, _, _ = select.select([stdout], [], [], START_TIMEOUT_SECONDS)
            chunk = os.read(stdout, 4096) if ready else b""
            if not chunk:
                raise RuntimeError(f"the server did not start:\n{printed.decode()}{self.log}")
            printed += chunk
        self.greeting = printed.decode()
        return int(match[1])


def run(
    data_dir: Path, *args: str, config: str = "", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """`icewright run`, to its end."""
    return _complete(["run", *args], data_dir, config, env)


def check(
    data_dir: Path, config: str = "", env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """`icewright check`, to its end."""
    return _complete(["check"], data_dir, config, env)


def data_source(catalog: str, properties: Mapping[str, str] | None = None, **keys: object) -> str:
    """A `[[data_source]]` section. In a Denodo procedure, its two names are `'test', '<catalog>'`."""
    settings = {"database": "test", "name": catalog, "catalog": catalog, **keys}
    lines = ["[[data_source]]"]
    lines += [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    lines += ["[data_source.properties]"]
    lines += [f"{json.dumps(key)} = {json.dumps(value)}" for key, value in (properties or {}).items()]
    return "\n".join(lines) + "\n"


def _complete(
    args: list[str], data_dir: Path, config: str, env: Mapping[str, str] | None
) -> subprocess.CompletedProcess[str]:
    with _options(data_dir, config) as options:
        return subprocess.run(
            [str(icewright()), *args, *options],
            env=environment(env),
            capture_output=True,
            text=True,
            timeout=RUN_TIMEOUT_SECONDS,
        )


@contextmanager
def _options(data_dir: Path, config: str) -> Iterator[list[str]]:
    """The config file lies outside `data_dir`, which several processes may share."""
    with tempfile.NamedTemporaryFile("w", prefix="icewright-", suffix=".toml") as file:
        # Many tests take a service away, and none of them should wait for it to come back.
        file.write(config if "retry_seconds" in config else f"retry_seconds = 1\n{config}")
        file.flush()
        yield ["--data-dir", str(data_dir), *(["--config", file.name] if config else [])]


def environment(overrides: Mapping[str, str] | None) -> dict[str, str]:
    """The developer's own cloud credentials and proxies never reach the binary."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not re.match(r"AWS_|AZURE_|GOOGLE_|(HTTPS?|ALL)_PROXY$", name, re.IGNORECASE)
    }
    return inherited | STATIC_CREDENTIALS | {"ICEWRIGHT_ADMIN_PASSWORD": PASSWORD} | dict(overrides or {})
