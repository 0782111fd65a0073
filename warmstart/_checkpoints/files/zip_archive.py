"""Zip archives whose members are read by range. `zipfile` lists them, but not where they lie."""

import io
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.refusals import damaged
from warmstart._core.errors import WarmstartError
from warmstart._core.sizes import KIB, MIB

ZIP_MAGIC = b"PK\x03\x04"
LOCAL_HEADER = struct.Struct("<4s22xHH")
"""It alone tells how much padding stands ahead of a member's bytes. The member's name follows."""
_MAX_DIRECTORY_BYTES = 64 * MIB
_END_BYTES = 2 * KIB
_ZIP_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, struct.error),
    *(EOFError, OSError, OverflowError, RuntimeError, ValueError),
)


def first_member(head: bytes) -> bytes:
    """The first member's name, if `head` is the start of a zip archive."""
    size = int.from_bytes(head[26:28], "little") if head.startswith(ZIP_MAGIC) else 0
    return head[LOCAL_HEADER.size :][:size]


class ZipArchive:
    """`label` names the archive in errors."""

    def __init__(self, source: FileRange, label: str) -> None:
        self.source, self.label = source, label
        # Both ends are kept: a one-tensor archive needs no more, and so opens in two reads.
        starts = {0, max(0, source.size - _END_BYTES)}
        self._ends = {start: source.read(start, start + _END_BYTES) for start in starts}
        with self.opened("it does not end with a zip directory", _MAX_DIRECTORY_BYTES) as archive:
            self.members = archive.infolist()
        self._ranges: dict[zipfile.ZipInfo, FileRange] = {}

    @contextmanager
    def opened(self, cause: str, max_read: float = math.inf) -> Iterator[zipfile.ZipFile]:
        """Whatever `zipfile` raises is reported as damage, and so is a read over `max_read`."""
        try:
            with zipfile.ZipFile(_RangeReader(self, max_read)) as archive:
                yield archive
        except WarmstartError:
            raise
        except _ZIP_ERRORS as error:
            raise damaged(self.label, f"{cause} ({error})") from None

    def read(self, start: int, stop: int) -> bytes:
        for first, data in self._ends.items():
            if first <= start and min(stop, self.source.size) <= first + len(data):
                return data[start - first : stop - first]
        return self.source.read(start, stop)

    def range_of(self, member: zipfile.ZipInfo) -> FileRange:
        """Where the stored bytes of a member lie."""
        if member not in self._ranges:
            start = max(0, member.header_offset)
            self._note_range(member, self.read(start, start + LOCAL_HEADER.size))
        return self._ranges[member]

    def agrees_with_header(self, member: zipfile.ZipInfo) -> bool:
        """No checksum covers a name, but it is stored twice."""
        name = member.orig_filename.encode("utf-8" if member.flag_bits & 0x800 else "cp437")
        start = member.header_offset
        return first_member(self.read(start, start + LOCAL_HEADER.size + len(name) + 1)) == name

    def find_ranges(self, members: Sequence[zipfile.ZipInfo]) -> None:
        """Do the work of `range_of` in one call, which an object store serves side by side."""
        source, size = self.source, LOCAL_HEADER.size
        spans = [(source.offset + member.header_offset, size) for member in members]
        headers = memoryview(bytearray(size * len(members)))
        if members:
            source.storage.read_into(source.file, np.array(spans, np.int64), headers)
        for index, member in enumerate(members):
            self._note_range(member, bytes(headers[index * size : (index + 1) * size]))

    def _note_range(self, member: zipfile.ZipInfo, header: bytes) -> None:
        magic, *sizes = LOCAL_HEADER.unpack(header.ljust(LOCAL_HEADER.size))
        start, size = member.header_offset + LOCAL_HEADER.size + sum(sizes), member.file_size
        if member.compress_type != zipfile.ZIP_STORED:
            size = member.compress_size
        if magic != ZIP_MAGIC or member.header_offset < 0 or start + size > self.source.size:
            raise damaged(self.label, f"{member.filename!r} is not where the zip directory says")
        self._ranges[member] = self.source.part(start, size)


class _RangeReader(io.RawIOBase):
    """As much of a file as `zipfile` needs."""

    def __init__(self, archive: ZipArchive, max_read: float) -> None:
        self._archive, self._max_read = archive, max_read
        self._position, self._size = 0, archive.source.size

    def read(self, count: int = -1, /) -> bytes:
        if count > self._max_read:
            raise zipfile.BadZipFile("a part is too large")
        stop = self._size if count < 0 else self._position + count
        data = self._archive.read(self._position, stop)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = (0, self._position, self._size)[whence] + offset
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position
