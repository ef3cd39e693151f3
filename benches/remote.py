"""MinIO at a distance: the engines reach it through a relay that holds back each request."""

import re
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from socketserver import BaseRequestHandler, ThreadingTCPServer

from pyiceberg.table import Table

from harness.lake import Lake
from harness.services import Minio

from .inputs import BUCKET, Original, register

LATENCY_SECONDS = 0.02
REQUEST_LINE = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) /\S* HTTP/1\.1\r\n")


class SlowLink(ThreadingTCPServer):
    """It copies bytes and parses nothing, so as to leave the cores to the engine.

    No S3 client pipelines its requests, so a request line is always at the start of what one read returns.
    """

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        self.uri = f"http://127.0.0.1:{self.server_address[1]}"
        self.requests: list[bytes] = []
        self._upstream = ("127.0.0.1", upstream_port)

    def finish_request(self, client: object, _: object) -> None:
        assert isinstance(client, socket.socket)
        with socket.create_connection(self._upstream) as upstream:
            replies = threading.Thread(target=self._relay, args=(upstream, client), daemon=True)
            replies.start()
            self._relay(client, upstream)
            replies.join()

    def _relay(self, source: socket.socket, target: socket.socket) -> None:
        buffer = memoryview(bytearray(256 * 1024))
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := buffer[: source.recv_into(buffer)]:
                if line := REQUEST_LINE.match(chunk):
                    self.requests.append(bytes(line[0]))
                    time.sleep(LATENCY_SECONDS)
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


@dataclass
class Remote:
    minio: Minio
    link: SlowLink
    properties: dict[str, str] = field(init=False)
    """For the engines."""

    def __post_init__(self) -> None:
        self.properties = self.minio.properties | {"s3.endpoint": self.link.uri}

    def copy_table(self, original: Original, lake: Lake) -> Table:
        """Makes the bucket hold this table as it was, and nothing else."""
        prefix = original.place.location.removeprefix(f"s3://{BUCKET}/")
        wanted = {f"{prefix}/{name}": original.place.folder / name for name in original.files}
        client, present = self.minio.client, self.minio.keys(BUCKET)
        for key in present - wanted.keys():
            client.delete_object(Bucket=BUCKET, Key=key)
        with ThreadPoolExecutor(4) as pool:
            missing = wanted.keys() - present
            list(
                pool.map(
                    lambda k: client.put_object(Bucket=BUCKET, Key=k, Body=wanted[k].read_bytes()), missing
                )
            )
        lake.catalog.properties.update(self.minio.properties)
        self.link.requests.clear()
        return register(original, lake)


@contextmanager
def start_remote() -> Iterator[Remote]:
    with Minio() as minio, SlowLink(minio.port) as link:
        minio.client.create_bucket(Bucket=BUCKET)
        threading.Thread(target=link.serve_forever, daemon=True).start()
        try:
            yield Remote(minio, link)
        finally:
            link.shutdown()
