"""Azurite on loopback, and a proxy that adds what Azure documents and Azurite leaves out."""

import base64
import hmac
import re
import threading
import urllib.request
from collections import defaultdict
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from functools import cached_property
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.proxy import Proxy, Reply
from tests.support.requirements import free_port, program
from tests.support.stores import BUCKET, StoreServer, serving, shared

ACCOUNT, SECRET = "tester", b"tester-secret"
KEY = base64.b64encode(SECRET).decode()


class AzureServer(StoreServer):
    scheme = "az"

    def environment(self, port=None):
        return {
            "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port or self.port}/{ACCOUNT}",
            "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
            "AZURE_STORAGE_ACCOUNT_KEY": KEY,
            "NO_PROXY": "127.0.0.1",
        }

    @cached_property
    def client(self):
        from obstore.store import AzureStore

        return AzureStore(
            BUCKET,
            endpoint=f"http://127.0.0.1:{self.port}/{ACCOUNT}",
            account_name=ACCOUNT,
            account_key=KEY,
            client_options={"allow_http": True, "timeout": "10m"},
        )


def _container_request(port):
    """obstore cannot make a container, so this request is signed here."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    lines += [f"/{ACCOUNT}/{ACCOUNT}/{BUCKET}", "restype:container"]
    signature = base64.b64encode(hmac.digest(SECRET, "\n".join(lines).encode(), "sha256"))
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature.decode()}"
    url = f"http://127.0.0.1:{port}/{ACCOUNT}/{BUCKET}?restype=container"
    return urllib.request.Request(url, headers=headers, method="PUT")


@contextmanager
def running_azure(folder):
    azurite = program("azurite-blob", "install Azurite, such as with `npm install -g azurite`")
    port = free_port()
    folder.mkdir(parents=True)
    command = [azurite, "--blobHost", "127.0.0.1", "--blobPort", str(port), "--disableTelemetry"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with serving(command, folder, _container_request(port), accounts):
        yield AzureServer(port)


def shared_azure(tmp_path_factory):
    return shared(running_azure, tmp_path_factory.getbasetemp())


def _blob(url):
    return unquote(urlsplit(url).path).partition(f"/{BUCKET}/")[2]


def _error(status, code, message):
    text = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"
    return Reply(status, text.encode(), {"x-ms-error-code": code})


_PENDING = "There is currently a pending copy operation."


@dataclass
class _Copy:
    source: str
    requests_left: int


class AzureProxy(Proxy):
    """Copies end after their reply, and a blob that changes loses its uncommitted blocks.

    A copy's target is an empty blob that takes no change, until `delay` requests have named it.
    It stays empty if its source is gone by then, or if `copy_fails` says so for its key.
    """

    def __init__(self, upstream):
        super().__init__(upstream)
        self.delay = 2
        self.copy_fails = lambda key: False
        self.pending = {}
        self.copied = []
        self._blocks = defaultdict(set)
        self._turn = threading.RLock()

    def answer(self, method, path, headers, body):
        key, query = _blob(path), parse_qs(urlsplit(path).query)
        with self._turn:
            if query.get("comp") == ["batch"]:
                return self._delete(map(_blob, re.findall(r"DELETE (\S+)", body.decode())))
            # Copies are asked for again by the clock, so those requests must not count.
            is_copy = "x-ms-copy-source" in headers
            if (key in self.pending if is_copy else self._is_pending(key)) and method == "PUT":
                return _error(409, "PendingCopyOperation", _PENDING)
            if "blockid" in query:
                self._blocks[key].update(query["blockid"])
            elif method == "PUT":
                blocks = self._blocks.pop(key, set())
                listed = re.findall("<Uncommitted>(.*?)<", body.decode()) if query else []
                if not blocks.issuperset(listed):
                    return _error(400, "InvalidBlockList", "The specified block list is invalid.")
                if is_copy:
                    return self._begin_copy(_blob(headers["x-ms-copy-source"]), key)
        return super().answer(method, path, headers, body)

    def _begin_copy(self, source, target):
        try:
            found = self.upstream.client.get(source, options={"head": True})
        except FileNotFoundError:
            return _error(404, "CannotVerifyCopySource", "The specified blob does not exist.")
        self.upstream.client.put(target, b"", attributes=found.attributes)
        self.pending[target] = _Copy(source, self.delay)
        self.copied.append(target)
        return Reply(202, headers={"x-ms-copy-status": "pending"})

    def _is_pending(self, key):
        if key in self.pending:
            self.pending[key].requests_left -= 1
            if self.pending[key].requests_left < 0:
                self._end_copy(key)
        return key in self.pending

    def _end_copy(self, key):
        source = self.pending.pop(key).source
        if not self.copy_fails(key):
            with suppress(FileNotFoundError):
                self.upstream.client.copy(source, key)

    def end_copies(self):
        with self._turn:
            for key in list(self.pending):
                self._end_copy(key)

    def _delete(self, keys):
        text = ""
        for index, key in enumerate(keys):
            text += f"--part\r\nContent-Type: application/http\r\nContent-ID: {index}\r\n\r\n"
            text += f"HTTP/1.1 {self._delete_one(key)}\r\nx-ms-version: 2023-11-03\r\n\r\n\r\n"
        headers = {"content-type": "multipart/mixed; boundary=part"}
        return Reply(202, f"{text}--part--\r\n".encode(), headers)

    def _delete_one(self, key):
        if self._is_pending(key):
            return f"409 {_PENDING}"
        self._blocks.pop(key, None)
        try:
            self.upstream.client.delete(key)
        except FileNotFoundError:
            return "404 The specified blob does not exist."
        return "202 Accepted"
