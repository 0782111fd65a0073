"""What an alignment may use, and how it shares that out."""

import math
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from warmstart._core.errors import BudgetError
from warmstart._core.memory import advice
from warmstart._core.monitor import Monitor
from warmstart._core.sizes import KIB, MIB, format_size
from warmstart._core.storage import Storage
from warmstart._storage.scratch import Scratch

Work = TypeVar("Work")
Result = TypeVar("Result")

MINIMUM_MEMORY = 6 * MIB
"""Below this the pieces still shrink, but fixed costs no longer fit."""
_MEMORY_PER_THREAD = 24 * MIB
_MAX_THREADS = 8
_INDEX_FACTOR = 6144


def memory_to_join(record_bytes: int) -> int:
    """Each run notes where each partition starts. Both get a fixed part of a thread's memory, so
    that index grows as (record_bytes * threads / memory) ** 2. It may take an eighth.
    """
    return int(math.cbrt(_INDEX_FACTOR * max(1, record_bytes) ** 2))


class Cluster(Protocol):
    """Other machines that can do an alignment's tasks."""

    library_memory: int
    """What they still hold of the libraries that they have read vocabularies with."""

    @property
    def scratch(self) -> Scratch:
        """The scratch that they share."""

    @property
    def monitor(self) -> Monitor:
        """What a task reports to there. It raises once the job has ended."""

    def run(self, tasks: Iterable[Any], while_waiting: Callable[[], None]) -> Iterator[Any]: ...


@dataclass(frozen=True)
class _Call(Generic[Work]):
    work: Callable[[Work], object]
    item: Work

    def run(self, buffers: object) -> bytes:
        # Pickling stores what the result's files still hold, which may fail like the task itself.
        return pickle.dumps(self.work(self.item), pickle.HIGHEST_PROTOCOL)


@dataclass
class Workspace:
    """The memory, threads and progress of one alignment. Thread-safe."""

    storage: Storage
    scratch: Scratch
    monitor: Monitor
    memory: int
    """The most to allocate at once, lazily imported libraries included."""
    threads: int
    overhead: int = 0
    """What the job needs of max_memory besides `memory`."""
    enough: Callable[[], int] | None = None
    """A max_memory that is enough for the whole job. It is asked for on a refusal only."""
    total: int = 1
    """The measure of progress."""
    cluster: Cluster | None = None
    moves_rows: bool = True
    """Whether tensors will follow the map, which then is also indexed by old row."""

    def __post_init__(self) -> None:
        self.threads = max(1, min(self.threads, self.memory // _MEMORY_PER_THREAD, _MAX_THREADS))
        self._lock = threading.Lock()
        self._done = 0.0
        self._failure: BaseException | None = None
        # Once glibc has freed a block this large, it reuses the memory of smaller ones. Otherwise
        # each batch's temporary arrays are faulted in afresh, which takes a sixth of the time.
        np.empty(min(24 * MIB, self.memory // (8 * self.threads)), np.uint8)

    def __reduce__(self) -> tuple[Any, ...]:
        """A task on a cluster has the same memory, and one thread."""
        monitor = self.cluster.monitor if self.cluster else self.monitor
        return Workspace, (self.storage, self.scratch, monitor, self.memory, 1)

    @property
    def read_bytes(self) -> int:
        """The size of a read from scratch that is worth its system call or its request."""
        return MIB if self.scratch.is_shared else 32 * KIB

    @property
    def batch_bytes(self) -> int:
        # A batch of the shortest tokens grows some thirty times as it is worked on.
        return max(16, min(MIB, self.memory // (128 * self.threads)))

    @property
    def batch_rows(self) -> int:
        return max(2, self.batch_bytes // 16)

    def fit_to(self, record_bytes: int, purpose: str) -> None:
        """Use fewer threads, or refuse, if a join of that size could not keep its index."""
        least = memory_to_join(record_bytes)
        self.require(least, purpose)
        self.threads = max(1, min(self.threads, int((self.memory / least) ** 1.5)))

    def require(self, size: int, purpose: str) -> None:
        """Refuse unless the alignment's whole memory is at least `size`."""
        if size > max(self.memory, MINIMUM_MEMORY):
            total = max(self.overhead + size, self.enough() if self.enough else 0)
            raise BudgetError(
                f"max_memory leaves {format_size(self.memory)} {purpose}, which needs "
                f"{format_size(size)} or more. {advice(total)}"
            )

    def advance(self, share: float = 0.0) -> None:
        """Report that another `share` of the whole alignment is done. Raises to cancel."""
        with self._lock:
            if self._failure is not None:
                raise self._failure
            self._done = min(1.0, self._done + share)
            try:
                self.monitor.advance("align", int(self._done * self.total), self.total)
            except BaseException as failure:
                self.stop(failure)
                raise

    def stop(self, failure: BaseException) -> None:
        """Make the other threads give up at their next block."""
        self._failure = self._failure or failure

    def run(
        self,
        work: Callable[[Work], Result],
        items: Sequence[Work],
        take: Callable[[Result], object],
        share: float = 0.0,
    ) -> None:
        """Call `work` on every item, on the cluster if there is one, so all must be picklable.

        `take` gets the results here, one at a time and in any order. `share` is as in `advance`.
        """
        lock = threading.Lock()

        def finish(result: Result) -> None:
            with lock:
                take(result)
            self.advance(share / len(items))

        if self.cluster:
            for result in self.cluster.run((_Call(work, item) for item in items), self.advance):
                finish(pickle.loads(result))
        elif len(items) == 1:
            finish(work(items[0]))
        else:
            self.for_each(lambda item: finish(work(item)), items)

    def for_each(self, work: Callable[[Work], None], items: Iterable[Work]) -> None:
        """Call `work` on every item here, in any order, holding one item for each thread."""
        remaining = iter(items)
        lock = threading.Lock()

        def drain() -> None:
            try:
                while self._failure is None:
                    with lock:
                        item = next(remaining, None)
                    if item is None:
                        return
                    work(item)
            except BaseException as failure:
                self.stop(failure)

        with ThreadPoolExecutor(self.threads) as pool:
            for _ in range(self.threads - 1):
                pool.submit(drain)
            drain()
        if self._failure is not None:
            raise self._failure
