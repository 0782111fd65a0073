"""The storage that a job sees: it picks the backend, holds the roots, and counts the reads."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

from warmstart._core.arrays import Ids
from warmstart._core.errors import OutsideRootsError, StorageError, UnsupportedError
from warmstart._core.monitor import Monitor
from warmstart._core.storage import Destinations, FileInfo, Storage, Transaction
from warmstart._core.urls import is_remote, is_within, resolve
from warmstart._storage.local.read_ahead import ReadAhead, Span
from warmstart._storage.local.storage import LocalStorage


def real_location(url: str) -> str:
    """`url` with every link followed."""
    if "\0" in url:
        raise StorageError(f"The path {url!r} holds a NUL character. Remove it.")
    return url if is_remote(url) else os.path.realpath(url)


class Router:
    """A `Storage` for every kind of URL. Each `FileInfo` passes the roots check on its way out."""

    def __init__(self, roots: Sequence[str] | None = None) -> None:
        self._roots = None if roots is None else [real_location(resolve(root)) for root in roots]
        self._readable: list[str] = []
        self._local = LocalStorage()
        self._ahead: ReadAhead | None = None
        self._lock = threading.Lock()
        self.bytes_read = 0
        self.files_read: dict[str, FileInfo] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"roots": self._roots, "readable": self._readable}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Router.__init__(self)
        self._roots, self._readable = state["roots"], state["readable"]

    def allow_reading(self, folder: str) -> None:
        """Open a folder that the product itself chose, such as a download cache, to reads."""
        self._readable.append(real_location(folder))

    def check_inside_roots(self, url: str, *, writing: bool = False) -> None:
        real = real_location(url)
        if self._roots is None:
            return
        allowed = self._roots if writing else self._roots + self._readable
        places = [real]
        if writing and not is_remote(url):
            # Publishing replaces a link itself and stages beside it, so its folder counts too.
            places.append(real_location(os.path.dirname(url)))
        if ".." in real.split("/") or not all(
            any(is_within(place, root) for root in allowed) for place in places
        ):
            raise OutsideRootsError(
                f"{url} is not inside the folders that jobs may use ({', '.join(self._roots)}). "
                "Move it there, or ask the operator to add a root."
            )

    def find(self, url: str) -> FileInfo | None:
        self.check_inside_roots(url)
        return self._backend(url).find(url)

    def is_folder(self, url: str) -> bool:
        self.check_inside_roots(url)
        return self._backend(url).is_folder(url)

    def list(self, folder: str, *, recursive: bool = True) -> Iterator[FileInfo]:
        self.check_inside_roots(folder)
        for file in self._backend(folder).list(folder, recursive=recursive):
            if self._roots is not None:
                self.check_inside_roots(file.url)
            yield file

    def read_into(self, file: FileInfo, spans: Ids, out: memoryview) -> None:
        if (ahead := self._ahead) and len(spans):
            ahead.note(file, int(spans[0, 0]))
        self._backend(file.url).read_into(file, spans, out)
        self.count_reads(len(out), [file])

    def read_ahead(self, spans: Sequence[Span]) -> None:
        """Say what is to be read next, in order, in place of what was said. End with none."""
        if self._ahead:
            self._ahead.close()
        local = [span for span in spans if not is_remote(span[0].url)]
        self._ahead = ReadAhead(local) if local else None

    def count_reads(self, size: int, files: Iterable[FileInfo]) -> None:
        """Add reads that were made here, or by a worker of a cluster."""
        with self._lock:
            self.bytes_read += size
            for file in files:
                self.files_read.setdefault(file.url, file)

    def check_writable(self, destinations: Destinations, size: int, overwrite: bool) -> int:
        return self._writer(destinations).check_writable(destinations, size, overwrite)

    def recover(self, destinations: Destinations, dead_attempt: str | None = None) -> None:
        self._writer(destinations).recover(destinations, dead_attempt)

    def wait_for_publishers(self, destinations: Destinations, monitor: Monitor) -> None:
        self._writer(destinations).wait_for_publishers(destinations, monitor)

    def begin(
        self, destinations: Destinations, attempt: str, overwrite: bool, monitor: Monitor
    ) -> Transaction:
        return self._writer(destinations).begin(destinations, attempt, overwrite, monitor)

    def _writer(self, destinations: Destinations) -> Storage:
        for url in (*destinations.urls, destinations.manifest):
            self.check_inside_roots(url, writing=True)
            if is_remote(url) != is_remote(destinations.manifest):
                raise UnsupportedError(
                    f"{url} and {destinations.manifest} cannot be published as one transaction. "
                    "Put all of a job's outputs on disk, or all in the object store."
                )
        return self._backend(destinations.manifest)

    def _backend(self, url: str) -> Storage:
        return self._objects if is_remote(url) else self._local

    @cached_property
    def _objects(self) -> Storage:
        from warmstart._storage.objects import ObjectStorage

        return ObjectStorage(lambda url: self.check_inside_roots(url, writing=True))
