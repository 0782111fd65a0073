"""An uncompressed zip archive as segments that can be written in one pass.

`zipfile` cannot do this: the bytes come later, from the engine.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from warmstart._core.crc import crc_of, join_crcs
from warmstart._core.layout import Computed, Segment, Streamed, TensorBytes, segment_size

_ALIGNMENT = 64  # For `torch.load(mmap=True)`.
_FULL = 0xFFFFFFFF  # In a 32-bit field: the number is in the zip64 extra field.
_UTF8_NAME, _CRC_BEHIND = 0x800, 0x8
_VERSION = 45
_FIRST_OF_1980 = 0x21


@dataclass(frozen=True)
class CarriedRecord(Streamed):
    """A member that is copied from another archive, with the checksum that it has there."""

    crc: int


Part = bytes | TensorBytes | CarriedRecord
CrcPlace = Literal["behind", "ahead", "omitted"]
"""Where a member has its checksum, beside the one in the directory. PyTorch's is `behind`.
`ahead` needs a file that can be written in any order."""


def _crc(part: Part, checksums: Mapping[str, int]) -> int:
    if isinstance(part, bytes):
        return crc_of("crc32", part)
    if isinstance(part, CarriedRecord):
        return part.crc
    return checksums[part.name] if part.size else 0


@dataclass(frozen=True)
class _ZipRecord:
    name: bytes
    parts: Sequence[Part]
    offset: int
    place: CrcPlace

    @property
    def flags(self) -> int:
        return _UTF8_NAME | _CRC_BEHIND * (self.place == "behind")

    @property
    def size(self) -> int:
        return sum(map(segment_size, self.parts))

    def crc(self, checksums: Mapping[str, int]) -> int:
        crc = _crc(self.parts[0], checksums)
        for part in self.parts[1:]:
            crc = join_crcs("crc32", crc, _crc(part, checksums), segment_size(part))
        return crc

    def segments(self) -> list[Segment]:
        if self.place == "ahead":
            header = _computed(lambda checksums: self.local_header(self.crc(checksums)))
            return [replace(header, is_written_last=True), *self.parts]
        behind = [_computed(self.descriptor)] if self.place == "behind" else []
        return [self.local_header(0), *self.parts, *behind]

    def local_header(self, crc: int) -> bytes:
        size = 0 if self.place == "behind" else self.size
        extra = struct.pack("<HHQQ", 1, 16, size, size) if self.size >= _FULL else b""
        padding = -(self.offset + 30 + len(self.name) + len(extra) + 4) % _ALIGNMENT
        extra += b"FB" + struct.pack("<H", padding) + b"Z" * padding
        sizes = (min(size, _FULL), min(size, _FULL), len(self.name), len(extra))
        fields = (_VERSION, self.flags, 0, 0, _FIRST_OF_1980, crc, *sizes)
        return b"PK\x03\x04" + struct.pack("<5H3I2H", *fields) + self.name + extra

    def descriptor(self, checksums: Mapping[str, int]) -> bytes:
        form = "<IQQ" if self.size >= _FULL else "<III"
        return b"PK\x07\x08" + struct.pack(form, self.crc(checksums), self.size, self.size)

    def directory_entry(self, checksums: Mapping[str, int]) -> bytes:
        wide = [number for number in (self.size, self.size, self.offset) if number >= _FULL]
        extra = struct.pack(f"<HH{len(wide)}Q", 1, 8 * len(wide), *wide) if wide else b""
        crc, size = self.crc(checksums), min(self.size, _FULL)
        fields = (_VERSION, _VERSION, self.flags, 0, 0, _FIRST_OF_1980, crc, size, size)
        places = (len(self.name), len(extra), 0, 0, 0, 0, min(self.offset, _FULL))
        return b"PK\x01\x02" + struct.pack("<6H3I5H2I", *fields, *places) + self.name + extra


def zip_segments(members: Mapping[str, Sequence[Part]], crc: CrcPlace = "behind") -> list[Segment]:
    """For a layout whose `checksum` is crc32."""
    segments: list[Segment] = []
    records = []
    offset = 0
    for name, content in members.items():
        record = _ZipRecord(name.encode(), content, offset, crc)
        parts = record.segments()
        records.append(record)
        segments += parts
        offset += sum(map(segment_size, parts))
    directory = _computed(partial(_directory, records))
    return [*segments, directory, _end_records(len(records), offset, directory.size)]


def _computed(make: Callable[[Mapping[str, int]], bytes]) -> Computed:
    """Its size does not depend on the checksums."""
    return Computed(len(make(defaultdict(int))), make)


def _directory(records: Sequence[_ZipRecord], checksums: Mapping[str, int]) -> bytes:
    return b"".join(record.directory_entry(checksums) for record in records)


def _end_records(count: int, offset: int, size: int) -> bytes:
    wide = struct.pack("<Q2H2I4Q", 44, _VERSION, _VERSION, 0, 0, count, count, size, offset)
    locator = struct.pack("<IQI", 0, offset + size, 1)
    count = min(count, 0xFFFF)
    narrow = struct.pack("<4H2IH", 0, 0, count, count, size, min(offset, _FULL), 0)
    return b"PK\x06\x06" + wide + b"PK\x06\x07" + locator + b"PK\x05\x06" + narrow
