"""A lock for an object that tasks take along to other processes."""

import threading
from typing import Any


class PortableLock:
    """It arrives unlocked."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return PortableLock, ()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()
