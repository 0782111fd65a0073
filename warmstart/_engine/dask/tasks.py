"""A task on its way to a Dask worker, and what the worker does with it.

Tasks travel as bytes, so that the scheduler need not open them. A large part that many tasks have
in common, such as a fitted fill, is put on the stage once, where each worker fetches it.
"""

import asyncio
import io
import os
import pickle
import socket
import threading
import uuid
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from warmstart import __version__
from warmstart._core.errors import CancelledError, ClusterError, InputChangedError, WarmstartError
from warmstart._core.memory import release_freed_memory
from warmstart._core.monitor import Unmonitored
from warmstart._core.sizes import KIB
from warmstart._core.storage import FileInfo, Stage
from warmstart._engine.runner import Buffers, Task
from warmstart._storage.router import Router

_SHARED_FROM = 32 * KIB
_STORAGE = "storage"

SharedReference = str | tuple[str, int]
"""The job's storage, or the name and size of a spill."""


@dataclass(frozen=True)
class Envelope:
    """What every task of one job comes with."""

    stage: Stage
    storage: Router
    job: str = field(default_factory=lambda: uuid.uuid4().hex)
    version: str = __version__


@dataclass(frozen=True)
class TaskOutcome:
    result: Any = None
    error: tuple[str, str] | None = None
    """The code and the message of an expected failure."""
    bytes_read: int = 0
    files_read: Mapping[str, FileInfo] = field(default_factory=dict)


class Packer:
    """Pickles the tasks of one stage of a step."""

    def __init__(self, envelope: Envelope) -> None:
        self._envelope = envelope
        self._previous: dict[int, object] = {}
        self._shared: dict[int, SharedReference | None] = {}

    def pack(self, task: Task[Any]) -> bytes:
        parts = {id(part): part for part in vars(task).values()}
        # An id is only compared while its object is held, so it cannot have been reused.
        self._shared = {
            key: self._shared[key] if key in self._shared else self._share(part)
            for key, part in parts.items()
            if key in self._previous
        }
        self._previous = parts
        return self._dumps(task, self._shared)

    def _share(self, part: object) -> SharedReference | None:
        data = self._dumps(part, {})
        if len(data) < _SHARED_FROM:
            return None
        name = uuid.uuid4().hex
        self._envelope.stage.put_spill(name, data)
        return name, len(data)

    def _dumps(self, value: object, shared: Mapping[int, SharedReference | None]) -> bytes:
        class Pickler(pickle.Pickler):
            def persistent_id(self, obj: object) -> SharedReference | None:
                return _STORAGE if isinstance(obj, Router) else shared.get(id(obj))

        with io.BytesIO() as file:
            Pickler(file, pickle.HIGHEST_PROTOCOL).dump(value)
            return file.getvalue()


class _Visit:
    """What a worker keeps of the job whose task it ran last."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self._shared: dict[SharedReference, object] = {}
        if envelope.version != __version__:
            raise ClusterError(
                f"The Dask worker {_worker_name()} has warmstart {__version__}, and this machine "
                f"{envelope.version}. Install the same version on all of them."
            )
        try:
            envelope.stage.read_spill(envelope.job, 0, memoryview(bytearray(1)))
        except WarmstartError as error:
            raise ClusterError(
                f"The Dask worker {_worker_name()} does not share this job's storage. Mount the "
                f"same paths on every worker, or give each the store's settings. It said: {error}"
            ) from None

    def run(self, packed: bytes) -> TaskOutcome:
        storage = self.envelope.storage
        storage.bytes_read, storage.files_read = 0, {}
        earlier, self._shared = self._shared, {}
        task = self._loads(packed, earlier)
        earlier.clear()
        try:
            return TaskOutcome(task.run(Buffers()), None, storage.bytes_read, storage.files_read)
        except InputChangedError as error:
            raise InputChangedError(
                f"{error} If nothing is, the Dask worker {_worker_name()} does not share the file: "
                "every worker must see the same inputs under the same paths."
            ) from None

    def _loads(self, data: bytes | bytearray, earlier: Mapping[SharedReference, object]) -> Any:
        def resolve(reference: SharedReference) -> object:
            if isinstance(reference, str):
                return self.envelope.storage
            if reference in earlier:
                self._shared[reference] = earlier[reference]
            elif reference not in self._shared:
                spill = bytearray(reference[1])
                self.envelope.stage.read_spill(reference[0], 0, memoryview(spill))
                self._shared[reference] = self._loads(spill, {})
            return self._shared[reference]

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, pid: SharedReference) -> object:
                return resolve(pid)

        return Unpickler(io.BytesIO(data)).load()


def _worker_name() -> str:
    return f"on {socket.gethostname()} (process {os.getpid()})"


_one_at_a_time = threading.Lock()
"""Each task is planned for the whole budget, however many threads its worker has."""
_visit: _Visit | None = None
_ended: deque[str] = deque(maxlen=1024)


@dataclass(frozen=True)
class TaskMonitor(Unmonitored):
    """Lets a long task give up once its job has ended."""

    job: str

    def advance(self, phase: str, done: int, total: int) -> None:
        if self.job in _ended:
            raise CancelledError("The job has ended.")


def perform(envelope: Envelope, packed: bytes) -> TaskOutcome:
    global _visit
    with _one_at_a_time:
        if envelope.job in _ended:
            return TaskOutcome()
        try:
            if _visit is None or _visit.envelope.job != envelope.job:
                _visit = _Visit(envelope)
            return _visit.run(packed)
        except WarmstartError as error:
            return TaskOutcome(error=(error.code, str(error)))
        finally:
            release_freed_memory()


async def end_job(job: str) -> None:
    """Start no more of its tasks here, and wait for one that runs: Dask cannot stop it."""

    def forget() -> None:
        global _visit
        with _one_at_a_time:
            _visit = None

    _ended.append(job)
    await asyncio.to_thread(forget)
