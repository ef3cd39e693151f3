"""Starts the real psql against a server."""

import subprocess

from harness.server import Server
from harness.tools import program


def start_psql(server: Server, *args: str, password: str | None = None) -> subprocess.Popen[str]:
    """Rows come one a line, with `|` between the values."""
    address = ["-h", "127.0.0.1", "-p", str(server.port), "-U", "admin", "-d", "lake"]
    return subprocess.Popen(
        [str(program("psql")), *address, "--no-psqlrc", "--no-align", "-v", "ON_ERROR_STOP=1", *args],
        env={"PGPASSWORD": password or server.password, "LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def psql(server: Server, *args: str, password: str | None = None) -> subprocess.CompletedProcess[str]:
    with start_psql(server, *args, password=password) as process:
        stdout, stderr = process.communicate()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
