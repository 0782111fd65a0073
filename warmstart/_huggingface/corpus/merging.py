"""Go on with byte-pair encoding from words that are already tokens.

The trainers of the `tokenizers` library can only start from letters.
"""

import heapq
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids

BYTES_PER_SYMBOL = 72
BYTES_PER_TOKEN = 1024
_CANDIDATES = 1 << 14
_END = -1
"""The place after the last, where a symbol that is no token stands."""

Pair = tuple[int, int, int]
"""Minus its count, its left symbol and its right one. The least is merged first."""


class Merger:
    """Words laid end to end as linked lists. A merge visits only the places of its symbols."""

    def __init__(self, symbols: Ids, counts: Ids, joins: NDArray[np.bool_], size: int) -> None:
        """`joins` says which symbols may merge with the next. New symbols count from `size`."""
        self._symbols = np.append(symbols, _END).astype(np.int32)
        self._counts = counts
        places = np.arange(len(self._symbols), dtype=np.int32)
        self._next = np.where(np.append(joins, False), places + 1, _END)
        self._previous = np.where(np.insert(joins, 0, False), places - 1, _END)
        order = np.argsort(symbols, kind="stable").astype(np.int32)
        self._places = np.split(order, np.cumsum(np.bincount(symbols, minlength=size))[:-1])
        self._heap: list[Pair] = []
        self._floor: Pair = (0, 0, 0)

    def occurrences(self) -> NDArray[np.float64]:
        """How often each symbol stands in the corpus now."""
        live = np.flatnonzero(self._symbols >= 0)
        return np.bincount(self._symbols[live], self._counts[live], len(self._places))  # type: ignore[return-value]

    def best(self, allows: Callable[[int, int], bool]) -> tuple[int, int, int] | None:
        """(left, right, count) of the most frequent pair that is allowed.

        A count only falls, so each is put right only when it reaches the top of the heap.
        """
        while self._heap or self._count_again():
            pair = heapq.heappop(self._heap)
            _, left, right = pair
            places = self._find(left, right)
            now = (-int(self._counts[places].sum()), left, right)
            if now != pair:
                self._offer(now)
            elif allows(left, right):
                return left, right, -pair[0]
            else:
                self._previous[self._next[places]] = _END
                self._next[places] = _END
        return None

    def merge(self, left: int, right: int) -> None:
        places = self._find(left, right)
        # In a run such as `aaaa`, every other pair is merged, from the left.
        index = np.arange(len(places))
        starts_run = np.insert(self._next[places[:-1]] != places[1:], 0, True)
        places = places[(index - np.maximum.accumulate(index * starts_run)) % 2 == 0]
        gone = self._next[places]
        after = self._next[places] = self._next[gone]
        self._previous[after] = places
        self._symbols[places] = len(self._places)
        self._symbols[gone] = self._next[gone] = self._previous[gone] = _END
        self._places.append(places)
        before = self._previous[places]
        for pair in self._most_frequent(np.union1d(before[before != _END], places[after != _END])):
            self._offer(pair)

    def _offer(self, pair: Pair) -> None:
        if pair[0] and pair <= self._floor:
            heapq.heappush(self._heap, pair)

    def _count_again(self) -> bool:
        """The heap holds only the best pairs. It is refilled once all are below its floor."""
        self._heap = self._most_frequent(np.flatnonzero(self._next != _END))
        self._floor = self._heap[-1] if len(self._heap) == _CANDIDATES else (0, 0, 0)
        return bool(self._heap)

    def _most_frequent(self, places: NDArray[np.integer]) -> list[Pair]:
        """Of the pairs that start at `places`, sorted. In a run, overlaps count too."""
        keys = self._symbols[places].astype(np.int64) << 32 | self._symbols[self._next[places]]
        order = np.argsort(keys)
        keys = keys[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        counts = np.add.reduceat(self._counts[places[order]], starts)
        top = np.argsort(-counts, kind="stable")[:_CANDIDATES]
        lefts, rights = np.divmod(keys[starts[top]], 1 << 32)
        return list(zip((-counts[top]).tolist(), lefts.tolist(), rights.tolist(), strict=True))

    def _find(self, left: int, right: int) -> NDArray[np.int32]:
        places = self._places[left]
        if len(self._places[right]) < len(places):
            places = self._previous[self._places[right]]
        places = places[self._symbols[places] == left]
        return np.asarray(places[self._symbols[self._next[places]] == right])
