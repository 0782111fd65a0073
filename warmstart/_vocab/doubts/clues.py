"""A quick look at the tokens that only one side has, taken while the sides are matched.

Their first and last two bytes tell that nearly all are of no interest.
"""

from codecs import BOM_UTF8
from functools import cache

import numpy as np

from warmstart._core.arrays import Array
from warmstart._vocab.batches.batch import Batch, abridged
from warmstart._vocab.batches.integer_batch import IntegerBatch
from warmstart._vocab.doubts import words

_ODD, _ZEROS, _DIGIT, _LABEL_START, _LABEL_END, _TOTAL = 1, 2, 4, 8, 16, 32
_LABEL = _LABEL_START | _LABEL_END
_MAX_KEPT, _SAMPLE_SIZE = 50, 10


@cache
def _tables() -> tuple[Array, Array]:
    """The marks of each first and of each last pair of bytes."""
    heads, tails = np.zeros((2, 256, 256), np.uint8)
    digits = slice(ord("0"), ord("9") + 1)
    heads[digits] = _DIGIT
    heads[ord("0"), digits] |= _ZEROS
    for start in (*map(str.encode, words.SPACES), b'"', b"- ", b"-0"):
        heads[tuple(start[:2])] |= _ODD
    for end in (*map(str.encode, words.SPACES), b".0"):
        tails[(..., *end[-2:])] |= _ODD
    for case in (str.lower, str.upper, str.title):
        for word in words.FIRST_WORDS:
            heads[tuple(case(word).encode()[:2])] |= _LABEL_START
        for word in words.LAST_WORDS:
            for form in (word, f"{word}s", f"{word}:"):
                tails[tuple(case(form).encode()[-2:])] |= _LABEL if form == "id" else _LABEL_END
    heads[ord("T"), list(b"oO")] |= _TOTAL
    heads[ord('"')] |= _LABEL
    heads[tuple(BOM_UTF8[:2])] |= _LABEL
    return heads.reshape(-1), tails.reshape(-1)


def _marks(batch: Batch) -> Array:
    buffer, ends = np.frombuffer(batch.data or b"x", np.uint8), batch.starts + batch.lengths
    marks = np.zeros(len(batch), np.uint8)
    for table, starts in zip(_tables(), (batch.starts, ends - 2), strict=True):
        pairs = buffer.take(starts, mode="clip").astype(np.uint16) << 8
        pairs |= buffer.take(starts + 1, mode="clip")
        marks |= table.take(pairs)
    # Few numbers end in .00, but many in 00.
    rounded = np.flatnonzero(pairs == int.from_bytes(b"00"))
    marks[rounded[[b".0" in token for token in batch[rounded].tokens()]]] |= _ODD
    # The pairs of a shorter token reach into its neighbours.
    marks[batch.lengths < 2] &= _DIGIT
    if b"__SPACE__" in batch.data:
        marks |= _ODD
    # A total may end in any number.
    totals = np.flatnonzero(marks & _TOTAL)
    marks[totals[[token[:5].lower() == b"total" for token in batch[totals].tokens()]]] |= _LABEL
    return marks


def may_be_respelled(batch: Batch) -> Array:
    """False for nearly all tokens whose plain form is the token itself."""
    if isinstance(batch, IntegerBatch):
        return np.zeros(len(batch), np.bool_)
    return (_marks(batch) & (_ODD | _ZEROS)).astype(np.bool_)


class Clues:
    """The same in whatever order the tokens are seen."""

    def __init__(self) -> None:
        self.is_odd = False
        """Whether some token is not its plain form, leading zeros aside."""
        self.has_zeros = False
        self.widths: set[int] = set()
        """The least and greatest lengths of the tokens that start with a digit."""
        self.labels: list[tuple[int, bytes]] = []
        """The rows of the first few that look like a header or a footer, or start with a BOM."""
        self._first: list[tuple[int, bytes]] = []

    @property
    def sample(self) -> list[bytes]:
        """The first few tokens, abridged."""
        return [token for _, token in self._first]

    def see(self, batch: Batch) -> None:
        first = batch.rows.argpartition(min(_SAMPLE_SIZE, len(batch) - 1))[:_SAMPLE_SIZE]
        sample = [(row, abridged(token)) for row, token in batch[first].by_row()]
        self._first = sorted(self._first + sample)[:_SAMPLE_SIZE]
        if isinstance(batch, IntegerBatch):
            values = batch.values[batch.values >= 0]
            self.widths |= (
                {len(str(x)) for x in (values.min(), values.max())} if len(values) else set()
            )
            return
        marks = _marks(batch)
        widths = batch.lengths[marks & _DIGIT > 0]
        self.widths |= {int(widths.min()), int(widths.max())} if len(widths) else set()
        self.is_odd |= any(words.plain(x) != x for x in batch[marks & _ODD > 0].tokens())
        self.has_zeros |= bool((marks & _ZEROS).any())
        found = batch[marks & _LABEL == _LABEL].heads().by_row()
        labels = [(row, x) for row, x in found if words.is_label(x) or x.startswith(BOM_UTF8)]
        self.labels = sorted(self.labels + labels)[:_MAX_KEPT]

    def add(self, other: "Clues") -> None:
        self.is_odd |= other.is_odd
        self.has_zeros |= other.has_zeros
        self.widths |= other.widths
        self.labels = sorted(self.labels + other.labels)[:_MAX_KEPT]
        self._first = sorted(self._first + other._first)[:_SAMPLE_SIZE]
