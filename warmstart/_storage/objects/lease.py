"""Which attempts at an output are alive, and which one of them may publish.

The attempts at `FOLDER/NAME` keep their objects in `FOLDER/.NAME.warmstart/`:

    ATTEMPT.lease     names its process; written first and only once, so its removal is final
    ATTEMPT.beat      written every few seconds while it lives
    ATTEMPT.claim     it is publishing, or asks to
    ATTEMPT.journal   how to undo its publishing
    ATTEMPT/...       staged files, spilled rows, and copies of what it replaces
"""

import os
import random
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from warmstart._core.errors import StorageError
from warmstart._core.urls import name_of, parent
from warmstart._storage.objects import calls

LEASE_SECONDS = 60.0
MAX_WAIT_SECONDS = 1800.0
_RENEWALS_PER_LEASE = 6
_FRESH_SHARE = 1 / 12

_held_here: set[str] = set()


@dataclass(frozen=True)
class AttemptKeys:
    """The names of one attempt's objects."""

    output: str
    name: str

    @property
    def folder(self) -> str:
        return f"{_area(self.output)}/{self.name}"

    def marker(self, kind: str) -> str:
        return f"{self.folder}.{kind}"


def _area(output: str) -> str:
    return f"{parent(output)}/.{name_of(output)}.warmstart"


def is_reserved(key: str) -> bool:
    return any(part.startswith(".") and part.endswith(".warmstart") for part in key.split("/"))


def find_attempts(output: str) -> dict[AttemptKeys, set[str]]:
    """Every attempt that has left something, with the kinds of its markers."""
    files, folders = calls.children(_area(output))
    # Some stores go on listing a folder that has been emptied.
    folders = [folder for folder in folders if any(calls.children(folder))]
    found: dict[AttemptKeys, set[str]] = {
        AttemptKeys(output, name_of(url)): set() for url in folders
    }
    for file in files:
        name, _, kind = name_of(file.url).rpartition(".")
        if name:
            found.setdefault(AttemptKeys(output, name), set()).add(kind)
    return found


def _process_table() -> str:
    """Equal only for processes that know each other by the same ids. Empty if not known."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return ""


def _holder_is_gone(attempt: AttemptKeys, holder: str) -> bool:
    table, _, pid = holder.rpartition(" ")
    if not table or table != _process_table() or not pid.isdecimal():
        return False
    if int(pid) == os.getpid():
        return attempt.folder not in _held_here
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(int(pid))


def _last_heard(attempt: AttemptKeys) -> float:
    header = calls.head(attempt.marker("beat")) or calls.head(attempt.marker("lease"))
    return header.modified if header else 0.0


def wait_for_claims(output: str, while_waiting: Callable[[], None]) -> None:
    """Wait while a living attempt publishes. Writes nothing, so a dry run may do it."""
    # With no lease of our own to date, an attempt's silence is timed by this machine's clock.
    noticed: dict[tuple[AttemptKeys, float], float] = {}

    def is_alive(attempt: AttemptKeys) -> bool:
        holder = calls.get(attempt.marker("lease"))
        if holder is None or _holder_is_gone(attempt, holder.decode(errors="replace")):
            return False
        now = time.monotonic()
        return now - noticed.setdefault((attempt, _last_heard(attempt)), now) <= LEASE_SECONDS

    deadline = time.monotonic() + MAX_WAIT_SECONDS
    while time.monotonic() < deadline and any(
        "claim" in markers and is_alive(attempt)
        for attempt, markers in find_attempts(output).items()
    ):
        while_waiting()
        time.sleep(0.2)


class AttemptLease:
    """Keeps one attempt alive until `release`."""

    def __init__(self, attempt: AttemptKeys) -> None:
        self.attempt = attempt
        self._released = threading.Event()
        self._renewing = threading.Lock()
        self._renewed_at = self._beaten_at = 0.0
        _held_here.add(attempt.folder)
        try:
            holder = f"{_process_table()} {os.getpid()}".encode()
            calls.put(attempt.marker("lease"), [holder], attempt.name)
        except BaseException:
            _held_here.discard(attempt.folder)
            raise
        threading.Thread(target=self._keep, name="warmstart-lease", daemon=True).start()

    def _keep(self) -> None:
        while not self._released.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(StorageError):  # The job itself learns of it when it renews.
                self.renew()

    def renew(self, unless_within: float = 0) -> None:
        """Raises if another attempt has taken this one for dead."""
        # By the wall clock, which goes on while a machine sleeps.
        if abs(time.time() - self._renewed_at) < unless_within:
            return
        with self._renewing:
            started = time.time()
            # A fresh beat is as good as a new one, and GCS takes one write a second to a name.
            is_fresh = abs(started - self._beaten_at) < LEASE_SECONDS * _FRESH_SHARE
            if not is_fresh and not self._released.is_set():
                calls.put(self.attempt.marker("beat"), [], self.attempt.name)
                self._beaten_at = started
            if calls.head(self.attempt.marker("lease")) is None:
                raise StorageError(
                    f"This attempt at {self.attempt.output} was silent for so long that another "
                    "cleared it away. Run the job again."
                )
            self._renewed_at = started

    def release(self, *, store_is_up: bool = False) -> None:
        """Stop renewing. The markers stay until the attempt is cleared."""
        self._released.set()
        # A renewal in flight would bring its marker back, but a dead store is not waited for.
        if self._renewing.acquire(timeout=-1 if store_is_up else 2):
            self._renewing.release()
        _held_here.discard(self.attempt.folder)

    def remove_if_dead(self, other: AttemptKeys) -> bool:
        """Whether `other` is dead. If so its lease is removed, so that it cannot wake and go on."""
        holder = calls.get(other.marker("lease"))
        if holder is None:
            return True
        # Both times are the store's, so the clocks of the machines do not matter.
        is_dead = (
            _holder_is_gone(other, holder.decode(errors="replace"))
            or _last_heard(self.attempt) - _last_heard(other) > LEASE_SECONDS
        )
        if is_dead:
            calls.delete([other.marker("lease")])
        return is_dead

    def claim(self, while_waiting: Callable[[], None] = lambda: None) -> None:
        """Wait until no living attempt publishes. The claim lasts until the attempt is cleared.

        Each claims first and looks second, so of two at once at least one sees the other.
        """
        claim = self.attempt.marker("claim")
        deadline = time.monotonic() + MAX_WAIT_SECONDS
        while time.monotonic() < deadline:
            self.renew()
            if not self._has_rival():
                calls.put(claim, [], self.attempt.name)
                if not self._has_rival():
                    return
                calls.delete([claim])
            while_waiting()
            time.sleep(random.uniform(0.05, 0.5))
        raise StorageError(
            f"Another job has been publishing {self.attempt.output} for over "
            f"{MAX_WAIT_SECONDS / 60:.0f} minutes. Let it end or stop it, then run this one again."
        )

    def _has_rival(self) -> bool:
        return any(
            other != self.attempt and "claim" in markers and not self.remove_if_dead(other)
            for other, markers in find_attempts(self.attempt.output).items()
        )
