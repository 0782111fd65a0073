"""Bringing the bytes that a job is about to read into the page cache, on a thread of its own."""

import bisect
import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path

import psutil

from warmstart._core.sizes import GIB, MIB
from warmstart._core.storage import FileInfo

Span = tuple[FileInfo, int, int]
"""A file, an offset and a size."""

_STEP_BYTES = 8 * MIB
_MAX_LEAD_BYTES = 2 * GIB
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _lead_bytes() -> int:
    """So little of the page cache that it is still there when its turn comes."""
    limits = [psutil.virtual_memory().available]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(_MAX_LEAD_BYTES, min(limits) // 8)


def _load(url: str, offset: int, size: int) -> None:
    """This copies nothing. POSIX_FADV_WILLNEED takes four times the CPU time, with small pages."""
    with open(os.devnull, "wb", 0) as nowhere:
        source = os.open(url, os.O_RDONLY | os.O_NONBLOCK)
        try:
            os.sendfile(nowhere.fileno(), source, offset, size)
        finally:
            os.close(source)


class ReadAhead:
    """Goes through `spans`, which the job will read in that order, a bounded way ahead of it.

    Positions count the bytes of all the spans, back to back.
    """

    def __init__(self, spans: Sequence[Span]) -> None:
        self._spans, self._lead = spans, _lead_bytes()
        self._starts = [*accumulate((size for _, _, size in spans), initial=0)]
        self._by_place = sorted((file.url, offset, n) for n, (file, offset, _) in enumerate(spans))
        self._read = self._loaded = 0
        self._is_closed = False
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="warmstart-read-ahead", daemon=True).start()

    def note(self, file: FileInfo, offset: int) -> None:
        """The job is reading at `offset`."""
        place = bisect.bisect(self._by_place, (file.url, offset, len(self._spans))) - 1
        url, start, index = self._by_place[place]
        if url == file.url and 0 <= offset - start < self._spans[index][2]:
            with self._changed:
                self._read = self._starts[index] + offset - start
                # It has caught up, or has gone back for another pass.
                if not self._read <= self._loaded <= self._read + 2 * self._lead:
                    self._loaded = self._read
                if self._is_due():
                    self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def _is_due(self) -> bool:
        return self._loaded < min(self._starts[-1], self._read + self._lead - _STEP_BYTES)

    def _run(self) -> None:
        # Only speed is at stake: the job's own reads report any fault.
        with suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._is_closed or self._is_due())
                    if self._is_closed:
                        return
                    index = bisect.bisect(self._starts, self._loaded) - 1
                    file, offset, size = self._spans[index]
                    done = self._loaded - self._starts[index]
                    size = min(size - done, _STEP_BYTES)
                    self._loaded += size
                _load(file.url, offset + done, size)
