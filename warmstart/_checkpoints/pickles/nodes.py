"""What a pickle describes, as a graph.

None, booleans, numbers, text, bytes, lists and tuples stand for themselves. Any other value is a
`Global` or a `Node`: the instructions for making it, which are never carried out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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
    items: list[Any] = field(default_factory=list)
    """What is appended or added to it."""
    pairs: list[tuple[Any, Any]] = field(default_factory=list)
    """Keys and values. They are not hashed, since a crafted key can take for ever to hash."""
    states: list[Any] = field(default_factory=list)
    """What `__setstate__` is given: as a rule, a dict of attributes."""


def call(module: str, name: str, *arguments: object) -> Node:
    return Node("call", (Global(module, name), arguments))


def mapping(pairs: Iterable[tuple[object, object]]) -> Node:
    return Node("dict", pairs=list(pairs))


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
    pairs = value.pairs if isinstance(value, Node) else []
    return {key: item for key, item in pairs if isinstance(key, str)}


def attributes_of(value: object) -> dict[str, Any]:
    return entries_of(value.states[-1]) if isinstance(value, Node) and value.states else {}


def children_of(value: object) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        yield from value
    elif isinstance(value, Node):
        yield from value.operands
        yield from value.items
        for pair in value.pairs:
            yield from pair
        yield from value.states
