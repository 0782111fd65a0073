"""Ctrl-C, SIGTERM and SIGHUP unwind the job like an error, so that its staging is removed."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
# `timeout` and process groups deliver one request twice. Only a later one means "at once".
_REPEAT_SECONDS = 1.0


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which click would answer with output of its own."""


class Interrupts:
    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self.deferred = False
        """While set, a signal is only noted: a job that has begun to publish may finish."""
        self._received_at = 0.0
        self._earlier: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                    self._earlier[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, signal.SIG_DFL if self.received else handler)

    def check(self) -> None:
        if self.received and not self.deferred:
            raise Interrupted

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self.received is None:
            self.received, self._received_at = signal.Signals(number), time.monotonic()
            self.check()
        elif time.monotonic() - self._received_at > _REPEAT_SECONDS:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
