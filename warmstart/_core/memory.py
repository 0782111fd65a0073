"""The memory budget, held against what the process really uses."""

import ctypes
import math
import mmap
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from warmstart._core.errors import BudgetError
from warmstart._core.sizes import KIB, MIB, format_size

RESERVE = 6 * MIB
"""Kept back for what no plan counts: code paged in later, thread stacks, small objects."""
RECORD_BYTES = 4 * KIB
"""What one tensor or file takes in the schedules, the report and the manifest."""

_libc = ctypes.CDLL(None)


@cache
def _process(pid: int) -> psutil.Process:
    return psutil.Process(pid)


def resident_memory() -> int:
    return int(_process(os.getpid()).memory_info().rss)


def release_freed_memory() -> None:
    """Hand freed heap pages back to the system: glibc keeps them, and they count as RSS."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def returnable_bytes(size: int) -> NDArray[np.uint8]:
    """A buffer that leaves the RSS once it is freed. No trim reaches the top of a thread's heap."""
    if size < MIB // 2:
        return np.empty(size, np.uint8)
    try:
        pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"Cannot allocate {format_size(size)}.") from error
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)  # As numpy does, for fewer page faults.
    return np.frombuffer(pages, np.uint8)


def _high_water_mark() -> int:
    if sys.platform == "linux":
        # ru_maxrss would report the parent's peak in a freshly started child.
        return int(Path("/proc/self/status").read_bytes().split(b"VmHWM:")[1].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def advice(needed: int) -> str:
    """The fix for a refused budget. It has room to spare, as each run starts differently."""
    mebibytes = math.ceil((needed + needed // 16 + 2 * RESERVE) / MIB)
    return f"Set max_memory to at least {mebibytes}MiB."


class Budget:
    """`max_memory` for one job: of the whole process, or of its growth in a library call."""

    def __init__(self, limit: int, *, whole_process: bool) -> None:
        self.limit = limit
        release_freed_memory()
        self._seen = resident_memory()
        self._baseline = 0 if whole_process else self._seen
        self._earlier_mark = _high_water_mark()
        self._job_needs: Callable[[], int] = lambda: 0
        self.promised = 0
        """Kept free for a later part of planning, and counted in what a refusal asks for."""

    def used(self) -> int:
        """What is held now, once freed memory has been released."""
        self.sample()
        release_freed_memory()
        return max(0, resident_memory() - self._baseline)

    def leave_out(self, size: int) -> None:
        """Stop counting what a library call has made for its caller."""
        self._baseline += size

    def available(self) -> int:
        """What may still be allocated. Negative if the budget is already spent."""
        return self.limit - self.used() - self.promised - RESERVE

    def require(self, size: int, purpose: str, *, later: Callable[[], int] = lambda: 0) -> None:
        """Refuse unless `size` more bytes fit now. Quick, unless it is close.

        The refusal asks for enough for the whole job, and for what `later` says is still to come.
        """
        room = self.limit - RESERVE - size
        if resident_memory() - self._baseline > room and (used := self.used()) > room:
            raise self.refusal(max(used + size + later(), self._job_needs()), purpose)

    def refusal(self, needed: int, purpose: str) -> BudgetError:
        return BudgetError(
            f"max_memory is {format_size(self.limit)}, too little {purpose}. {advice(needed)}"
        )

    @contextmanager
    def in_force(self, job_needs: Callable[[], int]) -> Iterator[None]:
        """Let `require_memory` hold readers to it. `job_needs` estimates the whole job's needs."""
        start = self.used()
        self._job_needs = lambda: start + job_needs()
        token = _in_force.set(self)
        try:
            yield
        finally:
            _in_force.reset(token)

    def sample(self) -> None:
        """Note the memory in use now."""
        self._seen = max(self._seen, resident_memory())

    def peak(self) -> int:
        """The most held since the job began. Sampled, if the process once held more."""
        self.sample()
        mark = _high_water_mark()
        return max(0, max(self._seen, mark if mark > self._earlier_mark else 0) - self._baseline)


_in_force: ContextVar[Budget | None] = ContextVar("budget", default=None)


def require_memory(size: int, purpose: str, *, later: Callable[[], int] = lambda: 0) -> None:
    """`require` of the running job's budget. Outside a job, everything fits."""
    if budget := _in_force.get():
        budget.require(size, purpose, later=later)
