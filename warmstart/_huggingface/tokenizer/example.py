"""One sentence as the old and the new tokenizer split it, for the report."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import ModelError
from warmstart._core.row_map import MISSING
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.framing import Frame
from warmstart._huggingface.tokenizer.library import explained, load
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.spelling import fallback_token

_MAX_LOOKS = 2000


def example_sentence(old: Tokenizer, change: Change) -> str:
    """It has a word that is new or gone, if there is one, so that it shows the change."""
    added = np.flatnonzero(change.old_ids == MISSING)
    dropped = np.setdiff1d(np.arange(len(old)), change.old_ids)
    words = chain(_words(change.tokenizer, added), _words(old, dropped), ["tokens"])
    return f"We read about {next(words)} in 2024."


def split(tokenizer: Tokenizer, text: str) -> list[str] | None:
    """As `tokenize` with the special tokens, or None if the library cannot use the tokenizer."""
    added = [e for e in tokenizer.document["added_tokens"] if e["content"].strip() in text]
    small = replace(tokenizer, document=tokenizer.document | {"added_tokens": added})
    try:
        with explained(tokenizer):
            # The whole vocabulary would take hundreds of megabytes, and few tokens can occur.
            steps = load(small, {"type": "WordLevel", "vocab": {}, "unk_token": ""})
            words = [steps.normalizer.normalize_str(text) if steps.normalizer else text]
            if steps.pre_tokenizer:
                words += [word for word, _ in steps.pre_tokenizer.pre_tokenize_str(words[0])]
            model = tokenizer.document["model"] | _small_model(tokenizer, words)
            tokens = load(small, model).encode(text).tokens
    except ModelError:
        return None
    return Frame.of(tokenizer).around(tokens, tokenizer)


def _words(tokenizer: Tokenizer, ids: Ids) -> Iterator[str]:
    """Those that seem whole come first: they are long, and no other token has them as a part."""
    spelled = "\0".join(tokenizer.vocabulary)
    words = {
        tokenizer.tokens[id_] or "": tokenizer.bytes_of(id_).decode(errors="replace").strip()
        for id_ in ids[:_MAX_LOOKS].tolist()
        if id_ not in tokenizer.specials
    }
    words = {t: word for t, word in words.items() if 1 < len(word) < 30 and word.isidentifier()}
    yield from (word for token, word in words.items() if len(word) > 5 and spelled.count(token) < 2)
    yield from words.values()


def _small_model(tokenizer: Tokenizer, words: list[str]) -> dict[str, object]:
    model, spelling = tokenizer.document["model"], tokenizer.spelling
    parts = {w[i:j] for w in words for j in range(len(w) + 1) for i in range(j)}
    parts |= {f"{spelling.space}{part}" for part in parts}
    parts |= {f"{spelling.continuation or ''}{part}" for part in parts}
    parts |= {f"{part}{spelling.word_end}" for part in parts}
    parts |= {fallback_token(byte) for byte in "".join(words).encode()}
    unknown = str(model.get("unk_token") or tokenizer.tokens[tokenizer.unknown_id or 0])
    tokens = [t for t in dict.fromkeys([unknown, *sorted(parts)]) if t in tokenizer.vocabulary]
    if tokenizer.kind == "Unigram":
        scored = [model["vocab"][tokenizer.vocabulary[token]] for token in tokens]
        return {"vocab": scored, "unk_id": None if model.get("unk_id") is None else 0}
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    if tokenizer.kind != "BPE":
        return {"vocab": vocab}
    merges = [
        pair
        for pair in tokenizer.merges()
        if pair[0] in vocab and pair[1] in vocab and tokenizer.merged(*pair) in vocab
    ]
    return {"vocab": vocab, "merges": merges, "dropout": None}
