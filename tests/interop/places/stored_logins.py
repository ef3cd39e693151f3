"""What would let a reader of the state database log in, and all that such a reader sees."""

import base64
import hashlib
import hmac
import socket
import sqlite3
import struct
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import psycopg

from harness.server import Server
from harness.waiting import TIMEOUT_SECONDS
from statements.connecting import PROTOCOL_3


@dataclass
class StateDatabase:
    """`state.db` in `data_dir`, unless there is the `uri` of a PostgreSQL database."""

    data_dir: Path
    uri: str | None = None

    @property
    def config(self) -> str:
        return f'state = "{self.uri}"\n' if self.uri else ""

    def execute(self, script: str) -> None:
        if self.uri:
            with psycopg.connect(self.uri) as connection:
                connection.execute(script.encode())
        else:
            with closing(sqlite3.connect(self.data_dir / "state.db")) as database:
                # As in the server's SQLite, a deleted row's bytes stay in the file.
                database.executescript(f"PRAGMA secure_delete = off; {script}")

    def contents(self) -> bytes:
        """Every byte of SQLite's files, or every row of PostgreSQL's tables."""
        if not self.uri:
            return b"".join(file.read_bytes() for file in self.data_dir.glob("state.db*"))
        with psycopg.connect(self.uri) as connection:
            tables = connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
            queries = [f"SELECT t::text FROM {name} AS t".encode() for (name,) in tables]
            return str([connection.execute(query).fetchall() for query in queries]).encode()

    def holds_a_login(self, salted_password: bytes) -> bool:
        """SCRAM's SaltedPassword, or the ClientKey that comes from it, is as good as the password."""
        contents = self.contents()
        keys = [salted_password, hmac.digest(salted_password, b"Client Key", "sha256")]
        spellings = [(key, base64.b64encode(key).rstrip(b"="), key.hex().encode()) for key in keys]
        return any(spelling in contents for each in spellings for spelling in each)


def salted_password(server: Server, user: str, password: str) -> bytes:
    """From the salt and the count of iterations that the server tells whoever starts a login."""
    start = f"user\0{user}\0database\0lake\0\0".encode()
    first = b"n,,n=,r=a-nonce-of-the-test"
    choice = b"SCRAM-SHA-256\0" + struct.pack("!i", len(first)) + first
    messages = [
        struct.pack("!ii", 8 + len(start), PROTOCOL_3) + start,
        b"p" + struct.pack("!i", 4 + len(choice)) + choice,
    ]
    with socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS) as client:
        with client.makefile("rb") as stream:
            for message in messages:
                client.sendall(message)
                _, length = struct.unpack("!ci", stream.read(5))
                reply = stream.read(length - 4)
    told = dict(part.split(b"=", 1) for part in reply[4:].split(b","))
    return hashlib.pbkdf2_hmac("sha256", password.encode(), base64.b64decode(told[b"s"]), int(told[b"i"]))
