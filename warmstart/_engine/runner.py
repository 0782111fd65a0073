"""Tasks, and running them on this process's threads."""

import itertools
import math
import queue
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.boxes import Shape
from warmstart._core.memory import returnable_bytes
from warmstart._core.storage import Stage

Result = TypeVar("Result", covariant=True)
Place = TypeVar("Place")


class Buffers:
    """One worker's buffers. They are reused from task to task, which spares the page faults."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            self._buffers[name] = returnable_bytes(size)
        return self._buffers[name][:size].view(dtype).reshape(shape)


class Task(Protocol[Result]):
    """A block's work. Given to a cluster it is picklable and repeatable, and its result small."""

    def run(self, buffers: Buffers) -> Result: ...


@dataclass(frozen=True)
class _Deferred(Generic[Place, Result]):
    make: Callable[[Place], Task[Result]]
    place: Place

    def run(self, buffers: Buffers) -> Result:
        return self.make(self.place).run(buffers)


def tasks_at(
    places: Iterable[Place], make: Callable[[Place], Task[Result]], *, deferred: bool
) -> Iterator[Task[Result]]:
    """A task for each place. One that is `deferred` is made where it runs, in any order."""
    return (_Deferred(make, place) if deferred else make(place) for place in places)


class Runner(Protocol):
    def start(self, stage: Stage, while_waiting: Callable[[], None]) -> None:
        """Called once the transaction has begun. `while_waiting` raises to cancel."""

    def run(self, tasks: Iterable[Task[Result]], workers: int) -> Iterator[Result]:
        """Run `tasks`, drawing only a few ahead, and yield their results in order.

        At most `workers` tasks run at once in any one process. They start in order.
        """

    def close(self) -> None:
        """Drop the tasks that have not started, and wait for the others."""


class ThreadRunner:
    _pool: ThreadPoolExecutor | None = None

    def start(self, stage: Stage, while_waiting: Callable[[], None]) -> None:
        pass

    def run(self, tasks: Iterable[Task[Result]], workers: int) -> Iterator[Result]:
        if workers == 1:
            buffers = Buffers()
            for task in tasks:
                yield task.run(buffers)
            return
        idle: queue.SimpleQueue[Buffers] = queue.SimpleQueue()
        for _ in range(workers):
            idle.put(Buffers())

        def work(task: Task[Result]) -> Result:
            buffers = idle.get()
            try:
                return task.run(buffers)
            finally:
                idle.put(buffers)

        self._pool = pool = ThreadPoolExecutor(workers, "warmstart")
        upcoming = iter(tasks)
        pending: deque[Future[Result]] = deque()
        while True:
            room = 2 * workers - len(pending)
            pending.extend(pool.submit(work, task) for task in itertools.islice(upcoming, room))
            if not pending:
                break
            yield pending.popleft().result()
        pool.shutdown()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
