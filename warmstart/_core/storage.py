"""The seam between formats and where their bytes live: ranges to read, and transactions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from warmstart._core.arrays import Ids
from warmstart._core.crc import Bytes
from warmstart._core.monitor import Monitor


@dataclass(frozen=True, slots=True)
class FileInfo:
    """A file as it was when a storage found it."""

    url: str
    size: int
    version: str
    """The modification time or the ETag."""
    identity: str = field(default="", compare=False)
    """Tells a local file from another that has since taken its name."""


class Sink(Protocol):
    """One staged file of a known size. Thread-safe."""

    rewritable: bool
    """If False, `write` waits until every earlier byte is written, and nothing can be read back."""

    def write(self, offset: int, data: Bytes, *, final: bool = True) -> None:
        """Write `data`. Final bytes will not change again, so their flush may begin."""

    def read_into(self, offset: int, out: memoryview) -> None: ...

    def copy_from(self, file: FileInfo, file_offset: int, offset: int, size: int) -> bool:
        """Let the kernel copy a range. False if it cannot: then the caller writes the bytes."""

    def close(self) -> None: ...

    def abandon(self) -> None:
        """Give the file up, and make the writes that wait for their turn raise."""


class Stage(Protocol):
    """The picklable part of a transaction. Each call can be repeated, on any machine."""

    def put(self, url: str, parts: Sequence[Bytes]) -> None:
        """Stage a whole file of a folder output."""

    def put_spill(self, name: str, data: Bytes) -> None:
        """Store rows that other machines need, until the transaction ends."""

    def read_spill(self, name: str, offset: int, out: memoryview) -> None: ...


@dataclass(frozen=True)
class Destinations:
    """Everything that one job publishes."""

    output: str
    """The path that the job states: a file, a folder or a prefix. Attempts are found by it."""
    urls: tuple[str, ...]
    """Files and folders, in the order of publishing. One left unwritten is removed."""
    folders: frozenset[str]
    """Those of `urls` that are folders. They are replaced whole."""
    manifest: str
    """Published last. It may lie inside the last of `urls`."""


class Transaction(Protocol):
    """One attempt's staged files. None is visible before `commit`."""

    @property
    def stage(self) -> Stage: ...

    def create(self, url: str, size: int) -> Sink:
        """Stage a file that is a destination or lies inside one."""

    def flush(self) -> None:
        """Make all that is staged durable."""

    def commit(self, manifest: bytes) -> None:
        """Call the monitor's `before_commit`, then publish everything, the manifest last."""

    def close(self) -> None:
        """Remove what is staged and was not published. Always called."""


class Storage(Protocol):
    """Byte ranges of files named by absolute path or URL. Thread-safe and picklable."""

    def find(self, url: str) -> FileInfo | None:
        """The file at `url`. None if nothing is there, or a folder."""

    def is_folder(self, url: str) -> bool: ...

    def list(self, folder: str, *, recursive: bool = True) -> Iterator[FileInfo]:
        """The files in `folder`, in no set order. Each URL starts with `folder` and a slash."""

    def read_into(self, file: FileInfo, spans: Ids, out: memoryview) -> None:
        """Read the (offset, size) rows of `spans` back to back. Raises if short or changed."""

    def check_writable(self, destinations: Destinations, size: int, overwrite: bool) -> int:
        """Refuse, without writing, a transaction of `size` bytes that could not be kept.

        Gives the memory that it takes to set aside what the transaction replaces.
        """

    def recover(self, destinations: Destinations, dead_attempt: str | None = None) -> None:
        """Undo and clear dead attempts: those whose lock is gone, and `dead_attempt`.

        It runs before planning, so `destinations` holds only the paths that the job states.
        """

    def wait_for_publishers(self, destinations: Destinations, monitor: Monitor) -> None:
        """Wait, without writing, while a living attempt is publishing there."""

    def begin(
        self, destinations: Destinations, attempt: str, overwrite: bool, monitor: Monitor
    ) -> Transaction: ...
