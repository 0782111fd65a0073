"""The index's keys and values: what each tensor is, and where its bytes lie."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from warmstart._boxes import Shape
from warmstart._checkpoints.tf.table import mask, unmask
from warmstart._protobuf import Message, field, fixed32_field

STRING, VARIANT = 7, 21
WHOLE_AXIS = -1
Extents = tuple[tuple[int, int], ...]
"""A slice's start and length on each axis."""

# Where several codes read as one dtype, the first is the one to write.
_TYPES: dict[int, Any] = {
    1: "f4", 2: "f8", 3: "i4", 4: "u1", 5: "i2", 6: "i1", 8: "c8", 9: "i8", 10: "?",
    14: ml_dtypes.bfloat16, 17: "u2", 18: "c16", 19: "f2", 22: "u4", 23: "u8",
    24: ml_dtypes.float8_e5m2, 25: ml_dtypes.float8_e4m3fn,
    11: "i1", 12: "u1", 13: "i4", 15: "i2", 16: "u2",  # Quantized integers.
    STRING: object, VARIANT: object,
}  # fmt: skip
DTYPES: dict[int, np.dtype[Any]] = {code: np.dtype(kind) for code, kind in _TYPES.items()}
CODES = {dtype: code for code, dtype in reversed(DTYPES.items())}


@dataclass(frozen=True, slots=True)
class Entry:
    code: int
    shape: Shape
    shard: int
    offset: int
    size: int
    crc: int
    slices: tuple[Extents, ...] = ()
    """If any, the bytes are in further entries, under each one's `slice_key`."""

    @classmethod
    def decode(cls, data: bytes) -> "Entry":
        entry = Message(data)
        slices = tuple(
            tuple((e.integer(1), e.integer(2) if 2 in e else WHOLE_AXIS) for e in part.messages(1))
            for part in entry.messages(7)
        )
        shape = tuple(axis.integer(1) for axis in entry.message(2).messages(2))
        shard, offset, size, crc = (entry.integer(number) for number in (3, 4, 5, 6))
        return cls(entry.integer(1), shape, shard, offset, size, unmask(crc), slices)

    def encode(self) -> bytes:
        """The size does not depend on `crc`, so an index can be sized before the data is read."""
        shape = b"".join(field(2, field(1, size)) for size in self.shape)
        place = field(3, self.shard) + field(4, self.offset) + field(5, self.size)
        return field(1, self.code) + field(2, shape) + place + fixed32_field(6, mask(self.crc))


def shard_url(prefix: str, shard: int, count: int) -> str:
    return f"{prefix}.data-{shard:05d}-of-{count:05d}"


def slice_key(name: bytes, extents: Extents) -> bytes:
    escaped = b"\xff\x00".join(part.replace(b"\x00", b"\x00\xff") for part in name.split(b"\xff"))
    rank = len(extents).to_bytes((len(extents).bit_length() + 7) // 8, "big")
    numbers = b"".join(_ordered(number) for extent in extents for number in extent)
    return b"\x00" + escaped + b"\x00\x01" + bytes([len(rank)]) + rank + numbers


def _ordered(number: int) -> bytes:
    """A signed number in bytes that sort as the numbers do."""
    size = max(number, ~number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ flipped).to_bytes(size, "big")
