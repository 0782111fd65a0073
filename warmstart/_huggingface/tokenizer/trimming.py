"""Build a smaller tokenizer that splits text made of the kept tokens as before."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from warmstart._core.errors import OverlapError, VocabularyError
from warmstart._core.findings import doubt, notice
from warmstart._core.phrases import first_few
from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.alignment import index_by_bytes
from warmstart._huggingface.tokenizer.files import id_places
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.template import template_ids
from warmstart._job.inline_tokens import token_bytes

_UNKNOWN_PENALTY = 10.0
"""Unigram scores an unknown character this far below its worst token."""


def essential_ids(old: Tokenizer, needed: Iterable[int]) -> set[int]:
    """`needed`, the special and byte tokens, and those that the tokenizer's files name."""
    ids = {*needed, *old.specials, *_byte_tokens(old), *template_ids(old), old.unknown_id}
    ids.update(holder[key] for holder, key in id_places(old.document))
    return {id_ for id_ in ids if id_ is not None and old.tokens[id_ : id_ + 1] not in ([], [None])}


def completed(old: Tokenizer, ids: Iterable[int]) -> set[int]:
    """`ids`, and what else it takes for text made of them to be split as before."""
    kept = set(with_ancestors(ids, merge_parents(old)))
    if old.kind == "Unigram":
        _keep_unknown_costly(old.document["model"]["vocab"], kept)
    return kept


def trimmed(old: Tokenizer, old_ids: Sequence[int]) -> Tokenizer:
    new_id = {old_id: id_ for id_, old_id in enumerate(old_ids)}
    vocabulary = {t: new_id[i] for t, i in old.vocabulary.items() if i in new_id}
    document: Document = copy.deepcopy(old.document | {"model": None})
    document["model"] = _trimmed_model(old, old_ids, vocabulary)
    document["added_tokens"] = [
        entry | {"id": new_id[entry["id"]]}
        for entry in document["added_tokens"]
        if entry["id"] in new_id
    ]
    for holder, key in id_places(document):
        holder[key] = new_id.get(holder[key], 0)
    tokens = [old.tokens[old_id] for old_id in old_ids]
    stated = {k: v for k, v in old.config.items() if k.endswith("_token_id") and type(v) is int}
    config = old.config | {key: new_id.get(id_) for key, id_ in stated.items() if id_ >= 0}
    return replace(old, document=document, config=config, vocabulary=vocabulary, tokens=tokens)


def listed_ids(old: Tokenizer, listed: Sequence[str]) -> list[int]:
    """Tokens are looked up as the tokenizer spells them, and then as plain text."""
    found = {token: old.id_of(token) for token in listed}
    also = []
    if None in found.values():
        by_bytes = index_by_bytes(old)
        as_text = {token: by_bytes.get(token_bytes(token)) for token in found}
        if any(found[token] is None and id_ is not None for token, id_ in as_text.items()):
            # The list has plain text, so its `é` may be the letter as well as the byte.
            also = [id_ for token, id_ in as_text.items() if not token.isascii()]
        found = {token: as_text[token] if id_ is None else id_ for token, id_ in found.items()}
    if unknown := [token for token, id_ in found.items() if id_ is None]:
        problem = (
            f"{len(unknown):,} of the {len(found):,} tokens to retain are not in the tokenizer of "
            f"{old.label}: {first_few(unknown)}."
        )
        if 2 * len(unknown) > len(found):
            raise OverlapError(f"{problem} List tokens as its `tokenize` gives them, one a line.")
        notice(problem)
    if all(token.isdecimal() for token in found) and any(int(t[:9]) < len(old) for t in found):
        doubt(
            VocabularyError(
                "The tokens to retain are all numbers. If they are ids, list their tokens "
                "instead. If they are text, list a special token too, which is kept anyway."
            )
        )
    return [id_ for id_ in (*found.values(), *also) if id_ is not None]


def _byte_tokens(old: Tokenizer) -> Iterable[int]:
    spelling = old.spelling
    longest = max(len("<0x00>"), 1 + len(spelling.continuation or "") + len(spelling.word_end))
    is_marked = bool(spelling.continuation or spelling.word_end)
    for token, id_ in old.vocabulary.items():
        if len(token) <= longest:
            data = spelling.to_bytes(token)
            if len(data) == 1 or (is_marked and len(data) == 2 and len(data.strip(b" ")) <= 1):
                yield id_


def merge_parents(old: Tokenizer) -> dict[int, tuple[int, ...]]:
    """A token can have several merges, and any of them may be the one that a text takes."""
    parents: dict[int, tuple[int, ...]] = {}
    ids = old.vocabulary
    for left, right in old.merges() if old.kind == "BPE" else ():
        result = ids[old.merged(left, right)]
        parents[result] = (*parents.get(result, ()), ids[left], ids[right])
    return parents


def with_ancestors(ids: Iterable[int], parents: Mapping[int, Sequence[int]]) -> Iterator[int]:
    """Each once, and after all of its parents, so that the list may be cut off anywhere."""
    opened, done = set(), set()
    for pending in ([id_] for id_ in ids):
        while pending:
            if pending[-1] not in opened:
                opened.add(pending[-1])
                pending += parents.get(pending[-1], ())
            elif (id_ := pending.pop()) not in done:
                done.add(id_)
                yield id_


def _keep_unknown_costly(vocab: list[list[float]], kept: set[int]) -> None:
    """Keep the worst token, if without it a dropped character would score better as unknown."""
    worst = min(range(len(vocab)), key=lambda id_: vocab[id_][1])
    worst_kept = min((vocab[id_][1] for id_ in kept if id_ < len(vocab)), default=0.0)
    if vocab[worst][1] < worst_kept - _UNKNOWN_PENALTY:
        kept.add(worst)


def _trimmed_model(old: Tokenizer, old_ids: Sequence[int], vocabulary: dict[str, int]) -> Document:
    model: Document = old.document["model"]
    if old.kind == "Unigram":
        return model | {"vocab": [model["vocab"][i] for i in old_ids if i < len(model["vocab"])]}
    if old.kind != "BPE":
        return model | {"vocab": vocabulary}
    merges = [
        merge
        for merge, (left, right) in zip(model["merges"], old.merges(), strict=True)
        if old.merged(left, right) in vocabulary
    ]
    return model | {"vocab": vocabulary, "merges": merges}
