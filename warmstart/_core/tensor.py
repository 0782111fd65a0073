"""A tensor that is read part by part, wherever it is stored."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from warmstart._core.arrays import Array, Ids, part_of
from warmstart._core.boxes import Box, Shape, row_box, shape_of, whole
from warmstart._core.errors import ArgumentError
from warmstart._core.sizes import KIB, MIB
from warmstart._core.storage import FileInfo

WINDOW_BYTES = 1 * MIB
"""The most that a read holds beside its result, stored chunks aside."""
MERGE_GAP_BYTES = 64 * KIB
"""Wanted bytes closer than this are fetched in one read."""


@dataclass(frozen=True)
class Absence:
    what: str
    fill: Array
    borders: Iterable[Box] = ()
    """The stored chunks that come just before or after an absent one."""

    def __str__(self) -> str:
        return f"{self.what}, which are read as its fill value, {self.fill}."


class Tensor(ABC):
    """Thread-safe and picklable. Values come back in the machine's byte order.

    A tensor of dtype `object` (TensorFlow's strings) can only be read whole. The engine never
    moves one: its own format carries it over.
    """

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape | None = None
    """The shape of the stored pieces, if each must be decoded whole."""
    seek_bytes: int = 0
    """What a read that goes backwards may have to decode again, in a compressed stream."""
    alias_of: str | None = None
    """The first name in the checkpoint that stands for these very values."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    @property
    def read_memory(self) -> int:
        """The most that one read holds beside its result."""
        return min(self.nbytes, WINDOW_BYTES)

    def read(self, box: slice | Sequence[slice] = ()) -> Array:
        """Read the whole tensor, or the part that a slice for each leading axis selects."""
        given = (box,) if isinstance(box, slice) else tuple(box)
        if len(given) > len(self.shape) or not all(
            isinstance(part, slice) and part.step in (None, 1) for part in given
        ):
            raise ArgumentError(
                f"Cannot read {box!r} from a tensor of shape {self.shape}. "
                "Give at most one slice for each axis, without a step."
            )
        bounds = [part.indices(size) for part, size in zip(given, self.shape, strict=False)]
        exact = tuple(slice(start, max(start, stop)) for start, stop, _ in bounds)
        exact += whole(self.shape[len(given) :])
        out = np.empty(shape_of(exact), self.dtype)
        if out.size:
            self.read_into(exact, out)
        if out.shape == self.shape:
            self.confirm()
        return out

    @abstractmethod
    def read_into(self, box: Box, out: Array) -> None:
        """Fill `out`, which has the shape of the non-empty `box` and may be a strided view."""

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        """Put row `ids[i]` into `out[i]`, for ascending ids that may repeat.

        Holds at most `max_rows` other rows. If a stored chunk has no more, it is read once.
        """
        window = min(self.chunks[0], max_rows) if self.chunks else self._window_rows(max_rows)
        cuts = np.diff(ids // window) > 0
        if not self.chunks:
            cuts |= np.diff(ids) > self._gap_rows()
        bounds = [0, *(np.flatnonzero(cuts) + 1).tolist(), len(ids)]
        for first, last in zip(bounds, bounds[1:], strict=False):
            start, stop = int(ids[first]), int(ids[last - 1]) + 1
            rows = np.empty((stop - start, *self.shape[1:]), self.dtype)
            self.read_into(row_box(self.shape, start, stop), rows)
            np.take(rows, ids[first:last] - start, axis=0, out=out[first:last], mode="clip")

    def locate(self) -> tuple[FileInfo, int] | None:
        """The file and offset, if the values lie there as plain row-major bytes."""
        return None

    def confirm(self) -> None:  # noqa: B027
        """Check the format's own checksum, reading whatever has not been read yet."""

    def absence(self, *, thorough: bool = False) -> Absence | None:
        """Its chunks that are not stored, if any. A `thorough` search may read all of it."""
        return None

    def _window_rows(self, max_rows: int) -> int:
        return max(1, min(max_rows, WINDOW_BYTES // max(1, self.row_bytes)))

    def _gap_rows(self) -> int:
        return 1 + MERGE_GAP_BYTES // max(1, self.row_bytes)

    def __repr__(self) -> str:
        return f"<Tensor {self.dtype} {list(self.shape)}>"


class ArrayTensor(Tensor):
    """A tensor that is already in memory."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")

    def read_into(self, box: Box, out: Array) -> None:
        out[...] = part_of(self.array, box)
