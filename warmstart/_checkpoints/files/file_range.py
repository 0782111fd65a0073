"""A run of bytes in a stored file, which a format reads as if it were a file of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from warmstart._core.storage import FileInfo, Storage
from warmstart._storage.reading import read_bytes, read_pieces


@dataclass(frozen=True, slots=True)
class FileRange:
    storage: Storage
    file: FileInfo
    offset: int
    size: int

    @classmethod
    def whole(cls, storage: Storage, file: FileInfo) -> Self:
        return cls(storage, file, 0, file.size)

    def part(self, start: int, size: int) -> Self:
        return type(self)(self.storage, self.file, self.offset + start, size)

    def read(self, start: int, stop: int) -> bytes:
        """Counted from its own start, and cut off at its own end."""
        stop = min(stop, self.size)
        return read_bytes(self.storage, self.file, self.offset + start, self.offset + stop)

    def pieces(self) -> Iterator[bytes]:
        return read_pieces(self.storage, self.file, self.offset, self.offset + self.size)
