"""One entry that holds a vocabulary: its tokens, and how its items stand to a side's rows."""

from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise

import numpy as np

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Reserved,
    TokenMap,
    Values,
    about,
)
from warmstart._core.errors import UnsupportedError, VocabularyError
from warmstart._core.findings import doubt, set_aside
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.batch import Batch, quoted
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.sides.side import Side
from warmstart._vocab.sides.token_list import TokenList, read_token_list
from warmstart._vocab.stored.direction import STATED, VALUES, fitting_columns, likely_column
from warmstart._vocab.stored.values import TokenTypes, is_special, rows_of, token_of

_SAMPLE = 1000


@dataclass(frozen=True)
class Fit:
    """How an entry differs from the side that it agrees with."""

    lacking: Set[bytes]
    """Reserved names that it leaves out."""
    head: Sequence[tuple[int, bytes]]
    """Its own placeholders ahead of the side's tokens, with their places."""
    start: int
    """The place of the side's first token in it."""
    offset: int
    """A token's row, less its position in a list."""


class StoredEntry:
    def __init__(self, name: str, token_map: TokenMap, label: str | None = None) -> None:
        self.name, self.map, self.label = name, token_map, label or f"The entry {name!r}"
        self.row_column: int | None = None
        self._has_blanks = False

    def orient(
        self, num_rows: int | None, stated: object = None, known: Side | None = None
    ) -> None:
        """Settle which column holds the rows. `known` is a side that it should agree with."""
        if len(self.map.columns) == 2:
            with about(self.label):
                columns = [STATED[stated]] if stated in STATED else []
                columns = columns or fitting_columns(self.map, num_rows)
            if known and len(columns) > 1:
                columns = [column for column in columns if self._agrees(column, known)] or [VALUES]
            found = columns[0] if len(columns) == 1 else likely_column(self.name, self.map)
            self.row_column = VALUES if found is None else found
            if found is None:
                doubt(self._either_way(known is None))
        self._tokens = self.map.columns[self.row_column == 0]
        self.types = TokenTypes(self._tokens(0, _SAMPLE))

    def _agrees(self, row_column: int, known: Side) -> bool:
        tokens = [token_of(value) or b"" for value in self.map.columns[1 - row_column](0, _SAMPLE)]
        rows, found = (
            np.array(rows_of(self.map.columns[row_column](0, _SAMPLE))),
            known.find(tokens),
        )
        pairs = zip(tokens, rows.tolist(), strict=True)
        return all(found.get(x) == row or row < known.listed_rows.start for x, row in pairs)

    def _either_way(self, is_old: bool) -> VocabularyError:
        fix = (
            "If the keys are the rows, set `id_column: index` for its side. If the values are, "
            "set `id_column: values`."
            if is_old
            else "Name it first in `stored_in`, and give `old` nothing but `id_column: index` if "
            "the keys are the rows, or `id_column: values` if the values are."
        )
        return VocabularyError(
            f"{self.label} has numbers as both keys and values, so either could be the rows. {fix}"
        )

    def read(self, source: VocabularySource, space: Workspace) -> TokenList:
        return read_token_list(source, self.label, space, read=self.batches)

    def batches(self, listing: Listing) -> Iterator[Batch]:
        listing.unit, step = "item", max(64, listing.space.batch_rows // 4)
        listing.imply(self.map.reserved)
        starts = range(0, self.map.length, step)
        listing.omits_free_rows = self.row_column is not None
        if self.row_column is None:
            self._has_blanks = any(None in self._tokens(at, at + step) for at in starts)
        for start in starts:
            values = self._tokens(start, start + step)
            numbers, rows = np.arange(start + 1, start + 1 + len(values)), None
            if self.row_column is not None:
                rows = rows_of(self.map.columns[self.row_column](start, start + step))
                if rows is None:
                    raise listing.error("has a row that is no whole number from 0 on. Correct it.")
            elif self._has_blanks:
                numbers = numbers[[value is not None for value in values]]
                values, rows = [value for value in values if value is not None], numbers - 1
            with about(self.label):
                tokens = self.types.tokens(values)
            if tokens:
                yield Batch.of(tokens, numbers, rows)

    def ascends(self) -> bool:
        blocks = (self._tokens(at, at + _SAMPLE + 1) for at in range(0, self.map.length, _SAMPLE))
        return self.row_column is None and all(map(_ascend, blocks))

    def fit(self, tokens: TokenList, side: Side, *, is_its_source: bool = False) -> Fit:
        """Refuses an entry whose `tokens` are not those of `side`, in the same rows."""
        own, sample = Side(tokens), side.tokens.sample
        names = [*side.before, *side.after, *filter(is_special, sample)]
        lacking = {*names} - own.find(names).keys()
        first = next(_without(side, lacking), None)
        start = own.find([first.token(0)]).get(first.token(0)) if first else None
        if first is None or start is None:
            raise self._differs(side, f"it lacks {quoted(first.token(0) if first else sample[0])}")
        offset = max(0, int(first.rows[0]) - start) if self.row_column is None else 0
        ours = (batch[batch.rows >= start] for batch in own.listed())
        ours = (replace(batch, ids=batch.rows + offset) for batch in ours)
        if not is_its_source and (found := _first_difference(ours, _without(side, lacking))):
            raise self._differs(side, found)
        if (reserved := self.map.reserved) and offset != reserved.num_rows:
            raise VocabularyError(
                f"{self.label} gives its first token the row {reserved.num_rows:,}, and `old` "
                f"gives it the row {offset:,}. The layer states its own mask and OOV rows, so "
                "remove `before` and `oov_buckets` from `old`."
            )
        leading = own.listed() if own.listed_rows.start < start else ()
        head = [pair for batch in leading for pair in batch[batch.rows < start].by_row()]
        return Fit(lacking, head, start, offset)

    def _differs(self, side: Side, found: str) -> VocabularyError:
        return VocabularyError(
            f"{self.label} and {side.label} are not the same vocabulary: {found}. Check that both "
            "belong to this checkpoint. If it is another vocabulary, define that too; if it only "
            "has further reserved rows, name them in `before` or `after` of `old`."
        )

    def new_items(self, fit: Fit, old: Side, output: Side, *, must_ascend: bool) -> NewItems:
        lacking = set(fit.lacking)
        for was, now in ((old.before, output.before), (old.after, output.after)):
            if was and fit.lacking >= {*was}:
                lacking.update(now)
        if reserved := self.map.reserved:
            lacking.update(map(token_bytes, (*reserved.masks, reserved.oov_token)))
        offset = fit.offset + _rows_ahead(output, lacking) - _rows_ahead(old, lacking)
        offset *= self.row_column is None and not fit.head and not self._has_blanks
        first = int(next(_without(output, lacking)).rows[0]) - offset
        if self.map.reserved:
            _check_ahead(self.map.reserved, output, offset, first)
        taken = output.find([token for _, token in fit.head])
        head = {at: token for at, token in fit.head if at < first and token not in taken}
        places = list(head) if self.row_column is not None else range(min(first, fit.start))

        def blocks() -> Iterator[Sequence[Values]]:
            ahead = [self.types.value(head[at]) if at in head else None for at in places]
            if ahead:
                yield self._columns(ahead, list(places))
            position, last = len(ahead), ahead[-1:]
            for batch in _without(output, lacking):
                for at in range(0, len(batch), _SAMPLE):
                    part = batch[at : at + _SAMPLE]
                    values = self.types.values(part)
                    if (
                        self.row_column is None
                        and part.rows[-1] - offset != position + len(part) - 1
                    ):
                        raise NotRewritable(_HOLES)
                    if must_ascend and not _ascend(last + values):
                        raise NotRewritable(_UNSORTED)
                    position, last = position + len(part), values[-1:]
                    yield self._columns(values, part.rows.tolist())
                output.space.advance()

        sizes = [(len(batch), int(batch.lengths.sum())) for batch in _without(output, lacking)]
        length, size = map(sum, zip(*sizes, strict=True))
        return NewItems(self.label, length + len(places), size, blocks, offset, output.num_rows)

    def _columns(self, tokens: Values, rows: Values) -> Sequence[Values]:
        if self.row_column is None:
            return [tokens]
        (like,) = self.map.columns[self.row_column](self.map.length - 1, self.map.length)
        if type(like) is not int:
            rows = [b"%d" % row if type(like) is bytes else type(like)(row) for row in rows]
        return [tokens, rows] if self.row_column == VALUES else [rows, tokens]


def opened(name: str, entry: Entry) -> StoredEntry | None:
    """`entry`, if a sample of it shows distinct tokens that could be rewritten."""
    with suppress(NotRewritable, UnsupportedError), set_aside():
        if entry.token_map and (found := StoredEntry(name, entry.token_map())).map.length:
            found.orient(None)
            for column in found.map.columns:
                sample = [token_of(x) for x in column(0, _SAMPLE) if x is not None]
                if not sample or len({*sample} - {None}) < len(sample):
                    return None
            return found
    return None


_HOLES = (
    "has a token's row as its position, and the output has rows without a token, which a list "
    "cannot skip. Give `new` no such gaps, or save the entry as a dict of token to row."
)
_UNSORTED = (
    "is searched by bisection, so it must stay sorted, and the output's rows are not. Use "
    "`mode: replace` and a `new` without ids, whose tokens are then sorted, or save the entry as a "
    "dict of token to row."
)


def _check_ahead(reserved: Reserved, output: Side, offset: int, first: int) -> None:
    """A lookup layer puts its mask and OOV rows first, whatever its tokens are."""
    masks, oov = [*map(token_bytes, reserved.masks)], token_bytes(reserved.oov_token)
    buckets = output.oov_buckets * output.buckets_first
    names = [*masks, *[oov] * (not buckets and offset > len(masks))]
    expected = {name: row for row, name in enumerate(names)}
    if first or offset != len(names) + buckets or output.find([*masks, oov]) != expected:
        raise NotRewritable(
            "puts its mask and OOV rows ahead of all tokens, and the output would not. Leave them "
            "out of `new`, and give that no `before` and no ids."
        )


def _ascend(values: Values) -> bool:
    try:
        return all(first < second for first, second in pairwise(values))
    except TypeError:
        return False


def _without(side: Side, names: Set[bytes]) -> Iterator[Batch]:
    rows = list(side.find(list(names)).values())
    batches = (batch[~np.isin(batch.rows, rows)] if rows else batch for batch in side.named())
    return filter(len, batches)


def _rows_ahead(side: Side, lacking: Set[bytes]) -> int:
    """The rows ahead of the tokens that a list leaves to the trainer to count."""
    first = next(_without(side, lacking)).rows[0]
    names = sum(bool(row < first) for row in side.find(list(lacking)).values())
    return names + side.oov_buckets * side.buckets_first


def _first_difference(ours: Iterable[Batch], theirs: Iterable[Batch]) -> str | None:
    def told(pair: Sequence[tuple[int, bytes]]) -> str:
        return f"{quoted(pair[0][1])} in row {pair[0][0]:,}" if pair else "nothing more"

    streams = [chain.from_iterable(map(Batch.by_row, batches)) for batches in (ours, theirs)]
    while True:
        own, other = (list(islice(stream, _SAMPLE)) for stream in streams)
        if own != other:
            at = next(at for at in range(_SAMPLE) if own[at : at + 1] != other[at : at + 1])
            return f"the first has {told(own[at:])}, where the second has {told(other[at:])}"
        if not own:
            return None
