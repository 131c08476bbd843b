"""Object stores for tests: file://, the server of `tools/with-s3`, and a proxy in front of it."""

import contextlib
import dataclasses
import http.client
import http.server
import os
import socket
import threading
import urllib.parse
import uuid

import pytest

from blobnet.db.drivers.objects import buckets, store

_NO_SERVER = "no S3 server: put SeaweedFS's `weed` on the PATH, and run under tools/with-s3"


def keys(url):
    return sorted(store.current().keys(url))


def parts(url):
    return [key for key in keys(url) if key.endswith(".part")]


def get(url):
    return store.current().get(url)[0]


def put(url, data):
    store.current().put(url, data)


def delete(url):
    folder, name = os.path.split(url)
    store.current().delete(folder, [name])


@pytest.fixture
def s3():
    """An empty folder on the server."""
    if not {"BLOBNET_BUCKET", "AWS_ENDPOINT_URL"} <= os.environ.keys():
        pytest.skip(_NO_SERVER)
    return f"{os.environ['BLOBNET_BUCKET']}/{uuid.uuid4().hex}"


@pytest.fixture(params=["file", "s3"])
def url(request, tmp_path):
    """An empty folder in each kind of store."""
    return request.getfixturevalue("s3") if request.param == "s3" else f"file://{tmp_path}/store"


@pytest.fixture
def dead_endpoint(monkeypatch):
    """Points s3:// at a port of ours on which nothing listens."""
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{address}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
        monkeypatch.setitem(buckets._RETRIES, "max_retries", 1)
        yield address


@dataclasses.dataclass
class Answer:
    status: int
    body: bytes = b""
    # With a greater Content-Length than the body's, the connection is cut after the body.
    headers: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Request:
    server: str
    method: str
    path: str
    headers: dict
    body: bytes

    def does(self, method, ending):
        return self.method == method and self.path.endswith(ending)

    def forward(self):
        with contextlib.closing(http.client.HTTPConnection(self.server)) as connection:
            connection.request(self.method, self.path, self.body or None, self.headers)
            answer = connection.getresponse()
            headers = {name.lower(): text for name, text in answer.getheaders()}
            headers.pop("transfer-encoding", None)
            return Answer(answer.status, answer.read(), headers)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        headers = {name.lower(): text for name, text in self.headers.items()}
        body = self.rfile.read(size := int(headers.get("content-length", 0)))
        if len(body) < size:
            raise ConnectionError
        request = Request(self.server.behind, self.command, self.path, headers, body)
        answer = self.server.meddle(request) or request.forward()
        self.server.seen.append((dataclasses.replace(request, body=b""), len(answer.body)))
        self.send_response_only(answer.status)
        headers = {"content-length": len(answer.body)} | answer.headers
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body)
            self.close_connection = len(answer.body) < int(headers["content-length"])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()


class Proxy(http.server.ThreadingHTTPServer):
    """`meddle` gets each request, and gives an `Answer`, or None to let the request through."""

    request_queue_size = 64

    def __init__(self, behind):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.behind = behind
        # Each request, with the size of its answer.
        self.seen = []
        self.stop_meddling()

    def stop_meddling(self):
        self.meddle = lambda request: None


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setitem(buckets._RETRIES, "max_retries", 3)
        yield server
        server.shutdown()
