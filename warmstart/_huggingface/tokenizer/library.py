"""A tokenizer as objects of the `tokenizers` library, which does all the splitting of text."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import product
from typing import Any

from warmstart._core.errors import ModelError
from warmstart._core.sizes import MIB
from warmstart._huggingface.folder import Document, document_bytes
from warmstart._huggingface.tokenizer.model import Tokenizer

IMPORT_BYTES = 12 * MIB


def library_memory(tokenizer: Tokenizer) -> int:
    """What the library takes to hold the whole model. Unigram's is a tree of letters."""
    if tokenizer.kind == "Unigram":
        return 1400 * len(tokenizer)
    return 300 * (len(tokenizer) + len(tokenizer.document["model"].get("merges") or ()))


@contextmanager
def explained(tokenizer: Tokenizer) -> Iterator[None]:
    """The library raises plain exceptions, and its panics are not even those."""
    try:
        yield
    except BaseException as error:
        if type(error) not in (Exception, ValueError) and type(error).__name__ != "PanicException":
            raise
        raise ModelError(
            f"The tokenizers library cannot use the tokenizer of {tokenizer.label}: {error}. "
            "Save the tokenizer again with `save_pretrained`."
        ) from None


def load(tokenizer: Tokenizer, model: Document | None = None) -> Any:
    """The whole pipeline, perhaps around another model. It neither pads, cuts off nor frames."""
    import tokenizers

    keys = ("added_tokens", "normalizer", "pre_tokenizer")
    document = {key: tokenizer.document.get(key) for key in keys}
    document["model"] = model or tokenizer.document["model"] | {"dropout": None}
    with explained(tokenizer):
        return tokenizers.Tokenizer.from_buffer(document_bytes(document, compact=True))


def model_of(tokenizer: Tokenizer, tokens: Iterable[str], words: Iterable[str]) -> Any:
    """The tokenizer's model alone, with the ordinary ones among `tokens`, to cut `words`.

    It gets every letter that it lacks, so a piece is never unknown and never falls back to bytes.
    """
    from tokenizers import models

    spelling, stated = tokenizer.spelling, tokenizer.document["model"]
    mark, vocabulary = spelling.continuation or "", tokenizer.vocabulary
    own = dict.fromkeys(t for t in tokens if t and vocabulary[t] not in tokenizer.specials)
    forms = product(
        {"", mark}, {letter for word in words for letter in word}, {"", spelling.word_end}
    )
    letters = sorted({"".join(form) for form in forms}.difference(own))
    with explained(tokenizer):
        if tokenizer.kind == "Unigram":
            scored = [(t, stated["vocab"][vocabulary[t]][1]) for t in own]
            worst = worst_score(tokenizer)
            return models.Unigram([*scored, *((letter, worst) for letter in letters)])
        ids = {token: id_ for id_, token in enumerate((*own, *letters))}
        if tokenizer.kind != "BPE":
            limit = {"max_input_chars_per_word": 1 << 20}
            return models.WordPiece(ids, continuing_subword_prefix=mark, **limit)
        merges = [
            (left, right)
            for left, right in tokenizer.merges()
            if left in ids and right in ids and tokenizer.merged(left, right) in ids
        ]
        return models.BPE(
            ids,
            merges,
            cache_capacity=0,
            continuing_subword_prefix=mark,
            end_of_word_suffix=spelling.word_end,
            ignore_merges=bool(stated.get("ignore_merges")),
        )


def worst_score(tokenizer: Tokenizer) -> float:
    return float(min(score for _, score in tokenizer.document["model"]["vocab"]))
