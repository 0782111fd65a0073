"""The seam for vocabularies inside a checkpoint.

A format offers an entry as columns of plain values, and makes it again from new columns, in its
own type. Which column holds the rows, and what becomes of reserved ones, is decided above it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from warmstart._core.arrays import Array
from warmstart._core.errors import UnsupportedError
from warmstart._core.memory import require_memory
from warmstart._core.tensor import Tensor

Values = list[Any]
"""Text, bytes, integers, floats or None. Anything else is no token."""
Column = Callable[[int, int], Values]
"""Reads the values from one position up to another."""
OOV_TOKENS = ("[UNK]", "-1")
"""What Keras calls an OOV row by default: of text, and of integers."""
BLOCK_ITEMS = 1 << 13
_TEXT_BYTES = 64


class NotRewritable(Exception):
    """`about` puts the entry's name ahead of its message: "is a set. Save it as a list." """


@contextmanager
def about(label: str) -> Iterator[None]:
    try:
        yield
    except NotRewritable as error:
        raise UnsupportedError(f"{label} {error}") from None


@dataclass(frozen=True)
class NewItems:
    """What an entry must hold in the output."""

    label: str
    """For `about`, if the blocks are only made as the output is laid out."""
    length: int
    size: int
    """The bytes of all its tokens."""
    blocks: Callable[[], Iterator[Sequence[Values]]]
    """Some values of each column at a time, in row order, of the types that the old ones have."""
    rows_ahead: int
    """The rows ahead of its first item."""
    num_rows: int

    def column(self, index: int, value_bytes: int = _TEXT_BYTES) -> Values:
        require_memory(value_bytes * self.length + 4 * self.size, "to rewrite a stored vocabulary")
        return [value for block in self.blocks() for value in block[index]]

    def numbers(self, index: int, dtype: np.dtype[Any]) -> Array:
        require_memory(dtype.itemsize * self.length, "to rewrite a stored vocabulary")
        numbers, done = np.empty(self.length, dtype), 0
        for block in self.blocks():
            numbers[done : done + len(block[index])] = exactly(block[index], dtype)
            done += len(block[index])
        return numbers


@dataclass(frozen=True)
class Replacement:
    value: object = None
    """The entry's new value, which only its format's `lay_out` understands."""
    tensors: Mapping[str, Tensor] = field(default_factory=dict)
    """The new values of the tensors that it is stored as."""
    memory: int = 0
    """What laying it out will take."""


@dataclass(frozen=True)
class Reserved:
    """The rows that a lookup layer puts ahead of its tokens."""

    masks: Sequence[str]
    oov_token: str
    num_oov: int
    capacity: int | None = None
    """The rows that a table behind it may have, however few its tokens are."""

    @property
    def num_rows(self) -> int:
        return len(self.masks) + self.num_oov


@dataclass(frozen=True)
class TokenMap:
    """An entry that may hold a vocabulary."""

    kind: str
    length: int
    columns: Sequence[Column]
    """The members; or the keys and the values."""
    rebuild: Callable[[NewItems], Replacement]
    row_column: int | None = None
    """Which of two columns holds the rows, if the format knows."""
    has_text_keys: bool = False
    """Whether the format makes text of every key, so that digits may be rows."""
    must_ascend: bool = False
    """Whether tokens are found in it by bisection, so that they must stay sorted if they are."""
    followers: tuple[str, ...] = ()
    """Tensors that have a row for each of its members."""
    reserved: Reserved | None = None


def column_of(values: Sequence[Any]) -> Column:
    return lambda start, stop: list(values[start:stop])


def exactly(values: Values, dtype: np.dtype[Any]) -> Array:
    """Refuses a number that `dtype` would change."""

    def fits(part: Values) -> Array | None:
        try:
            with np.errstate(all="ignore"):
                array = np.array(part, dtype)
        except (OverflowError, ValueError, TypeError):
            return None
        return array if array.tolist() == part else None

    if (array := fits(values)) is not None:
        return array
    misfit = next(value for value in values if fits([value]) is None)
    raise NotRewritable(
        f"holds {dtype.name} values, and {misfit!r:.60} is none. Correct `new`, or save the entry "
        "in a wider type."
    )
