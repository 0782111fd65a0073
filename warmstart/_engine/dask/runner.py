"""Running tasks on the workers of a Dask cluster. No rows and no tokens pass through here."""

import queue
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from warmstart._core.errors import (
    ArgumentError,
    ClusterError,
    CrashedError,
    MissingExtraError,
    error_for_code,
)
from warmstart._core.storage import Stage
from warmstart._engine.dask.tasks import (
    Envelope,
    Packer,
    TaskMonitor,
    TaskOutcome,
    end_job,
    perform,
)
from warmstart._engine.runner import Result, Task
from warmstart._storage.router import Router

CONNECT_SECONDS = 10.0
NO_WORKER_SECONDS = 30.0
"""How long a cluster may be without workers: the time for one to start, or to be restarted."""
_CLOSE_SECONDS = 120.0
_POLL_SECONDS = 0.25
_TASKS_PER_WORKER = 2
_RESULTS_PER_WORKER = 4
"""How far the tasks may run ahead of the oldest one, whose result is due first."""


class DaskRunner:
    """Made before planning: a useless cluster is refused early, and the budget counts Dask."""

    def __init__(self, address: str, storage: Router) -> None:
        """`storage` is told what the workers read."""
        try:
            import distributed
        except ImportError:
            raise MissingExtraError.needed_for("--dask", "distributed", "dask") from None
        if not address.strip():
            raise ArgumentError("The Dask address is empty. Give one such as tcp://HOST:8786.")
        self._address, self._storage = address, storage
        self._while_waiting: Callable[[], None] = lambda: None
        self._envelope: Envelope | None = None
        self._in_flight: dict[Any, tuple[int, str]] = {}
        self._workers: list[str] = []
        self._asked_at = 0.0
        try:
            connect: Any = distributed.Client
            self._client = connect(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise ClusterError(
                f"Cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}. "
                "Check that it is running, and give its address as tcp://HOST:PORT."
            ) from error
        try:
            self._find_workers()
        except BaseException:
            self.close()
            raise

    def start(self, stage: Stage, while_waiting: Callable[[], None]) -> None:
        """It may be called again, for another stage, once the tasks so far have ended."""
        self._while_waiting = while_waiting
        self._envelope = Envelope(stage, self._storage)
        # A worker that can read this sees the same storage.
        stage.put_spill(self._envelope.job, b"\0")

    @property
    def task_monitor(self) -> TaskMonitor:
        assert self._envelope is not None, "start comes first"
        return TaskMonitor(self._envelope.job)

    def run(self, tasks: Iterable[Task[Result]], workers: int) -> Iterator[Result]:
        """`workers` needs no heed, since every Dask worker runs one task at a time."""
        assert self._envelope is not None, "start comes first"
        packer, upcoming = Packer(self._envelope), iter(tasks)
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        results: dict[int, Result] = {}
        submitted = due = 0
        task = next(upcoming, None)
        while task is not None or due < submitted:
            self._find_workers()
            while task is not None and (worker := self._worker_with_room(submitted - due)):
                future = self._submit(packer.pack(task), worker)
                self._in_flight[future] = (submitted, worker)
                future.add_done_callback(finished.put)
                submitted += 1
                task = next(upcoming, None)
            try:
                future = finished.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._while_waiting()
                continue
            number, _ = self._in_flight[future]
            results[number] = self._collect(future)
            while due in results:
                yield results.pop(due)
                due += 1

    def _worker_with_room(self, unanswered: int) -> str | None:
        loads = Counter(worker for _, worker in self._in_flight.values())
        worker = min(self._workers, key=loads.__getitem__)
        has_room = unanswered < _RESULTS_PER_WORKER * len(self._workers)
        return worker if has_room and loads[worker] < _TASKS_PER_WORKER else None

    def _submit(self, packed: bytes, worker: str) -> Any:
        # Left to itself Dask would hand out tasks by threads, which here would only wait.
        with self._explained():
            return self._client.submit(
                perform,
                self._envelope,
                packed,
                pure=False,
                workers=[worker],
                allow_other_workers=True,
            )

    def _collect(self, future: Any) -> Any:
        outcome: TaskOutcome | None = None
        while outcome is None:
            with self._explained(), suppress(TimeoutError):
                outcome = future.result(timeout=CONNECT_SECONDS)
            if outcome is None:  # Its worker died with the result, so it is being made again.
                self._while_waiting()
                self._find_workers()
        # A result that is still held would be made again if its worker died.
        del self._in_flight[future]
        future.release()
        if outcome.error:
            raise error_for_code(*outcome.error)
        self._storage.count_reads(outcome.bytes_read, outcome.files_read.values())
        return outcome.result

    def _find_workers(self) -> None:
        """Learn which workers there are now, and wait a while if there is none."""
        deadline = time.monotonic() + NO_WORKER_SECONDS
        while not self._workers or time.monotonic() > self._asked_at + 4 * _POLL_SECONDS:
            with self._explained():
                if self._client.status != "running":
                    raise ConnectionError("the connection broke")
                self._workers = list(self._client.nthreads(callback_timeout=3 * CONNECT_SECONDS))
            self._asked_at = time.monotonic()
            if not self._workers:
                if self._asked_at > deadline:
                    raise ClusterError(
                        f"The Dask scheduler at {self._address} has had no workers for "
                        f"{NO_WORKER_SECONDS:g} s. Start some with `dask worker {self._address}`."
                    )
                self._while_waiting()
                time.sleep(_POLL_SECONDS)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from concurrent.futures import CancelledError

        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            yield
        except KilledWorker as error:
            raise CrashedError(
                "Several Dask workers in turn died on the same block. See their logs; if memory "
                "ran out, raise their --memory-limit or lower max_memory."
            ) from error
        except (OSError, CancelledError, ClosedClientError) as error:
            raise ClusterError(
                f"The Dask scheduler at {self._address} was lost or dropped the job's tasks "
                f"({' '.join(str(error).split())}). Check that it is up, and run the job again."
            ) from error
        except (ImportError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "deserializ" not in str(error):
                raise
            raise ClusterError(
                f"The Dask cluster at {self._address} cannot load the job's tasks. Install the "
                "same warmstart and Dask on the scheduler and on every worker."
            ) from error

    def close(self) -> None:
        # Whatever goes wrong here must not hide why the job ended.
        with suppress(Exception):
            if self._envelope and self._client.status == "running":
                seconds = _CLOSE_SECONDS if self._in_flight else CONNECT_SECONDS
                self._client.run(
                    end_job, self._envelope.job, on_error="ignore", callback_timeout=seconds
                )
        self._envelope = None
        self._in_flight.clear()
        with suppress(Exception):
            self._client.close(timeout=CONNECT_SECONDS)
