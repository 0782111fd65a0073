"""Aliases: which old token a new one stands for, after a rename or a merger.

Joins turn the tokens of the pairs into numbers. Chains are then followed by doubling the steps,
for all pairs at once, so the table may be as large as a vocabulary.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from warmstart._core.errors import VocabularyError
from warmstart._vocab.batches.batch import quoted
from warmstart._vocab.batches.integers import Integers
from warmstart._vocab.batches.spill import Column, discard
from warmstart._vocab.changes.lists import Table
from warmstart._vocab.join.lookup import narrowed, rows_in
from warmstart._vocab.sides.editing import part_of, where
from warmstart._vocab.sides.side import Side

_SHOWN_STEPS = 6


@dataclass(frozen=True)
class Aliased:
    """Columns with a value for each pair, which is negative where there is none."""

    inherited: Column
    """The old row that its new token takes. Of the pairs with one new token, the first says so."""
    leaving: Column
    """The row of its old token, if only `old` has that and the chain ends in `new`."""
    heir: Column
    """The first pair whose new token is the end of that chain."""
    unused: Column
    """Has a value if no row moves along this pair."""


def check_table(table: Table, columns: Integers, *, may_split: bool = False) -> None:
    olds, news = table
    renaming, onward, first_alike = _links(table, columns)
    first = columns.held(rows_in(renaming, renaming))
    others = columns.each(
        lambda _, pair, ours, theirs: np.where(ours != theirs, pair, -1),
        *(first, first_alike, columns.take(first_alike, first)),
    )
    for pair in () if may_split else (int(pairs[0]) for pairs in columns.found(others)):
        other = int(first[pair : pair + 1][0])
        raise olds.listing.error(
            f"sends {_name(olds, pair)} to both {_name(news, other)} ({olds.place_of(other)}) and "
            f"{_name(news, pair)} ({olds.place_of(pair)}). A token has one new name: remove the "
            "pair that no longer holds."
        )
    for _ in _strides(table, onward, columns):
        pass


def resolve_aliases(table: Table, old: Side, new: Side, columns: Integers) -> Aliased:
    """A pair applies only if `new` lacks its old token, since a code may be used again.

    A new token keeps rows of its own, and otherwise takes those of the first old token that leads
    to it. So does a token on the way: what was merged into it does not pass it.
    """
    olds, news = table
    renaming, onward, first_alike = _links(table, columns)
    old, new = narrowed(old, *table), narrowed(new, *table).allowing_repeats()
    source, own = (columns.held(rows_in(old, side)) for side in (renaming, news))
    stays, arrives = (columns.held(rows_in(new, side)) for side in table)
    steps = columns.each(lambda _, step, end: np.where(end < 0, step, -1), onward, arrives)
    heir = columns.each(lambda _, pair, end: np.where(end < 0, -1, pair), first_alike, arrives)
    for stride in _strides(table, steps, columns):
        heir, own = (_spread(x, columns.take(x, stride), columns) for x in (heir, own))
    leaving = columns.each(
        lambda _, row, kept, end: np.where((kept < 0) & (end >= 0), row, -1), source, stays, heir
    )
    claims = columns.each(
        lambda pair, row, barred: np.where((row >= 0) & (barred < 0), pair, -1), leaving, own
    )
    winners = columns.least(claims, heir, olds.num_rows)
    used = columns.least(winners, winners, olds.num_rows)
    for stride in _strides(table, steps, columns):
        used = _spread(used, columns.least(used, stride, olds.num_rows), columns)
    unused = columns.each(lambda _, mark: np.where(mark < 0, 0, -1), used)
    return Aliased(columns.take(leaving, winners), leaving, heir, unused)


def _links(table: Table, columns: Integers) -> tuple[Side, Column, Column]:
    """The old tokens of the pairs that change a name; and for each pair, the one that renames its
    new token, and the first that has the same new token.
    """
    olds, news = table
    first, onward = (columns.held(rows_in(olds, side)) for side in table)
    same = columns.each(lambda _, ours, theirs: np.where(ours == theirs, 0, -1), first, onward)
    if columns.count(same):
        olds = part_of(olds, where(olds, same, lambda marks: marks < 0))
        onward = columns.held(rows_in(olds, news))
    return olds, onward, columns.held(rows_in(news, news))


def _spread(values: Column, others: Column, columns: Integers) -> Column:
    result = columns.each(lambda _, ours, theirs: np.maximum(ours, theirs), values, others)
    discard(values)
    discard(others)
    return result


def _strides(table: Table, steps: Column, columns: Integers) -> Iterator[Column]:
    """The pair that lies 1, 2, 4, ... steps on, while any does."""
    stride, before = steps, None
    while count := columns.count(stride):
        if count == before:
            raise _cycle(
                table, steps, int(stride[(pair := next(columns.found(stride))[0]) : pair + 1][0])
            )
        yield stride
        last, stride, before = stride, columns.take(stride, stride), count
        if last is not steps:
            discard(last)


def _cycle(table: Table, steps: Column, pair: int) -> VocabularyError:
    olds, path = table[0], [pair]
    while len(path) <= _SHOWN_STEPS and path[-1] not in path[:-1]:
        path.append(int(steps[path[-1] : path[-1] + 1][0]))
    names = " -> ".join(_name(olds, step) for step in path) + " -> ..." * (
        path[-1] not in path[:-1]
    )
    return olds.listing.error(
        f"has a cycle, {names} (from {olds.place_of(pair)}), so none of these is the latest name. "
        "If a token got its name back, remove the pair that first renamed it."
    )


def _name(side: Side, pair: int) -> str:
    return quoted(side.first_from(pair).token(0))
