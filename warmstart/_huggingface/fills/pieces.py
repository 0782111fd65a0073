"""Say a new token in old tokens: its pieces."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._huggingface.tokenizer import library
from warmstart._huggingface.tokenizer.model import MAX_TOKEN_BYTES, Tokenizer
from warmstart._huggingface.tokenizer.spelling import fallback_token
from warmstart._job.inline_tokens import token_bytes, token_text

# The library takes only whole letters. These private ones stand for stray bytes, and for the start
# of a word that a token only continues.
_STAND_INS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(128, 256)}
_STRAY_BYTES = {letter: byte for byte, letter in _STAND_INS.items()}
_EARLIER = "\U0010ff00"


@dataclass(frozen=True)
class Pieces:
    """The old ids that spell each of some tokens. A token may have none."""

    ids: Ids
    bounds: Ids
    """Token `i` has `ids[bounds[i] : bounds[i + 1]]`."""

    @classmethod
    def of(cls, lists: Iterable[Iterable[int]]) -> "Pieces":
        ids, bounds = array("q"), array("q", [0])
        for pieces in lists:
            ids.extend(pieces)
            bounds.append(len(ids))
        return cls(np.array(ids, np.int64), np.array(bounds, np.int64))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def part(self, start: int, stop: int) -> "Pieces":
        bounds = self.bounds[start : stop + 1]
        return Pieces(self.ids[bounds[0] : bounds[-1]], bounds - bounds[0])

    @property
    def counts(self) -> Ids:
        return np.diff(self.bounds)

    @property
    def owners(self) -> Ids:
        """For each entry of `ids`, the token that it is a piece of."""
        return np.repeat(np.arange(len(self)), self.counts)


def cut(tokenizer: Tokenizer, texts: Sequence[bytes]) -> Iterator[list[int]]:
    """The pieces that the model alone makes of each text: no pre-tokenizer, and no added space.

    Letters that the vocabulary cannot spell are passed over.
    """
    words = [_words(tokenizer, text) for text in texts]
    distinct = {word for each in words for word in each}
    # A whole vocabulary can take the library hundreds of MiB, so it gets the tokens that occur.
    tokens = {token for word in distinct for token in _tokens_in(tokenizer, word)}
    model = library.model_of(tokenizer, sorted(tokens), distinct) if distinct else None
    for each in words:
        pieces = (piece.value for word in each if model for piece in model.tokenize(word))
        yield [id_ for piece in pieces if piece != _EARLIER for id_ in _look_up(tokenizer, piece)]


def _words(tokenizer: Tokenizer, data: bytes) -> tuple[str, ...]:
    spelling = tokenizer.spelling
    if len(data) > MAX_TOKEN_BYTES:
        data = data[: MAX_TOKEN_BYTES // 2] + data[-MAX_TOKEN_BYTES // 2 :]
    # An uncased vocabulary has no pieces for capitals.
    data = token_bytes(tokenizer.fold_case(token_text(data)))
    parts = data.split(b" ") if spelling.continuation or spelling.word_end else [data]
    words = [spelling.to_letters(part).translate(_STAND_INS) for part in parts]
    if spelling.continuation and words[0]:
        words[0] = _EARLIER + words[0]
    return tuple(filter(None, words))


def _tokens_in(tokenizer: Tokenizer, word: str) -> set[str]:
    mark, end = tokenizer.spelling.continuation or "", tokenizer.spelling.word_end
    size = len(word)
    parts = {word[start:stop] for start in range(size) for stop in range(start + 1, size + 1)}
    if mark or end:
        parts = {f"{a}{part}{b}" for part in parts for a in ("", mark) for b in ("", end)}
    return set(filter(tokenizer.vocabulary.__contains__, parts))


def _look_up(tokenizer: Tokenizer, piece: str) -> list[int]:
    ids = tokenizer.vocabulary
    if piece in ids and ids[piece] not in tokenizer.specials:
        return [ids[piece]]
    data = token_bytes(piece.translate(_STRAY_BYTES)) if tokenizer.spelling.byte_fallback else b""
    return [ids[byte] for byte in map(fallback_token, data) if byte in ids]
