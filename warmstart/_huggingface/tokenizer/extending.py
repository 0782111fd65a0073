"""Learn more tokens from a corpus, by merging the pairs of tokens that it has most often."""

import unicodedata
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice, pairwise

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.errors import CorpusError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._huggingface.corpus.counting import Scan, count_words
from warmstart._huggingface.corpus.merging import BYTES_PER_SYMBOL, BYTES_PER_TOKEN, Merger
from warmstart._huggingface.tokenizer import library
from warmstart._huggingface.tokenizer.adding import refuse_gaps, with_added
from warmstart._huggingface.tokenizer.model import Tokenizer

_PREFERENCE = 1e-6
"""Unigram: a new token scores just above its halves, so it wins only where they would have."""


@dataclass(frozen=True)
class Extension:
    tokenizer: Tokenizer
    tokens_saved: float
    rates: Mapping[str, tuple[float, float]]
    """As in `Change`."""


def extend_tokenizer(
    old: Tokenizer, scan: Scan, num_tokens: int, later: Iterable[str]
) -> Extension:
    """`later` are tokens yet to be added. Their text teaches nothing: they will take it."""
    if old.kind == "WordLevel":
        raise UnsupportedError(
            f"The tokenizer of {old.label} has whole words and no pieces, so it has no merges to "
            "learn. List the new words in `add` (--add-tokens)."
        )
    refuse_gaps(old)
    cutter = with_added(old, [t for t in dict.fromkeys(later) if t not in old.added], special=False)
    words, num_added = count_words(scan, cutter, num_tokens)
    names, symbols, counts, joins = _symbols(old, words, scan)
    del words
    scan.require(BYTES_PER_SYMBOL * len(symbols) + BYTES_PER_TOKEN * min(num_tokens, len(symbols)))
    joins &= _may_join(old, names, symbols)
    merger = Merger(symbols, counts, joins, len(names))
    before, firsts = merger.occurrences(), list(range(len(names)))
    learned: dict[str, tuple[str, ...]] = {}
    for token, halves in islice(_learn(old, merger, names, firsts), num_tokens):
        learned[token] = halves
        scan.files.context.monitor.advance("learn", 0, 0)
    if not learned:
        raise CorpusError(
            f"The corpus {scan.files.label} teaches no token: each of its words is one already. "
            "Give more text."
        )
    if len(learned) < num_tokens:
        notice(
            f"The corpus gives only {len(learned):,} of the {num_tokens:,} new tokens: with them, "
            "each of its words is one token."
        )
    after = merger.occurrences()
    total = after.sum() + num_added
    rates = {
        name: ((after[at] + 1) / (before[firsts[at]] + 1), (after[at] + 1) / total)
        for at, name in enumerate(names)
        if learned.get(name)
    }
    was = sum(count * _cost(old, name) for name, count in zip(names, before, strict=False))
    now = sum(n * (1 if t in learned else _cost(old, t)) for t, n in zip(names, after, strict=True))
    return Extension(
        _with_tokens(old, learned), round(float((was - now) / (was + num_added)), 6), rates
    )


def _symbols(
    old: Tokenizer, words: Mapping[str, int], scan: Scan
) -> tuple[list[str], Ids, Ids, NDArray[np.bool_]]:
    """The tokens that occur; and the words end to end as symbols, counts and inner joints."""
    scan.require(library.library_memory(old) + 8 * sum(map(len, words)))
    model = library.model_of(old, old.vocabulary, words)
    numbers: dict[str, int] = {}
    symbols, lengths = array("i"), array("i")
    for word in words:
        pieces = model.tokenize(word)
        symbols.extend([numbers.setdefault(piece.value, len(numbers)) for piece in pieces])
        lengths.append(len(pieces))
    joins = np.ones(len(symbols), np.bool_)
    joins[np.cumsum(lengths, dtype=np.int64) - 1] = False
    counts = np.repeat(np.fromiter(words.values(), np.int64, len(words)), lengths)
    return list(numbers), np.asarray(symbols), counts, joins


def _cost(old: Tokenizer, token: str) -> int:
    """How many tokens it takes now: a letter that the vocabulary lacks may fall back to bytes."""
    is_spelled = old.spelling.byte_fallback and token not in old.vocabulary
    return len(token.encode()) if is_spelled else 1


