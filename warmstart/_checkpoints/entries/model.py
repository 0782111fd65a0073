"""A checkpoint's entries: its named values that are not plain tensors, such as a token map."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TypeVar

from warmstart._checkpoints.entries.token_maps import Replacement, TokenMap
from warmstart._core.boxes import Shape
from warmstart._core.memory import require_memory
from warmstart._core.sizes import MIB

MAX_ENTRIES = 10_000
"""Of one checkpoint, outermost first. Behind these, only `unusual` values are entries."""
MAX_MEMBERS = 1000
"""A dict or list with more members is data, and only `unusual` ones are entries of their own."""
MAX_FIELDS = 32
"""Of a record: a member that is itself a small dict, tuple or object."""
MAX_ALIKE = 32
ALPHABET = "alphabet"
_JSON_GROWTH = 24

Place = TypeVar("Place")
Item = tuple[object, ...]
"""A member alone, or a key and its value. Text, bytes and numbers stand for themselves,
and a record is a dict, a list or a tuple of those."""


@dataclass(frozen=True)
class Content:
    """One dict, list, set, array or lookup table."""

    kind: str
    length: int
    pick: Callable[[Sequence[int]], Sequence[Item]]
    """The items at ascending positions. Fewer, or none, if they cannot be read."""
    shape: Shape = ()
    """Of an array."""


@dataclass(frozen=True)
class Entry:
    contents: Callable[[], Iterable[Content]] = tuple
    """Reads it. A pickled object may hold several, and a dict's members are entries too."""
    memory: Callable[[], int] = int
    """What `contents` takes, if that is much."""
    number: Callable[[], int | None] = lambda: None
    """Reads its value, if that is an integer, such as a size."""
    tensors: tuple[str, ...] = ()
    """If it is stored as tensors, as a lookup table is, their names. A job uses those."""
    token_map: Callable[[], TokenMap] | None = None
    """Opens it for `stored_in`, or raises `NotRewritable`."""
    resized: Callable[[int], Replacement] | None = None
    """Gives it another number, for `size_in`."""
    place: Hashable = None
    """The same for the names of one object, if it may have several."""
    within: str | None = None
    """The entry that holds it, if its own name does not start with that one's."""
    is_removable: bool = True
    is_kept_true: bool = False
    """Whether it is a size that its format changes with the weights, as a module's own are."""

    @classmethod
    def of(cls, content: Content, *tensors: str) -> "Entry":
        return cls(lambda: [content], tensors=tensors)

    @property
    def can_be_left_out(self) -> bool:
        return self.is_removable and not self.tensors


def key_pattern(key: object) -> object:
    """The same for keys that are numbered, as those of a log are."""
    return key if isinstance(key, str) and not key[-1:].isdigit() else None


def unusual(kinds: Callable[[], Iterable[tuple[Place, Hashable]]]) -> list[Place]:
    """Those whose kind few others have, as a token map among many records."""
    counts = Counter(kind for _, kind in kinds())
    rare = {kind for kind, count in counts.items() if count <= MAX_ALIKE}
    return [*islice((at for at, kind in kinds() if kind in rare), MAX_MEMBERS)] if rare else []


def json_entry(value: object) -> Entry:
    """A parsed JSON value."""
    return (isinstance(value, str) and text_entry(value)) or Entry(lambda: _json_contents(value))


def text_entry(stored: str | memoryview) -> Entry | None:
    """If the text may be JSON, or the alphabet of a character model."""

    def text(size: int | None = None) -> str:
        return stored[:size] if isinstance(stored, str) else str(stored[:size], "utf-8", "replace")

    def contents() -> Iterator[Content]:
        if memory > MIB:
            require_memory(memory, "to look into a stored text")
        if is_alphabet:
            yield listed(ALPHABET, text())
        with suppress(ValueError, RecursionError):
            yield from _json_contents(json.loads(text()))

    head, memory = text(256), _JSON_GROWTH * len(stored)
    is_alphabet = len(set(head)) > max(2, 0.9 * len(head))
    is_json = head.lstrip().startswith(("{", "["))
    return Entry(contents, lambda: memory) if is_alphabet or is_json else None


def _json_contents(root: object) -> Iterator[Content]:
    pending = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            yield listed("list", value)
        elif isinstance(value, dict):
            yield mapped(value)
        if isinstance(value, dict | list):
            members = value.values() if isinstance(value, dict) else value
            pending += members if len(value) <= MAX_MEMBERS else unusual(partial(_kinds, members))


def _kinds(members: Iterable[object]) -> Iterator[tuple[object, tuple[type, type]]]:
    for member in members:
        if isinstance(member, dict | list):
            first = next(iter(member.values() if isinstance(member, dict) else member), None)
            yield member, (type(member), type(first))


def listed(
    kind: str,
    members: Sequence[object],
    shape: Shape = (),
    plain: Callable[[object], object] = lambda value: value,
) -> Content:
    """A member that is a pair counts as a key and its value."""

    def item(member: object) -> Item:
        is_pair = isinstance(member, list | tuple) and len(member) == 2
        return tuple(map(plain, member if isinstance(member, Iterable) and is_pair else [member]))

    return Content(kind, len(members), lambda at: [item(members[i]) for i in at], shape)


def mapped(
    pairs: Mapping[str, object], plain: Callable[[object], object] = lambda value: value
) -> Content:
    def pick(positions: Sequence[int]) -> list[Item]:
        wanted = set(positions)
        return [tuple(map(plain, pair)) for at, pair in enumerate(pairs.items()) if at in wanted]

    return Content("dict", len(pairs), pick)


def spread(length: int, count: int) -> list[int]:
    """Up to `count` positions, evenly apart, the first and the last among them."""
    count = min(count, length)
    return [step * (length - 1) // max(1, count - 1) for step in range(count)]
