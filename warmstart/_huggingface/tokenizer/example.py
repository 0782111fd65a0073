"""One sentence as the old and the new tokenizer split it, for the report."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import ModelError
from warmstart._core.row_map import MISSING
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.framing import Frame
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.splitting import split
from warmstart._job.report import Example

_MAX_LOOKS = 2000
_MAX_TRIES = 8
_MAX_LETTERS = 30


def example_of(old: Tokenizer, change: Change) -> Example | None:
    """A sentence that shows the change, if one is found. None if the library cannot split it."""
    sentences = (f"We read about {word} in 2024." for word in _choices(old, change))
    sides, example = (old, change.tokenizer), None
    # Each batch goes through both vocabularies, and the first sentence nearly always does.
    while texts := [*islice(sentences, None if example else 1)]:
        try:
            splits = [[Frame.of(t).around(tokens, t) for tokens in split(t, texts)] for t in sides]
        except ModelError:
            return None
        for text, before, after in zip(texts, *splits, strict=True):
            example = Example(text=text, old=before, new=after)
            if before != after:
                return example
    return example


def _choices(old: Tokenizer, change: Change) -> Iterator[str]:
    """Words that are new, words that are gone, and other added tokens, such as special ones."""
    new, added = change.tokenizer, np.flatnonzero(change.old_ids == MISSING)
    yield from islice(_words(new, added), _MAX_TRIES)
    yield from islice(_words(old, np.setdiff1d(np.arange(len(old)), change.old_ids)), _MAX_TRIES)
    marks = (t for t in new.added if t not in old.added and len(t) < _MAX_LETTERS)
    yield from map(str.strip, islice(marks, _MAX_TRIES))
    yield "tokens"


def _words(tokenizer: Tokenizer, ids: Ids) -> Iterator[str]:
    """Those that seem whole come first: they are long, and no other token has them as a part."""
    spelled = "\0".join(tokenizer.vocabulary)
    words = {
        tokenizer.tokens[id_] or "": tokenizer.bytes_of(id_).decode(errors="replace").strip()
        for id_ in ids[:_MAX_LOOKS].tolist()
        if id_ not in tokenizer.specials
    }
    words = {t: w for t, w in words.items() if 1 < len(w) < _MAX_LETTERS and w.isidentifier()}
    yield from (word for token, word in words.items() if len(word) > 5 and spelled.count(token) < 2)
    yield from words.values()
