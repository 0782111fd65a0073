"""Give a tokenizer's tokens other ids, without a change in how it splits text."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.files import SPECIAL_LISTS, id_places
from warmstart._huggingface.tokenizer.model import Tokenizer, content_of


def reordered(change: Change, order: Sequence[int]) -> Change:
    """`order` lists every present id once, in the order that they are to have."""
    new_id = {id_: place for place, id_ in enumerate(order)}
    return replace(
        change,
        tokenizer=_reordered(change.tokenizer, order, new_id),
        old_ids=change.old_ids[list(order)],
        by_role=frozenset(map(new_id.__getitem__, change.by_role)),
        by_name=frozenset(map(new_id.__getitem__, change.by_name)),
    )


def _reordered(old: Tokenizer, order: Sequence[int], new_id: dict[int, int]) -> Tokenizer:
    tokens = [old.tokens[id_] for id_ in order]
    # The library numbers added tokens from the vocabulary's end, so earlier ones must join it.
    size = 1 + max(new_id[id_] for id_ in old.vocabulary.values())
    vocabulary = {token: id_ for id_, token in enumerate(tokens[:size]) if token is not None}
    model = old.document["model"] | {"vocab": vocabulary}
    if old.kind == "Unigram":
        scores = dict(old.document["model"]["vocab"])
        model["vocab"] = [[token, scores.get(token, 0.0)] for token in tokens[:size]]
    document: Document = copy.deepcopy(old.document | {"model": None}) | {"model": model}
    for holder, key in id_places(document):
        holder[key] = new_id[holder[key]]
    for entry in document["added_tokens"]:
        entry["id"] = new_id[entry["id"]]
    document["added_tokens"].sort(key=lambda entry: entry["id"])
    config = dict(old.config)
    for key, value in old.config.items():
        if key.endswith("_token_id") and type(value) is int:
            config[key] = new_id.get(value, value)
        elif key in SPECIAL_LISTS and isinstance(value, list):
            # Whisper's tokenizer takes the last one listed for the last before the timestamps.
            config[key] = sorted(value, key=lambda t: new_id[old.id_of(content_of(t)) or 0])
    return replace(old, document=document, config=config, vocabulary=vocabulary, tokens=tokens)
