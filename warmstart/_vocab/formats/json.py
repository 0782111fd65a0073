"""JSON: an object of token to id, a list of tokens, or a Hugging Face tokenizer.json."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from warmstart._core.row_map import MAX_ROWS
from warmstart._job.model import token_bytes
from warmstart._vocab.batches.batch import Batch, batches_of
from warmstart._vocab.formats.columns import INDEX, id_column_of
from warmstart._vocab.formats.model import Listing, Saving

# Parsing holds the bytes, the text at up to four bytes a character, and an object for each value.
_MEMORY_PER_BYTE = 7
_MEMORY_PER_MARK = {b",": 90, b":": 150, b"[": 100, b"{": 150}
_VALUES = "values"
_EITHER_WAY = (
    f"If the keys are the ids, set `id_column: {INDEX}`. If the values are the ids, set "
    f"`id_column: {_VALUES}`."
)
_SAVED_START = b'{\n"'
"""`save_vocab` writes a line for each token and indents none, as hardly another program does."""


class _Object(list[tuple[str, Any]]):
    """A JSON object as its pairs, since a dict would hide a repeated token."""

    def member(self, key: str) -> Any:
        return next((value for name, value in self if name == key), None)


def read(listing: Listing) -> Iterator[Batch]:
    listing.unit = "entry"
    if id_column_of(listing) not in (None, INDEX, _VALUES):
        raise listing.error(
            f"is JSON, whose ids are its keys or its values. {_EITHER_WAY} Or remove `id_column`."
        )
    document, is_saved = _parse(listing)
    listing.omits_free_rows = is_saved
    numbered: Iterable[tuple[bytes, int] | tuple[bytes, int, int]]
    if type(document) is list:
        numbered = ((_token(listing, _unscored(x), n), n) for n, x in enumerate(document, 1))
    else:
        numbered = (
            (token := _token(listing, name, n), n, listing.checked_id(token, row))
            for n, (name, row) in enumerate(_with_ids(listing, document, is_saved), 1)
        )
    return batches_of(numbered, listing.space.batch_bytes)


def parsing_memory(text: bytes) -> int:
    objects = sum(size * text.count(mark) for mark, size in _MEMORY_PER_MARK.items())
    return _MEMORY_PER_BYTE * len(text) + objects


def _parse(listing: Listing) -> tuple[Any, bool]:
    """The document, and whether it is laid out as `save_vocab` does it."""
    data = listing.whole(listing.text_pieces(), parsing_memory)
    if not data.strip():
        return [], False
    try:
        return json.loads(data.decode(), object_pairs_hook=_Object), data.startswith(_SAVED_START)
    except UnicodeDecodeError as error:
        raise listing.error(f"is not UTF-8 at byte {error.start:,}. Set `encoding`.") from None
    except (ValueError, RecursionError) as error:
        raise listing.error(
            f"is not valid JSON ({error}). Check that it is complete, or set `format`."
        ) from None


def _token(listing: Listing, name: object, number: int) -> bytes:
    try:
        if type(name) in (str, int):
            return token_bytes(str(name))
    except UnicodeEncodeError:
        pass
    raise listing.error(
        f"has {json.dumps(name):.60} as entry {number}. A token is a string of whole characters, "
        "or an integer; correct the file."
    )


def _unscored(item: object) -> object:
    """Unigram models list [piece, score]."""
    return item[0] if type(item) is list and len(item) == 2 and type(item[1]) is float else item


def _with_ids(listing: Listing, pairs: Any, is_saved: bool) -> Iterable[tuple[object, object]]:
    if isinstance(pairs, _Object) and isinstance(pairs.member("model"), _Object):
        return _of_tokenizer(listing, pairs)
    if not isinstance(pairs, _Object) or any(isinstance(value, list) for _, value in pairs):
        raise listing.error(
            "is JSON, but not an object of token to id, a list of tokens or a tokenizer.json. "
            "Save the vocabulary alone, in one of those shapes."
        )
    stated = id_column_of(listing)
    are_keys_ids = stated == INDEX
    if stated is None and pairs and all(_is_id(key) for key, _ in pairs):
        are_keys_ids = all(type(value) is str for _, value in pairs)
        are_numbers = all(type(_as_integer(value)) is int for _, value in pairs)
        if are_numbers and (are_keys_ids or _may_be_reversed(pairs, is_saved)):
            listing.doubt(
                f"has numbers as both keys and values, so either could be the ids. {_EITHER_WAY}"
            )
    if are_keys_ids:
        return ((token, _as_integer(key)) for key, token in pairs)
    return ((token, _as_integer(row)) for token, row in pairs)


def _may_be_reversed(pairs: _Object, is_saved: bool) -> bool:
    """Whether an object of numbers, read as token to id, could as well be id to token."""
    keys = np.array([min(int(key), MAX_ROWS) for key, _ in pairs])
    values = np.array([max(-1, min(int(value), MAX_ROWS)) for _, value in pairs])
    steps = np.diff(values)
    is_enumerated = (steps == 1).all() and not (np.diff(keys) > 0).all()
    if keys.max() > values.max() or is_enumerated or (is_saved and (steps > 0).all()):
        return False
    by_key, by_value = keys.argsort(), values.argsort()
    # Unless both readings are the same.
    return bool(
        (keys[by_key] != values[by_value]).any() or (values[by_key] != keys[by_value]).any()
    )


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) < 20


def _as_integer(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return int(value) if isinstance(value, str) and _is_id(value) else value


def _of_tokenizer(listing: Listing, document: _Object) -> Iterator[tuple[object, object]]:
    vocab, added = document.member("model").member("vocab"), document.member("added_tokens") or []
    if not (
        isinstance(vocab, list)
        and isinstance(added, list)
        and all(isinstance(item, _Object) and type(item.member("id")) is int for item in added)
    ):
        raise listing.error(
            "is a tokenizer.json without a sound `model.vocab` and `added_tokens`. "
            "Save the tokenizer again."
        )
    if type(vocab) is list:
        vocab = [(x[0] if type(x) is list and x else x, row) for row, x in enumerate(vocab)]
    # An added token may repeat one of the model's.
    extras = {(item.member("id"), str(item.member("content"))): item for item in added}
    taken, displaced = dict(list(extras)), []
    for token, row in vocab:
        if type(row) is not int or row not in taken or extras.pop((row, str(token)), None):
            yield token, row
        else:
            displaced.append((token, row))
    yield from ((item.member("content"), row) for (row, _), item in extras.items())
    for token, row in displaced[:1]:
        listing.doubt(
            f"gives the id {row} to {token!r:.60} in `model.vocab` and to {taken[row]!r:.60} in "
            "`added_tokens`. Give both the text that the row has, or load the tokenizer and save "
            "it again, which gives the added token an id of its own."
        )


def write(saving: Saving) -> Iterator[bytes]:
    as_object = saving.states_ids or saving.has_gaps
    separator = "{\n" if as_object else "[\n"
    for batch in saving.batches():
        items = [json.dumps(saving.text(token), ensure_ascii=False) for token in batch.tokens()]
        if as_object:
            rows = batch.rows.tolist()
            items = [f"{item}: {row}" for item, row in zip(items, rows, strict=True)]
        yield (separator + ",\n".join(items)).encode()
        separator = ",\n"
    yield b"\n}\n" if as_object else b"\n]\n"
