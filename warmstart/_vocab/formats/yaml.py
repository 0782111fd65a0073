"""YAML, in the shapes that JSON may have. Tokens stay as typed: `no`, `010` and `null` are text."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.formats.json import Object, read_document, write_items
from warmstart._vocab.formats.model import Listing, Saving

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_UNPRINTABLE = re.compile(r"[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_MEMORY_PER_BYTE = 7
_MEMORY_PER_MARK = {b"\n": 90, b",": 90, b":": 150, b"- ": 100, b"[": 100, b"{": 150}
_MAX_DEPTH = 100
_SET_FORMAT = "Correct it; if it has a token on each line, set `format: text`."


def parsing_memory(text: bytes) -> int:
    objects = sum(size * text.count(mark) for mark, size in _MEMORY_PER_MARK.items())
    return _MEMORY_PER_BYTE * len(text) + objects


def read(listing: Listing) -> Iterator[Batch]:
    data = listing.whole(listing.text_pieces(), parsing_memory)
    try:
        documents = _parse(listing, data.decode())
    except UnicodeDecodeError as error:
        raise listing.error(f"is not UTF-8 at byte {error.start:,}. Set `encoding`.") from None
    except yaml.YAMLError as error:
        raise listing.error(
            f"is not valid YAML ({' '.join(str(error).split())}). {_SET_FORMAT}"
        ) from None
    if len(documents) > 1:
        raise listing.error("has several YAML documents. Save the one with the tokens alone.")
    if documents and not isinstance(documents[0], list):
        raise listing.error(f"is YAML of neither a list nor a mapping. {_SET_FORMAT}")
    return read_document(listing, documents[0] if documents else [], data.startswith(b'{\n"'))


def _parse(listing: Listing, text: str) -> list[Any]:
    """From the parser's events, since a constructor would turn `no` into false."""
    open_lists: list[list[Any]] = [[]]
    starts: list[Any] = []
    anchors: dict[str | None, object] = {}
    for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
        value: object
        if isinstance(event, yaml.CollectionStartEvent):
            if len(starts) >= _MAX_DEPTH:
                raise listing.error(f"nests over {_MAX_DEPTH} levels deep. Save the tokens alone.")
            starts.append(event)
            open_lists.append([])
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            event, value = starts.pop(), (items := open_lists.pop())
            if isinstance(event, yaml.MappingStartEvent):
                keys = (str(key) if type(key) is int else key for key in items[::2])
                value = Object(zip(keys, items[1::2], strict=True))
        elif isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.AliasEvent):
            open_lists[-1].append(anchors.get(event.anchor))
            continue
        else:
            continue
        open_lists[-1].append(value)
        anchors[event.anchor] = value
    return [document for document in open_lists[0] if document is not None]


def _scalar(event: Any) -> object:
    """None where text that starts with #, & or ! has lost its start, or is empty."""
    if event.tag and not event.tag.endswith((":str", ":int")):
        return None
    if event.style:
        return event.value
    return int(event.value) if _INTEGER.fullmatch(event.value) else event.value or None


def write(saving: Saving) -> Iterator[bytes]:
    """JSON is YAML, but for a few characters, and for long keys."""
    for text in write_items(saving):
        if saving.states_ids or saving.has_gaps:
            text = re.sub(r'(?m)^(".{900,}"): ', r"? \1 : ", text)
        yield _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()