def _is_barred(old: Tokenizer, token: str) -> bool:
    """Whether it is missing for a reason: it has another use, or its byte's token serves."""
    if token in old.vocabulary:
        return old.vocabulary[token] in old.specials
    return token in old.added or (old.spelling.byte_fallback and _cost(old, token) == 1)


def _may_join(old: Tokenizer, names: Sequence[str], symbols: Ids) -> NDArray[np.bool_]:
    """Where the tokenizer's training would merge.

    SentencePiece keeps letters, digits and signs apart by options that tokenizer.json does not
    record. The vocabulary shows them.
    """
    is_free = np.array([not _is_barred(old, name) for name in names], np.bool_)[symbols]
    may_join = is_free[:-1] & is_free[1:]
    if not old.spelling.byte_level:
        spelled = (t for t in old.vocabulary if not (t in old.added or old.spelling.is_fallback(t)))
        seen = Counter(pair for token in spelled for pair in set(pairwise(_classes(old, token))))
        allowed = np.eye(128, dtype=np.bool_)
        allowed[ord("0"), ord("0")], allowed[ord("Z"), ord("L")] = False, True
        for pair, count in seen.items():
            allowed[pair] |= 10_000 * count > len(old)
        classes = [_classes(old, name) or b"P" for name in names]
        firsts, lasts = (np.array([c[at] for c in classes], np.uint8)[symbols] for at in (0, -1))
        may_join &= allowed[lasts[:-1], firsts[1:]]
    return np.append(may_join, False)[: len(symbols)]


def _classes(old: Tokenizer, token: str) -> bytes:
    text = old.spelling.unmarked(token).replace(old.spelling.space, " ")
    return bytes(map(_class_of, text))


@cache
def _class_of(letter: str) -> int:
    group = "0" if "0" <= letter <= "9" else unicodedata.category(letter)[0]
    return ord({"M": "L", "S": "P"}.get(group, group))


def _learn(
    old: Tokenizer, merger: Merger, names: list[str], firsts: list[int]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """(token, its halves), best first. A new letter has no halves."""
    letters = sorted(
        (count * max(1, _cost(old, name) - 1), name)
        for name, count in zip(names, merger.occurrences().tolist(), strict=True)
        if name not in old.vocabulary and not _is_barred(old, name)
    )
    made = set(names)

    def is_new(left: int, right: int) -> bool:
        token = old.merged(names[left], names[right])
        return (
            token not in made and old.id_of(token) is None and not old.spelling.is_fallback(token)
        )

    while best := merger.best(is_new):
        left, right, count = best
        # A letter is at least as frequent as its pairs, so it comes before them.
        while letters and letters[-1][0] >= count:
            yield letters.pop()[1], ()
        merger.merge(left, right)
        names.append(old.merged(names[left], names[right]))
        made.add(names[-1])
        firsts.append(firsts[left])
        yield names[-1], (names[left], names[right])
    yield from ((letter, ()) for _, letter in reversed(letters))


def _with_tokens(old: Tokenizer, learned: Mapping[str, tuple[str, ...]]) -> Tokenizer:
    """Added tokens enter the model too: else the library would number them after the new ones."""
    tokens = [*old.tokens, *learned]
    vocabulary = {token: id_ for id_, token in enumerate(tokens) if token is not None}
    model = dict(old.document["model"])
    if old.kind == "Unigram":
        worst, scores = library.worst_score(old), dict(model["vocab"])
        for token, halves in learned.items():
            scores[token] = sum(map(scores.__getitem__, halves)) + _PREFERENCE if halves else worst
        more = tokens[len(model["vocab"]) :]
        model["vocab"] = [*model["vocab"], *([token, scores.get(token, worst)] for token in more)]
    else:
        model["vocab"] = vocabulary
    if old.kind == "BPE":
        # Only the form of pairs can hold a space.
        model["merges"] = [*old.merges(), *filter(None, learned.values())]
    document = old.document | {"model": model}
    return replace(old, document=document, vocabulary=vocabulary, tokens=tokens)
