"""An HTTP proxy on loopback that counts bytes and does harm on request."""

import http.client
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

UNAVAILABLE = "503"
DROP = "drop"
"""Hang up without passing the request on."""
LOSE_REPLY = "lose reply"
"""Pass the request on, then hang up."""
CUT = "cut"
"""Hang up halfway through the body of the reply."""
SILENCE = "silence"
"""Say nothing until the client hangs up."""


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def relay(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with proxy.lock:
            fault = proxy.fault(self.command, self.path)
            proxy.requests.append((self.command, self.path, fault))
        if fault == UNAVAILABLE:
            return self.send_reply(Reply(503), 0)
        if fault == SILENCE:
            self.rfile.read()
        elif fault != DROP:
            headers = {name.lower(): value for name, value in self.headers.items()}
            reply = proxy.answer(self.command, self.path, headers, body)
            if fault != LOSE_REPLY:
                self.send_reply(reply, len(reply.body) // (2 if fault == CUT else 1))
        if fault:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)

    def send_reply(self, reply, size):
        self.send_response_only(reply.status)
        for name, value in ({"content-length": len(reply.body)} | reply.headers).items():
            if name != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        with self.server.lock:
            self.server.sizes.append((self.path, size))
        self.wfile.write(memoryview(reply.body)[:size])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay


class Proxy(ThreadingHTTPServer):
    """Set `fault` to a function of the method and the path that gives a fault or None."""

    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = upstream
        self.lock = threading.Lock()
        self.fault = lambda method, path: None
        self.requests = []
        self.sizes = []

    def answer(self, method, path, headers, body):
        """The server's reply. A subclass models what a real store does otherwise."""
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream.port)
        try:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            headers = {name.lower(): value for name, value in reply.getheaders()}
            return Reply(reply.status, reply.read(), headers)
        finally:
            connection.close()

    def handle_error(self, request, client_address):
        """A client that is killed hangs up, which is no error here."""

    def bytes_served(self, name):
        """The bytes of all the replies for paths that hold `name`."""
        return sum(size for path, size in self.sizes if name in path)

    @property
    def faults(self):
        return {fault for _, _, fault in self.requests if fault}


@contextmanager
def running_proxy(upstream, kind=Proxy):
    with kind(upstream) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def is_part(path):
    """Whether a request sends a part of a large file."""
    return "partNumber=" in path or "blockid=" in path


def harm_some(rng, share):
    """A `fault` that meets a share of the requests with any of the faults."""
    kinds = [UNAVAILABLE, DROP, LOSE_REPLY, CUT]
    return lambda method, path: rng.choice(kinds) if rng.random() < share else None
