"""What the object stores on loopback have in common."""

import atexit
import os
import shutil
import subprocess
import time
import urllib.error
import urllib.request
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache

from tests.support.requirements import PATIENCE

BUCKET = "models"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def use_only(monkeypatch, variables):
    """Keep the machine's own settings for any store from the test."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def key_of(url):
    return url.partition(f"://{BUCKET}/")[2]


@dataclass(frozen=True)
class StoreServer:
    """Reads and writes here go straight through obstore, not through the product.

    A subclass has `scheme`, obstore's `client`, and the `environment` that leads to the server, or
    to a proxy of it on another port.
    """

    port: int

    def use(self, monkeypatch, port=None):
        use_only(monkeypatch, self.environment(port))

    def new_folder(self):
        return f"{self.scheme}://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def put(self, url, data):
        self.client.put(key_of(url), data)

    def get(self, url):
        return bytes(self.client.get(key_of(url)).bytes())

    def names(self, folder):
        """Every object under `folder`, hidden ones too, by its path from there."""
        prefix = key_of(folder) + "/"
        return sorted(
            meta["path"].removeprefix(prefix) for meta in self.client.list(prefix).collect()
        )

    def contents(self, folder):
        return {name: self.get(f"{folder}/{name}") for name in self.names(folder)}

    def upload(self, path, folder):
        """Copy the files of a local folder."""
        for file in path.rglob("*"):
            if file.is_file():
                self.put(f"{folder}/{file.relative_to(path)}", file)

    def download(self, folder, path):
        for name in self.names(folder):
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            with open(path / name, "wb") as file:
                file.writelines(self.client.get(key_of(f"{folder}/{name}")).stream())

    def remove(self, folder):
        self.client.delete([key_of(f"{folder}/{name}") for name in self.names(folder)])


@contextmanager
def serving(command, folder, request, variables=None):
    """Run a server in `folder`. It is ready once `request` succeeds."""
    log = folder / "log"
    with open(log, "wb") as output:
        environment = os.environ | (variables or {})
        process = subprocess.Popen(
            command, cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + PATIENCE
        while not _succeeds(request):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield
    finally:
        process.kill()
        process.wait()


def _succeeds(request):
    try:
        _direct.open(request, timeout=30).close()
    except OSError:
        return False
    return True


@cache
def shared(running, base):
    """One server for all the tests of a run, since it takes seconds to start."""
    folder = base / running.__name__
    stack = ExitStack()
    atexit.register(stack.close)
    stack.callback(shutil.rmtree, folder, ignore_errors=True)
    return stack.enter_context(running(folder))
