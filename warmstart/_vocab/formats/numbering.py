"""Follows a column of numbers that may be the tokens' rows, though the job does not say so."""

import re
from dataclasses import dataclass, field

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.batches.integer_batch import IntegerBatch

_MAX_DIGITS = 13
_WHOLE_NUMBER = re.compile(rb"\s*\+?(\d{1,%d})(?:\.0)?\s*" % _MAX_DIGITS)
_SAMPLE_SIZE = 1 << 14
_MAX_FOOTER_LINES = 64
_FEW = 8
"""Fewer counts than this can be distinct and close together by chance."""

NAME_OF_IDS = re.compile(r"(\w+_|item|user|product|movie|token)ids?")
NAME_OF_COUNTS = re.compile(r"counts?|freq|frequency")
_NAME_OF_ROWS = re.compile(r"token_id|row(_id)?|(\w+_)?(idx|index)|unnamed:_0|")
"""With what pandas calls an index that has no name."""
_NAME_OF_OWN_IDS = re.compile(r"(token_|row_)?(id|idx|index)|row")
"""Unlike `category_idx`, such a column means ids even if a few repeat."""
_NAME_OF_KEYS = re.compile(rf"id|pos|position|no|nr|number|code|label|class|{NAME_OF_IDS.pattern}")
_NAME_OF_AMOUNTS = re.compile(
    r"(\w+_)?(price|cost|amount|qty|quantity|stock|score|weight|size|sales|views|clicks|age|year)"
)
_NAME_OF_RANKS = re.compile(r"(\w+_)?rank(ing)?")


def folded(name: str) -> str:
    return "_".join(name.casefold().split())


def whole_numbers(texts: Batch) -> Ids:
    """Decimal `texts` as numbers, and -1 for any other text."""
    if isinstance(texts, IntegerBatch):
        is_whole = (texts.values >= 0) & (texts.values < 10**_MAX_DIGITS)
        return np.where(is_whole, texts.values.view(np.int64), -1)
    buffer = np.frombuffer(texts.data or b" ", np.uint8)
    values = np.zeros(len(texts), np.int64)
    is_plain = (texts.lengths > 0) & (texts.lengths <= _MAX_DIGITS)
    for place in range(min(_MAX_DIGITS, int(texts.lengths.max(initial=0)))):
        inside = place < texts.lengths
        digits = buffer.take(texts.starts + place, mode="clip") - np.uint8(ord("0"))
        is_plain &= (digits < 10) | ~inside
        values = np.where(inside, 10 * values + digits, values)
    # A column with a gap has passed through floats, and ends in `.0`.
    others = map(_WHOLE_NUMBER.fullmatch, texts[~is_plain].tokens())
    values[~is_plain] = [int(found[1]) if found else -1 for found in others]
    return values


@dataclass
class Numbering:
    """It is followed to its end, since the first gap or swap may come anywhere."""

    what: str
    """Names the column in a message."""
    answer: str
    """Says how to read it as ids."""
    name: str | None
    """Its header, if it has one."""
    skip_last: int = 0
    are_counts: bool = False
    """Whether the format says so."""
    count: int = 0
    lowest: int = 1 << 62
    highest: int = -1
    ascends: bool = True
    descends: bool = True
    head: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    _last: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    _footer: Ids = field(default_factory=lambda: np.empty(0, np.int64))
    _num_bad: int = 0
    _num_repeats: int = 0

    def see(self, values: Ids) -> None:
        """A negative value stands for a field that is no id."""
        values = np.concatenate([self._footer, values])
        cut = max(0, len(values) - min(self.skip_last, _MAX_FOOTER_LINES))
        values, self._footer = values[:cut], values[cut:].copy()
        self._num_bad += int(np.count_nonzero(values < 0))
        if len(values := values[values >= 0]):
            steps = np.diff(values, prepend=self._last)
            self.ascends &= bool((steps > 0).all())
            self.descends &= bool((steps < 0).all())
            self.count, self._last = self.count + len(values), values[-1:].copy()
            self.lowest = min(self.lowest, int(values.min()))
            self.highest = max(self.highest, int(values.max()))
        if len(self.head) < _SAMPLE_SIZE:
            self.head = np.concatenate([self.head, values[: _SAMPLE_SIZE - len(self.head)]])
            self._num_repeats = int(np.count_nonzero(np.diff(np.sort(self.head)) == 0))

    @property
    def is_ruled_out(self) -> bool:
        is_named = _NAME_OF_OWN_IDS.fullmatch(folded(self.name or "")) is not None
        allowed = max(1, len(self.head) // 10) if is_named and len(self.head) > 2 else 0
        return self._num_repeats > allowed or self._num_bad > _FEW + self.count

    @property
    def num_gaps(self) -> int:
        return self.highest - self.lowest + 1 - self.count + self._num_repeats

    def counts_from(self, *starts: int) -> bool:
        return self.ascends and not self.num_gaps and self.lowest in starts

    def could_be_ids(self) -> bool:
        """A category's numbers repeat, a database's keys are sparse, and counts fall."""
        is_distinct = self.count and not self.is_ruled_out and self.num_gaps >= -(self.count // 100)
        if not is_distinct or self._num_bad > max(1, self.count // 10):
            return False
        name, is_dense = folded(self.name or ""), self.highest < 2 * self.count + 4
        if self.name is not None and _NAME_OF_ROWS.fullmatch(name):
            return True
        if _NAME_OF_KEYS.fullmatch(name):
            return is_dense
        is_ranking = self.lowest > 0 and _NAME_OF_RANKS.fullmatch(name)
        if not is_dense or self.count < 2 or is_ranking or _NAME_OF_AMOUNTS.fullmatch(name):
            return False
        is_counts = NAME_OF_COUNTS.fullmatch(name) is not None
        if self.lowest and self.descends and (self.are_counts or is_counts or self.count < _FEW):
            return False
        if self.lowest == 0 or self.count >= _FEW:
            return True
        is_close = self.num_gaps <= self.count // 4
        return is_close and (self.name is None or not (is_counts or self.ascends))
