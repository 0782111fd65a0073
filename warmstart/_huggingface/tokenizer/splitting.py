"""Split a few short texts. The library would take hundreds of megabytes for a whole vocabulary."""

from collections.abc import Sequence
from dataclasses import replace

from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.library import explained, load
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.spelling import fallback_token


def split(tokenizer: Tokenizer, texts: Sequence[str]) -> list[list[str]]:
    """The tokens of each text, without the frame."""
    whole = "\n".join(texts)
    added = [e for e in tokenizer.document["added_tokens"] if e["content"].strip() in whole]
    small = replace(tokenizer, document=tokenizer.document | {"added_tokens": added})
    with explained(tokenizer):
        steps = load(small, {"type": "WordLevel", "vocab": {}, "unk_token": ""})
        words = [steps.normalizer.normalize_str(t) if steps.normalizer else t for t in texts]
        if steps.pre_tokenizer:
            words += [w for text in words for w, _ in steps.pre_tokenizer.pre_tokenize_str(text)]
        model = _small_model(tokenizer, "\0".join(dict.fromkeys(words)))
        loaded = load(small, tokenizer.document["model"] | model)
        return [loaded.encode(text).tokens for text in texts]


def _small_model(tokenizer: Tokenizer, text: str) -> Document:
    """With only the tokens that can occur."""
    model, spelling = tokenizer.document["model"], tokenizer.spelling
    unknown = str(model.get("unk_token") or tokenizer.tokens[tokenizer.unknown_id or 0])
    marks = (spelling.continuation or "") + spelling.word_end + spelling.space
    parts = [token for token in tokenizer.vocabulary if token.strip(marks) in text]
    parts += map(fallback_token, range(256))
    tokens = [t for t in dict.fromkeys([unknown, *parts]) if t in tokenizer.vocabulary]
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
