"""Between a token map's plain values and tokens, so that each keeps its type."""

import re
from collections import Counter
from contextlib import suppress

import numpy as np

from warmstart._checkpoints.entries.token_maps import NotRewritable, Values
from warmstart._core.arrays import Ids
from warmstart._core.row_map import MAX_ROWS
from warmstart._job.inline_tokens import token_bytes, token_text
from warmstart._vocab.batches.batch import Batch, quoted

_SPECIAL_WORD = rb"(pad(ding)?|unk(nown)?|oov|mask|null|none|[bes]os|cls|sep|start|end|blank|/?s)"
_SPECIAL = re.compile(
    rb"|PAD(DING)?|UNK(NOWN)?|OOV|MASK|[BES]OS|xx(pad|unk)|#na#"
    rb"|(?i:(<\|?|\[|_+|@@)%s(\|?>|\]|_*|@@))" % _SPECIAL_WORD
)


def is_special(token: bytes) -> bool:
    """Whether it is spelled as only padding, unknown tokens and their like are."""
    return _SPECIAL.fullmatch(token) is not None


def token_of(value: object) -> bytes | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # What a data frame's column with a missing value makes of ids.
    if type(value) is int and value.bit_length() <= 256:
        return b"%d" % value
    if isinstance(value, str):
        with suppress(UnicodeEncodeError):
            return token_bytes(value)
    return value if isinstance(value, bytes) else None


def rows_of(values: Values) -> Ids | None:
    """The values as rows, unless some are no whole numbers in range."""
    if set(map(type, values)) != {int}:
        tokens = [token_of(value) or b"" for value in values]
        if not all(token.isdigit() and len(token) < 20 for token in tokens):
            return None
        values = list(map(int, tokens))
    is_in_range = min(values, default=0) >= 0 and max(values, default=0) < MAX_ROWS
    return np.array(values, np.int64) if is_in_range else None


class TokenTypes:
    """The type that a column's tokens have, and the few that have another, such as `<pad>`."""

    def __init__(self, sample: Values) -> None:
        kinds = Counter(type(v) for v in sample if (t := token_of(v)) and not is_special(t))
        self.usual: type = max(kinds, key=kinds.__getitem__, default=str)
        self._others: dict[bytes, object] = {}

    def tokens(self, values: Values) -> list[bytes]:
        if set(map(type, values)) == {self.usual}:
            with suppress(ValueError):
                if self.usual is str:
                    return list(map(str.encode, values))
                if self.usual is int:
                    return [b"%d" % value for value in values]
        tokens = []
        for value in values:
            if (token := token_of(value)) is None:
                found = repr(value)[:40] if isinstance(value, float | bool | None) else "an object"
                raise NotRewritable(
                    f"holds {found} among its tokens, which are text or whole numbers. Name "
                    "another entry, or give that row a token and save it again."
                )
            if type(value) is not self.usual:
                self._others[token] = value
            tokens.append(token)
        return tokens

    def values(self, batch: Batch) -> Values:
        if self.usual is str and not self._others:
            return batch.texts()
        tokens = batch.tokens()
        if self.usual is int and not self._others:
            with suppress(ValueError):
                numbers = list(map(int, tokens))
                if [b"%d" % number for number in numbers] == tokens:
                    return numbers
        return list(map(self.value, tokens))

    def value(self, token: bytes) -> object:
        if token in self._others:
            return self._others[token]
        if self.usual is bytes:
            return token
        if self.usual is str or is_special(token):
            return token_text(token)
        with suppress(ValueError, OverflowError):
            if token_of(number := self.usual(token)) == token:
                return number
        raise NotRewritable(
            f"has numbers as its tokens, and the new token {quoted(token)} is not spelled as one. "
            "Correct `new`, or save the entry with text for its tokens."
        )
