"""A file in memory that keeps only what is written to it: HDF5's metadata, without the values."""

import io
from collections.abc import Iterator
from typing import Any

_PAGE = 4096
_BLANK = bytes(_PAGE)


class Skeleton(io.RawIOBase):
    def __init__(self) -> None:
        self.size = 0
        self._pages: dict[int, bytearray] = {}
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = (0, self._position, self.size)[whence] + offset
        return self._position

    def truncate(self, size: int | None = None) -> int:
        self.size = self._position if size is None else size
        return self.size

    def write(self, buffer: Any) -> int:
        data = memoryview(buffer).cast("B")
        start = self._position
        for page, first, last in _pieces(start, start + len(data)):
            taken = page * _PAGE - start
            target = self._pages.setdefault(page, bytearray(_PAGE))
            target[first:last] = data[taken + first : taken + last]
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")
        out[:] = self.between(self._position, self._position + len(out))
        self._position += len(out)
        return len(out)

    def between(self, start: int, stop: int) -> bytes:
        pieces = _pieces(start, stop)
        return b"".join(self._pages.get(page, _BLANK)[first:last] for page, first, last in pieces)


def _pieces(start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Each page that a range touches, with the range's part of it."""
    for page in range(start // _PAGE, -(-stop // _PAGE)):
        yield page, max(0, start - page * _PAGE), min(_PAGE, stop - page * _PAGE)
