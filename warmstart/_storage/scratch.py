"""Temporary files on local disk. They have no name, so even a killed job leaves none behind."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence

from warmstart._core.crc import Bytes
from warmstart._core.errors import NoSpaceError
from warmstart._core.locks import PortableLock
from warmstart._core.sizes import format_size
from warmstart._storage.local.descriptors import explained, read_at, write_at


class ScratchFile:
    """Thread-safe. Closing it frees its space."""

    def __init__(self, scratch: "Scratch") -> None:
        self._scratch = scratch
        self._label = f"a scratch file in {scratch.folder}"
        self._lock = PortableLock()
        self.size = 0
        with explained("create", self._label):
            self._file = tempfile.TemporaryFile(dir=scratch.folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, offset: int, data: Bytes) -> None:
        with self._lock:
            self.size = max(self.size, offset + len(data))
        with explained("write", self._label):
            write_at(self._file.fileno(), offset, data)

    def append(self, data: Bytes) -> int:
        """Write `data` at the end, and return its offset."""
        with self._lock:
            offset = self.size
            self.size += len(data)
        self.write(offset, data)
        return offset

    def read_into(self, offset: int, out: memoryview) -> None:
        with explained("read", self._label):
            read_at(self._file.fileno(), offset, out)

    def blank(self) -> "ScratchFile":
        """What a task writes to in this file's place. It hands that back, for `take_over`."""
        return self

    def take_over(self, written: "ScratchFile") -> None:
        pass

    def close(self) -> None:
        self._scratch.forget(self)
        self._file.close()


class Scratch:
    """One job's scratch files."""

    is_shared = False
    """Whether other machines can read them."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder = folder or tempfile.gettempdir()
        self._files: set[ScratchFile] = set()
        self._lock = threading.Lock()
        self._peak = 0

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return sum(file.size for file in self._files)

    @property
    def peak_bytes(self) -> int:
        return max(self._peak, self.held_bytes)

    def require(self, size: int, purpose: str) -> None:
        """Refuse if the disk has no room for `size` more bytes."""
        with explained("use the scratch folder", self.folder):
            free = shutil.disk_usage(self.folder).free
        if size > free:
            raise NoSpaceError(
                f"The job needs {format_size(size)} of scratch space {purpose}, but {self.folder} "
                f"has {format_size(free)} free. Name a larger disk with --scratch."
            )

    def create(self) -> ScratchFile:
        file = ScratchFile(self)
        with self._lock:
            self._files.add(file)
        return file

    def read_all(self, reads: Sequence[tuple[ScratchFile, int, memoryview]]) -> None:
        """Many small reads, each of a file, from an offset, into a buffer."""
        with explained("read", f"a scratch file in {self.folder}"):
            for file, offset, out in reads:
                read_at(file._file.fileno(), offset, out)

    def forget(self, file: ScratchFile) -> None:
        self._peak = self.peak_bytes
        with self._lock:
            self._files.discard(file)

    def close(self) -> None:
        for file in list(self._files):
            file.close()
