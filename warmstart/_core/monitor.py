"""Following and cancelling a job."""

from typing import Protocol


class Monitor(Protocol):
    """Follows a job. It is called from one thread at a time, and raises to cancel the job."""

    def advance(self, phase: str, done: int, total: int) -> None:
        """Called at every block, with bytes.

        Phases: align, read and learn (of a corpus), fit, move, publish, verify.
        """

    def before_commit(self) -> None:
        """Called last before anything is published. A worker checks its lease here."""


class Unmonitored:
    """The monitor of a job that nobody follows."""

    def advance(self, phase: str, done: int, total: int) -> None:
        pass

    def before_commit(self) -> None:
        pass
