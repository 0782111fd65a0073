"""Tokens that a file holds as integers. Each stands for its decimal text, which is seldom made."""

import re
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from warmstart._core.arrays import Array, Ids
from warmstart._vocab.batches.batch import Batch

IntegerType = np.dtype[np.int64] | np.dtype[np.uint64]

_DECIMAL = re.compile(rb"0|-?[1-9]\d{0,19}")
_POWERS = 10 ** np.arange(1, 20, dtype=np.uint64)
_QUAD = np.uint64(10_000)


@dataclass(frozen=True, slots=True)
class IntegerBatch(Batch):
    """The buffer and the places in it are made when they are first asked for."""

    data: bytes = field(init=False, repr=False)
    starts: Ids = field(init=False, repr=False)
    lengths: Ids = field(init=False, repr=False)
    values: Array = field(kw_only=True)
    """int64 or uint64."""

    @classmethod
    def of_array(cls, values: Array, numbers: Ids) -> "IntegerBatch":
        """`values` may be of any integer type, and are copied."""
        is_wide = values.dtype.kind == "u" and values.itemsize == 8
        return cls(numbers, values=values.astype(np.uint64 if is_wide else np.int64))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in ("data", "starts", "lengths"):
                raise AttributeError(name)
            for key, value in zip(("data", "starts", "lengths"), _lines(self.values), strict=True):
                object.__setattr__(self, key, value)
            return getattr(self, name)

    def __getitem__(self, chosen: slice | Array) -> "IntegerBatch":
        ids = None if self.ids is None else self.ids[chosen]
        return IntegerBatch(self.numbers[chosen], ids, values=self.values[chosen])

    def tokens(self) -> list[bytes]:
        return [b"%d" % value for value in self.values.tolist()]

    def heads(self) -> "IntegerBatch":
        return self

    def compacted(self) -> "IntegerBatch":
        return self


def integer_of(token: bytes, dtype: IntegerType) -> int | None:
    """The value whose decimal text is just `token`, if `dtype` holds it."""
    if not _DECIMAL.fullmatch(token):
        return None
    limits = np.iinfo(dtype)
    return int(token) if limits.min <= int(token) <= limits.max else None


@cache
def _quads() -> Array:
    """The four digits of each number below 10,000, as one word."""
    digits = np.arange(10_000)[:, None] // [1000, 100, 10, 1] % 10 + ord("0")
    return digits.astype(np.uint8).view(np.uint32).reshape(-1)


def _lines(values: Array) -> tuple[bytes, Ids, Ids]:
    """The decimal text of each value on a line of its own, and their starts and lengths."""
    negative = values < 0
    rest = np.abs(values).view(np.uint64)
    lengths = _POWERS.searchsorted(rest, "right") + 1 + negative
    columns = -(-int(lengths.max(initial=1)) // 4)
    words = np.empty((len(values), columns + 1), np.uint32)
    for column in reversed(range(columns)):
        higher = rest // _QUAD
        words[:, column] = _quads().take((rest - higher * _QUAD).view(np.int64), mode="clip")
        rest = higher
    text, end = words.view(np.uint8), 4 * columns
    text[:, end] = ord("\n")
    text[negative, end - lengths[negative]] = ord("-")
    before_end = end - np.arange(end + 4)
    is_used = (before_end >= 0) & (before_end <= np.arange(end + 1)[:, None])
    data = text[is_used.take(lengths, axis=0, mode="clip")].tobytes()
    return data, (lengths + 1).cumsum() - lengths - 1, lengths
