"""What a pickle describes, as a graph.

None, booleans, numbers, text, bytes, lists and tuples stand for themselves. Any other value is a
`Global` or a `Node`: the instructions for making it, which are never carried out. `Scalar` and
`Blob` are smaller forms of two things that a checkpoint may have a lot of.
"""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal

Kind = Literal["dict", "set", "frozenset", "call", "new", "new_with_keywords", "persistent"]


@dataclass(frozen=True, slots=True)
class Global:
    """The name of a class, a function or a constant."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False, slots=True)
class Node:
    kind: Kind
    operands: tuple[Any, ...] = ()
    """A callable or class and its arguments, a persistent id, or a frozen set's members."""
    items: Sequence[Any] = ()
    """What is appended or added to it."""
    keyed: Sequence[Any] = ()
    """Keys and values in turn. None is hashed, since a crafted key can take for ever to hash."""
    states: Sequence[Any] = ()
    """What `__setstate__` is given: as a rule, a dict of attributes."""

    @property
    def pairs(self) -> Iterator[tuple[Any, Any]]:
        parts = iter(self.keyed)
        return zip(parts, parts, strict=True)

    def set_pairs(self, pairs: Iterable[tuple[object, object]]) -> None:
        self.keyed = list(chain.from_iterable(pairs))


@dataclass(eq=False, repr=False, slots=True)
class Scalar:
    """A numpy scalar: `maker(dtype, data)`. Protocol 2 has no bytes, and spells them as text."""

    maker: Global
    dtype: Node
    data: str | bytes


@dataclass(eq=False, repr=False, slots=True)
class Blob:
    """Long text or bytes, such as a numpy array's values, left as the pickle has them."""

    instruction: memoryview
    content: memoryview

    @property
    def is_text(self) -> bool:
        return self.instruction[0] in pickle.BINUNICODE + pickle.BINUNICODE8


@dataclass(frozen=True, eq=False)
class Lazy:
    """For writing only: a list, a tuple or a dict's `keyed`, whose parts are made in blocks."""

    blocks: Callable[[], Iterator[Sequence[Any]]]
    is_tuple: bool = False


CONTAINERS = frozenset({list, tuple, Node})
ENCODE = Global("_codecs", "encode")
"""With the encoding `latin1`, it is how protocol 2 makes bytes."""


def call(module: str, name: str, *arguments: object) -> Node:
    return Node("call", (Global(module, name), arguments))


def mapping(pairs: Iterable[tuple[object, object]]) -> Node:
    return Node("dict", keyed=list(chain.from_iterable(pairs)))


def instance(module: str, name: str, state: object) -> Node:
    return Node("new", (Global(module, name), ()), states=[state])


def maker_of(value: object) -> str:
    """The dotted name of the callable or class that makes `value`, or the empty string."""
    if isinstance(value, Node) and value.kind in ("call", "new", "new_with_keywords"):
        maker = value.operands[0]
        return str(maker) if isinstance(maker, Global) else ""
    return ""


def entries_of(value: object) -> dict[str, Any]:
    """The entries of a dict that have text for a key. Any other value has none."""
    pairs = value.pairs if isinstance(value, Node) else ()
    return {key: item for key, item in pairs if isinstance(key, str)}


def attributes_of(value: object) -> dict[str, Any]:
    return entries_of(value.states[-1]) if isinstance(value, Node) and value.states else {}


def containers_in(value: list[Any] | tuple[Any, ...] | Node) -> list[Any]:
    parts: Iterable[Any] = (
        chain(value.operands, value.items, value.keyed, value.states)
        if isinstance(value, Node)
        else value
    )
    return [part for part in parts if type(part) in CONTAINERS]
