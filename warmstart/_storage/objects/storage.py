"""The `Storage` of object stores. Clients are kept for each process."""

from collections.abc import Iterator
from itertools import chain

from warmstart._core.arrays import Ids
from warmstart._core.errors import LimitError, StorageError, UnsupportedError
from warmstart._core.monitor import Monitor
from warmstart._core.storage import Destinations, FileInfo, Transaction
from warmstart._storage.objects import calls, journal
from warmstart._storage.objects.connection import split_url
from warmstart._storage.objects.copying import copy_memory
from warmstart._storage.objects.lease import is_reserved, wait_for_claims
from warmstart._storage.objects.ranges import read_ranges
from warmstart._storage.objects.transaction import ObjectTransaction, earlier_output

_MAX_KEY_BYTES = 400
"""A staged key holds the output's key and a file's, and must stay within S3's 1,024 bytes."""


def _check_places(destinations: Destinations) -> None:
    home, _ = split_url(destinations.output)
    for url in (destinations.output, *destinations.urls, destinations.manifest):
        bucket, key = split_url(url)
        if not key:
            raise StorageError(f"{url} is a whole bucket. Add a name, as in {url}/NAME.")
        if is_reserved(key):
            raise StorageError(f"{url} lies in a folder that is kept for staging. Choose another.")
        if bucket != home:
            raise UnsupportedError(
                f"{url} and {destinations.output} cannot be published as one transaction. "
                "Put all of a job's outputs in one bucket."
            )
        if len(key.encode(errors="replace")) > _MAX_KEY_BYTES:
            raise LimitError(f"The key of {url} is over {_MAX_KEY_BYTES} bytes long. Shorten it.")


class ObjectStorage:
    def __init__(self, guard: journal.Guard | None = None) -> None:
        self._guard = guard

    def find(self, url: str) -> FileInfo | None:
        header = calls.head(url)
        return None if header is None else header.file

    def is_folder(self, url: str) -> bool:
        return any(calls.walk(url)) or not split_url(url)[1]

    def list(self, folder: str, *, recursive: bool = True) -> Iterator[FileInfo]:
        return calls.walk(folder) if recursive else iter(calls.children(folder)[0])

    def read_into(self, file: FileInfo, spans: Ids, out: memoryview) -> None:
        read_ranges(file, spans, out)

    def check_writable(self, destinations: Destinations, size: int, overwrite: bool) -> int:
        _check_places(destinations)
        self.is_folder(destinations.output)  # Only a listing tells that a bucket is missing.
        # Before the output is sized, what stands there may be a dead attempt's, yet to be undone.
        earlier = earlier_output(destinations) if overwrite and size else []
        return max(map(copy_memory, chain(*earlier)), default=0)

    def recover(self, destinations: Destinations, dead_attempt: str | None = None) -> None:
        _check_places(destinations)
        journal.recover(destinations.output, dead_attempt, self._guard)

    def wait_for_publishers(self, destinations: Destinations, monitor: Monitor) -> None:
        wait_for_claims(destinations.output, lambda: monitor.advance("publish", 0, 1))

    def begin(
        self, destinations: Destinations, attempt: str, overwrite: bool, monitor: Monitor
    ) -> Transaction:
        _check_places(destinations)
        return ObjectTransaction(destinations, attempt, overwrite, monitor, self._guard)
