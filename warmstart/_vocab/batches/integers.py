"""Arithmetic on columns of integers that may be too long for memory."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from warmstart._core.arrays import Array
from warmstart._vocab.batches.spill import Column, ScratchColumn, blocks, discard, new_column
from warmstart._vocab.batches.workspace import Workspace

_COLUMNS_AT_ONCE = 48


class Integers:
    """Makes columns in which a negative value means none. Their scratch is freed on exit.

    A column in scratch is indexed one window at a time, with a pass over the places for each.
    """

    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._spilled: list[Column] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for column in self._spilled:
            discard(column)

    def held(self, column: Column) -> Column:
        """Takes over a column that was made elsewhere."""
        if isinstance(column, ScratchColumn):
            self._spilled.append(column)
        elif column.nbytes > self._space.memory // _COLUMNS_AT_ONCE:
            return self.each(lambda _, values: values, column)
        return column

    def released(self, column: Column) -> Column:
        """Lets a column outlive the others."""
        self._spilled = [other for other in self._spilled if other is not column]
        return column

    def full(self, length: int, value: int) -> Column:
        column = self._empty(length)
        for block in self._blocks(column):
            column[block] = np.full(block.stop - block.start, value)
        return column

    def each(self, function: Callable[..., Array], *columns: Column) -> Column:
        """`function` gets the positions, then the values of each column there."""
        result = self._empty(len(columns[0]))
        for block in self._blocks(result):
            result[block] = function(
                np.arange(block.start, block.stop), *(x[block] for x in columns)
            )
        return result

    def found(self, column: Column) -> Iterator[Array]:
        """The positions that have a value, some at a time."""
        places = (
            block.start + np.flatnonzero(column[block] >= 0) for block in self._blocks(column)
        )
        return filter(len, places)

    def count(self, column: Column) -> int:
        return sum(map(len, self.found(column)))

    def take(self, values: Column, places: Column) -> Column:
        result = self.full(len(places), -1)
        for span, window in self._windows(values):
            for block in self._blocks(places):
                wanted, part = places[block], result[block]
                inside = (wanted >= span.start) & (wanted < span.stop)
                part[inside] = window[wanted[inside] - span.start]
                result[block] = part
        return result

    def least(self, values: Column, places: Column, length: int) -> Column:
        """For each of `length` places, the least of the values that are sent there."""
        result = self.full(length, -1)
        for span, window in self._windows(result):
            for block in self._blocks(places):
                wanted = places[block]
                inside = (
                    (wanted >= span.start) & (wanted < span.stop) & ((part := values[block]) >= 0)
                )
                sent = part[inside].astype(np.int64).view(np.uint64)
                np.minimum.at(window.view(np.uint64), wanted[inside] - span.start, sent)
            result[span] = window
        return result

    def _empty(self, length: int) -> Column:
        allowance = self._space.memory // _COLUMNS_AT_ONCE
        return self.held(new_column(self._space, length, np.int64, allowance))

    def _blocks(self, column: Column) -> Iterator[slice]:
        for block in blocks(range(len(column)), self._space.batch_bytes):
            yield block
            self._space.advance()

    def _windows(self, column: Column) -> Iterator[tuple[slice, Array]]:
        size = max(1, self._space.memory // 64)
        return ((span, column[span]) for span in blocks(range(len(column)), size))
