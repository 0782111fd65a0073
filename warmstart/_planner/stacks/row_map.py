"""The row map of a stack. It holds nothing: each slice is made from its vocabularies' maps."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.row_map import RowMap, changes_rows
from warmstart._job.binding import Index
from warmstart._planner.vocabularies import AlignedRows

_NO_IDS = np.empty(0, np.int64)


def row_map_of(index: Index, aligned: Mapping[str, AlignedRows]) -> RowMap:
    if isinstance(index, str):
        return aligned[index].row_map
    return StackedRowMap([aligned[name].row_map for name in index.names], index.rows_per_token)


class StackedRowMap:
    def __init__(self, parts: Sequence[RowMap], rows_per_token: int) -> None:
        self._parts, self._times = parts, rows_per_token
        self._old_starts = [*accumulate((self._times * p.num_old for p in parts), initial=0)]
        self._new_starts = [*accumulate((self._times * p.num_new for p in parts), initial=0)]
        self.num_old, self.num_new = self._old_starts[-1], self._new_starts[-1]
        self.num_copied = self._times * sum(part.num_copied for part in parts)
        self.num_missing = self._times * sum(part.num_missing for part in parts)
        self.num_runs = sum(part.num_runs for part in parts)
        self.fan_out = max(part.fan_out for part in parts)
        self.num_fanned = self._times * sum(part.num_fanned for part in parts)
        self.keeps_order = all(part.keeps_order for part in parts)
        self.new_buckets = range(0)  # A fill that asks is made for each vocabulary by itself.
        self.num_unmoved = 0
        for part in parts:
            self.num_unmoved += self._times * part.num_unmoved
            if changes_rows(part):
                break

    def old_ids(self, start: int, stop: int) -> Ids:
        found = [_NO_IDS]
        for index, tokens, cut in self._spans(self._new_starts, start, stop):
            ids = self._parts[index].old_ids(tokens.start, tokens.stop)
            rows = self._rows(self._old_starts[index], ids)
            found.append(np.where(ids[:, None] < 0, ids[:, None], rows).ravel()[cut])
        return np.concatenate(found)

    def pairs(self, old_start: int, old_stop: int) -> tuple[Ids, Ids]:
        olds, news = [_NO_IDS], [_NO_IDS]
        for index, tokens, _ in self._spans(self._old_starts, old_start, old_stop):
            old_ids, new_ids = self._parts[index].pairs(tokens.start, tokens.stop)
            olds.append(self._rows(self._old_starts[index], old_ids).ravel())
            news.append(self._rows(self._new_starts[index], new_ids).ravel())
        old_ids, new_ids = np.concatenate(olds), np.concatenate(news)
        order = old_ids.argsort(kind="stable")  # One token's rows may feed several tokens'.
        order = order[slice(*old_ids[order].searchsorted([old_start, old_stop]))]
        return old_ids[order], new_ids[order]

    def holds_token(self, old_start: int, old_stop: int) -> NDArray[np.bool_]:
        found = (
            self._parts[index].holds_token(tokens.start, tokens.stop).repeat(self._times)[cut]
            for index, tokens, cut in self._spans(self._old_starts, old_start, old_stop)
        )
        return np.concatenate([np.empty(0, np.bool_), *found])

    def _rows(self, first: int, ids: Ids) -> Ids:
        return first + ids[:, None] * self._times + np.arange(self._times)

    def _spans(
        self, starts: list[int], start: int, stop: int
    ) -> Iterator[tuple[int, slice, slice]]:
        """Each part that a range meets: which of its tokens, and which of those tokens' rows."""
        for index, (first, end) in enumerate(zip(starts, starts[1:], strict=False)):
            low, high = max(start, first) - first, min(stop, end) - first
            if low < high:
                token, skipped = divmod(low, self._times)
                tokens = slice(token, -(-high // self._times))
                yield index, tokens, slice(skipped, skipped + high - low)
