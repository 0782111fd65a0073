"""One side of an alignment: which row each token, reserved name and bucket has.

Rows run `before`, buckets or not, the listed tokens, `after`, buckets or not, padding.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches import records as recs
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerType
from warmstart._vocab.batches.store import Placed, stretches
from warmstart._vocab.batches.workspace import Workspace
from warmstart._vocab.formats.model import Listing
from warmstart._vocab.sides.search import Search
from warmstart._vocab.sides.token_list import TokenList


@dataclass(frozen=True)
class Side:
    tokens: TokenList
    before: Sequence[bytes] = ()
    after: Sequence[bytes] = ()
    oov_buckets: int = 0
    buckets_first: bool = False
    padding: int = 0
    unused_ahead: int = 0
    """Rows of the tokens ahead of the window, where the table has the whole file's rows."""
    unused_behind: int = 0
    is_old: bool = False
    tensor_rows: int | None = None
    """The rows of the tensor that this side is said to index."""

    @property
    def listing(self) -> Listing:
        return self.tokens.listing

    @property
    def source(self) -> VocabularySource:
        return self.listing.source

    @property
    def space(self) -> Workspace:
        return self.listing.space

    @property
    def label(self) -> str:
        return self.listing.label

    @property
    def is_confirmed(self) -> bool:
        """Whether a tensor has just its number of rows. A capacity fits any number of tokens."""
        return self.tensor_rows == self.num_rows and self.source.num_rows is None

    @property
    def front(self) -> int:
        """The reserved rows ahead of the listed tokens."""
        return len(self.before) + self.oov_buckets * self.buckets_first

    @property
    def listed_rows(self) -> range:
        """From the first listed token's row to the last's."""
        start = self.front + self.unused_ahead
        return self.tokens.ids or range(start, start + self.tokens.count)

    @property
    def has_gaps(self) -> bool:
        return self.listed_rows.stop - self.front > self.tokens.count

    @property
    def after_rows(self) -> range:
        start = self.listed_rows.stop + self.unused_behind
        return range(start, start + len(self.after))

    @property
    def bucket_rows(self) -> range:
        first_token = max(self.front, self.tokens.first_id or 0)
        start = first_token - self.oov_buckets if self.buckets_first else self.after_rows.stop
        return range(start, start + self.oov_buckets)

    @property
    def has_rows_behind(self) -> bool:
        """Whether reserved rows or buckets follow the listed tokens."""
        return bool(self.after or (self.oov_buckets and not self.buckets_first))

    @property
    def used_rows(self) -> int:
        return max(self.after_rows.stop, self.bucket_rows.stop)

    @property
    def num_rows(self) -> int:
        return self.used_rows + self.padding

    @property
    def num_tokens(self) -> int:
        return len(self.before) + self.tokens.count + len(self.after)

    def census(self, integers: IntegerType | None) -> Counter[int]:
        """The most tokens in each class of records, as `pack` makes them."""
        names = [*self.before, *self.after]
        listed = self.tokens.census if integers is None else {recs.INTEGERS: self.num_tokens}
        return Counter(listed) + (recs.census_of(Batch.of(names)) if names else Counter())

    def parts(self, *, reserved: bool = True) -> Iterator[Placed]:
        """Every reserved name and token, in row order, without reading them."""
        if self.before and reserved:
            yield Placed(Batch.of(self.before), 0)
        start = self.listed_rows.start
        for stored in self.tokens.stored:
            yield Placed(stored, None if self.tokens.ids else start)
            start += stored.count
        if self.after and reserved:
            yield Placed(Batch.of(self.after), self.after_rows.start)

    def listed(self) -> Iterator[Batch]:
        """The listed tokens, with their rows as ids."""
        return map(Placed.read, self.parts(reserved=False))

    def token_in(self, row: int) -> bytes | None:
        found = (batch[batch.rows == row] for batch in self.named())
        return next((batch.token(0) for batch in found if len(batch)), None)

    def named(self) -> Iterator[Batch]:
        """Every reserved name and token, likewise, in row order."""
        return map(Placed.read, self.parts())

    def first_from(self, row: int) -> Batch:
        """The first listed token at `row` or behind it, or else the last."""
        for batch in self.listed():
            if batch.rows[-1] >= row:
                return batch[batch.rows >= row][:1]
        return batch[-1:]

    def place_of(self, row: int) -> str:
        """Where the name of a row was given, for a message."""
        if row not in self.listed_rows:
            return "`before`" if row < self.listed_rows.start else "`after`"
        return f"{self.listing.unit} {self.first_from(row).numbers[0]}"

    def allowing_repeats(self) -> "Side":
        source = self.source.model_copy(update={"duplicates": "first"})
        return replace(
            self, tokens=replace(self.tokens, listing=replace(self.listing, source=source))
        )

    def prefers_last(self, token: bytes) -> bool:
        policy = self.source.duplicates
        return policy == "last" or (policy == "error" and token in self.listing.redefined)

    def find(self, tokens: Sequence[bytes]) -> dict[bytes, int]:
        """The rows of those of a few `tokens` that this side has."""
        tokens = [token for token in tokens if len(token) <= recs.MAX_TOKEN_BYTES]
        if not tokens:
            return {}
        found: dict[bytes, int] = {}

        def take(rows: list[tuple[int, bytes]]) -> None:
            for row, token in rows:
                choose = max if self.prefers_last(token) else min
                found[token] = choose(row, found.get(token, row))

        search = Search(tokens, integer_type(self))
        parts = filter(search.may_be_in, self.parts())
        self.space.run(search, [*stretches(parts, 32 * self.space.batch_bytes)], take)
        return dict(sorted(found.items(), key=lambda item: item[1]))


def integer_type(*sides: Side) -> IntegerType | None:
    """The type that holds all their listed tokens, if those were read as integers."""
    bounds = [stored.bounds for side in sides for stored in side.tokens.stored]
    if not bounds or None in bounds:
        return None
    if max(high for _, high in filter(None, bounds)) < 1 << 63:
        return np.dtype(np.int64)
    return np.dtype(np.uint64) if min(low for low, _ in filter(None, bounds)) >= 0 else None
