"""`ids_of`: tensors whose values are rows of a vocabulary, seen with the new rows instead.

The engine then copies or remaps such a view like any other tensor, and fills are left as given.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warmstart._checkpoints.dtypes import float_limits, integer_range
from warmstart._core.arrays import Array, Ids, part_of
from warmstart._core.boxes import Box, contiguous_shape, grid, ranges, whole
from warmstart._core.errors import IdRangeError, InitError, UnsupportedError
from warmstart._core.fill import Initializer
from warmstart._core.findings import doubt
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._fills.casting import is_real_float
from warmstart._fills.constant import Constant
from warmstart._fills.given import Values
from warmstart._job.binding import IdsOf
from warmstart._planner.context import JobContext
from warmstart._planner.stacks.lanes import ByLane
from warmstart._planner.vocabularies import AlignedRows
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.batches.spill import Column, ScratchColumn, values_at

_GONE = -1
_BLOCK_ROWS = 1 << 15
_WINDOW_ROWS = 1 << 12
_BYTES_PER_VALUE = 80
"""What translating holds for each value of a piece."""


def _largest_id(dtype: np.dtype[Any]) -> int:
    return 2 << float_limits(dtype).nmant if is_real_float(dtype) else integer_range(dtype)[1]


def _none(dtype: np.dtype[Any]) -> int:
    return _largest_id(dtype) if dtype.name.startswith("uint") else -1


def _wide(values: Array) -> Array:
    return values.astype({"i": np.int64, "u": np.uint64}.get(values.dtype.kind, np.float64))


def _are_rows(values: Array, count: int) -> NDArray[np.bool_]:
    inside = (values >= 0) & (values < count)
    return np.asarray(inside & (values == np.floor(values)) if values.dtype.kind == "f" else inside)


def _mean_none(values: Array, dtype: np.dtype[Any], num_new: int) -> NDArray[np.bool_]:
    """A negative number, NaN, or the unsigned form of -1 while that is no row."""
    return np.asarray(~(values >= 0) | (values == _none(dtype)) & (_none(dtype) >= num_new))


def _new_ids(lookup: Column, old_ids: Ids) -> Array:
    if not isinstance(lookup, ScratchColumn):
        return lookup[old_ids]
    if not len(old_ids):
        return old_ids
    distinct, places = np.unique(old_ids, return_inverse=True)
    return values_at(lookup, distinct, _WINDOW_ROWS)[places]


class _Translated(Tensor):
    def __init__(self, source: Tensor, lookup: Column, dropped: int, piece: int, held: int) -> None:
        self.shape, self.dtype, self.chunks = source.shape, source.dtype, source.chunks
        self._source, self._lookup, self._dropped = source, lookup, dropped
        self._piece, self._held = piece, held

    @property
    def read_memory(self) -> int:
        values = min(self._piece, self.nbytes // self.dtype.itemsize)
        return self._source.read_memory + _BYTES_PER_VALUE * values + self._held

    def read_into(self, box: Box, out: Array) -> None:
        self._source.read_into(box, out)
        self._translate(out)

    def take_into(self, ids: Ids, out: Array, max_rows: int) -> None:
        self._source.take_into(ids, out, max_rows)
        self._translate(out)

    def confirm(self) -> None:
        self._source.confirm()

    def _translate(self, block: Array) -> None:
        for box in grid(whole(block.shape), contiguous_shape(block.shape, self._piece)):
            piece = part_of(block, box)
            values = _wide(piece)
            is_id = _are_rows(values, len(self._lookup))
            new_ids = _new_ids(self._lookup, values[is_id].astype(np.int64)).astype(np.int64)
            with np.errstate(over="ignore"):  # Only in rows that the output leaves out.
                translated = new_ids.astype(self.dtype)
            translated[new_ids == _GONE] = self._dropped
            piece[is_id] = translated


@dataclass
class Translator:
    """Makes the views of one plan. Those of one vocabulary share a table of its new rows."""

    context: JobContext
    aligned: Mapping[str, AlignedRows]
    _lookups: dict[str, Column] = field(default_factory=dict)

    def view(
        self, name: str, tensor: Tensor, ids: IdsOf, maps: Mapping[int, RowMap]
    ) -> tuple[Tensor, str]:
        """The view and a note for the report. Reads the tensor, so that a dry run refuses too."""
        if not (is_real_float(tensor.dtype) or tensor.dtype.name.startswith(("int", "uint"))):
            raise UnsupportedError(
                f"Tensor {name!r} is {tensor.dtype}, so its values are no ids. Remove `ids_of`."
            )
        lookup = self._lookup(ids.vocabulary)
        # A larger piece reads a table in scratch less often.
        affordable = self.context.budget.available() // (16 * _BYTES_PER_VALUE)
        piece = max(
            1 << 13, min(affordable, 1 << (19 if isinstance(lookup, ScratchColumn) else 16))
        )
        dropped, largest = ids.dropped_id or 0, _largest_id(tensor.dtype)
        lowest = -largest if is_real_float(tensor.dtype) else integer_range(tensor.dtype)[0]
        num_new = self.aligned[ids.vocabulary].row_map.num_new
        if not (lowest <= dropped < min(num_new, largest + 1) or dropped == _none(tensor.dtype)):
            raise IdRangeError(
                f"`dropped_id: {dropped}` of {name!r} is {self._no_row(tensor, ids)}"
            )
        gone = self._check_values(name, tensor, ids, self._kept_values(tensor, maps, piece))
        note = f"ids of {ids.vocabulary}" + f"; {gone:,} became {dropped}" * bool(gone)
        held = 2 * lookup.dtype.itemsize * len(lookup) if self.context.settings.dask else 0
        return _Translated(tensor, lookup, dropped, piece, held), note

    def check_fill(self, name: str, tensor: Tensor, ids: IdsOf, fill: Initializer) -> None:
        """A fill's values are ids of the new vocabulary."""
        given: Iterator[Array] = iter(())
        if isinstance(fill, Constant):
            given = iter([np.array([fill.value])])
        elif isinstance(fill, ByLane):
            for lane in fill.lanes:
                self.check_fill(name, tensor, ids, lane.inputs.initializer)
        elif isinstance(fill, Values):
            self.check_fill(name, tensor, ids, fill.fallback)
            given = self._kept_values(fill.table, {}, _BLOCK_ROWS)
        num_new = self.aligned[ids.vocabulary].row_map.num_new
        for values in given:
            wrong = values[
                ~(_are_rows(values, num_new) | _mean_none(values, tensor.dtype, num_new))
            ]
            if len(wrong):
                raise InitError(
                    f"The fill of {name!r} has the value {wrong[0]}, which is "
                    f"{self._no_row(tensor, ids)}"
                )

    def _no_row(self, tensor: Tensor, ids: IdsOf) -> str:
        return (
            f"none of the {self.aligned[ids.vocabulary].row_map.num_new:,} new rows of "
            f"{ids.vocabulary!r}. Give one of those, or {_none(tensor.dtype)} for no token."
        )

    def _lookup(self, vocabulary: str) -> Column:
        """For each old row, its new row or `_GONE`."""
        if vocabulary in self._lookups:
            return self._lookups[vocabulary]
        context, row_map = self.context, self.aligned[vocabulary].row_map
        dtype = np.dtype(np.int32 if row_map.num_new < 1 << 31 else np.int64)
        size, purpose = dtype.itemsize * row_map.num_old, f"to translate the ids of {vocabulary!r}"
        if context.settings.dask:  # Workers cannot reach this machine's scratch files.
            context.budget.require(8 * size, purpose)
        lookup: Column
        if context.settings.dask or size <= context.budget.available() // 8:
            lookup = np.empty(row_map.num_old, dtype)
        else:
            context.scratch.require(size, purpose)
            lookup = ScratchColumn(context.scratch.create(), dtype, row_map.num_old)
        for rows in ranges(0, row_map.num_old, _BLOCK_ROWS):
            old_ids, new_ids = row_map.pairs(rows.start, rows.stop)
            block = np.full(rows.stop - rows.start, _GONE, dtype)
            is_first = np.diff(old_ids, prepend=-1) > 0
            block[old_ids[is_first] - rows.start] = new_ids[is_first]
            if isinstance(aligned := self.aligned[vocabulary], Aligned):
                aligned.redirect(rows, block)
            lookup[rows] = block
            context.monitor.advance("align", rows.stop, row_map.num_old)
        return self._lookups.setdefault(vocabulary, lookup)

    def _named(self, vocabulary: str, row: int) -> str:
        aligned = self.aligned[vocabulary]
        token = aligned.sides[0].token_in(row) if isinstance(aligned, Aligned) else None
        return str(row) if token is None else f"{row} ({quoted(token)})"

    def _kept_values(
        self, tensor: Tensor, maps: Mapping[int, RowMap], piece: int
    ) -> Iterator[Array]:
        """Those in the rows and columns that the output keeps, some at a time."""
        block = contiguous_shape(tensor.shape, piece)
        self.context.budget.require(tensor.read_memory + _BYTES_PER_VALUE * piece, "to read ids")
        for box in grid(whole(tensor.shape), block):
            values = tensor.read(box)
            for axis, row_map in maps.items():
                kept = row_map.pairs(box[axis].start, box[axis].stop)[0]
                values = values.take(kept - box[axis].start, axis)
            self.context.monitor.advance("align", 1, 1)
            yield _wide(values.ravel())

    def _check_values(self, name: str, tensor: Tensor, ids: IdsOf, kept: Iterator[Array]) -> int:
        """Returns how many values have lost their token."""
        lookup, row_map = self._lookup(ids.vocabulary), self.aligned[ids.vocabulary].row_map
        num_gone, first_gone, highest = 0, 0, 0
        for values in kept:
            is_id = _are_rows(values, row_map.num_old)
            wrong = values[~(is_id | _mean_none(values, tensor.dtype, row_map.num_new))]
            if len(wrong):
                raise IdRangeError(
                    f"Tensor {name!r} holds {wrong[0]}, which is none of the {row_map.num_old:,} "
                    f"old rows of {ids.vocabulary!r}. Check `ids_of` and that vocabulary's `old`. "
                    "If it is a reserved id, name its row in `before` or `after` of `old`."
                )
            old_ids = values[is_id].astype(np.int64)
            new_ids = _new_ids(lookup, old_ids)
            highest = max(highest, int(new_ids.max(initial=0)))
            if len(gone := old_ids[new_ids == _GONE]):
                num_gone, first_gone = (
                    num_gone + len(gone),
                    first_gone if num_gone else int(gone[0]),
                )
        if highest > _largest_id(tensor.dtype):
            raise IdRangeError(
                f"Tensor {name!r} is {tensor.dtype}, which cannot hold the new id {highest} of "
                f"{ids.vocabulary!r}. Save it in a wider type, or keep the ids with `mode: append`."
            )
        if num_gone and ids.dropped_id is None:
            doubt(
                IdRangeError(
                    f"{num_gone:,} of the values of {name!r} are ids of tokens that the new "
                    f"{ids.vocabulary!r} lacks, such as {self._named(ids.vocabulary, first_gone)}. "
                    "Add those tokens to `new`, or give the tensor's rule a `dropped_id`: the new "
                    f"row that stands in for them, or {_none(tensor.dtype)} if the trainer takes "
                    "that for no token."
                )
            )
        return num_gone
