"""Name the tensors in a pickle's graph, and copy the graph with other tensors in their places.

Only the containers on the way to a tensor are copied. All else is shared with the original.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmstart._checkpoints.pickles.nodes import CONTAINERS, Node, containers_in, maker_of
from warmstart._checkpoints.torch.views import is_tensor
from warmstart._core.errors import LimitError
from warmstart._core.memory import require_memory
from warmstart._core.sizes import MIB

MAX_DEPTH = 100
MAX_VISITS = 2_000_000
MAX_NAME_BYTES = 32_000_000
_COPY_BYTES = 50
"""For each key and value of a dict that holds a tensor, which is copied and looked up by key."""
LEFT_OUT = object()
"""In place of a tensor: its key is removed, or its place in a sequence becomes None."""

_DICTS = {"collections.OrderedDict", "collections.defaultdict"}
# A pickled module keeps its tensors under these, which its state dict's names leave out.
MODULE_TABLES = {"_modules", "_parameters", "_buffers"}


@dataclass(frozen=True)
class Place:
    keys: tuple[str, ...] = ()
    within: str = ""
    """The class of the innermost pickled object around it, if it lies in one."""
    depth: int = 0

    @property
    def name(self) -> str:
        return ".".join(self.keys) if self.keys else "array"


@dataclass(frozen=True)
class Branch:
    """A dict on the way to a tensor."""

    keys: tuple[str, ...]
    original: Node
    copy: Node


def is_dict(value: object) -> bool:
    return (isinstance(value, Node) and value.kind == "dict") or maker_of(value) in _DICTS


def key_label(key: object, index: int) -> str:
    """The part of a name that a dict's key gives."""
    plain = isinstance(key, str | float) or (isinstance(key, int) and abs(key) < 1 << 64)
    return str(key) if plain else f"#{index}"


class Tree:
    def __init__(self, root: object, label: str) -> None:
        self.root, self.label = root, label
        self.has_other_values = False
        """Whether it holds more than tensors in dicts and lists. Known after a `rewrite`."""
        self.tensors, self._holders = _find_holders(root)

    def holds_tensor(self, value: object) -> bool:
        return id(value) in self._holders

    def rewrite(
        self, visit: Callable[[Place, Node], object], replaced: Mapping[int, Any] | None = None
    ) -> tuple[object, list[Branch]]:
        """The graph with what `visit` returns for each tensor, and its dicts, outermost first."""
        walk = _Walk(self, visit, replaced or {})
        return walk.copy(self.root, Place()), walk.branches


def _find_holders(root: Any) -> tuple[list[Node], set[int]]:
    """The tensors, and the ids of those and of all that leads to one."""
    # Nearly every container has one parent, and a list for each would double the memory.
    first_parents: dict[int, object] = {id(root): root}
    other_parents: dict[int, list[object]] = defaultdict(list)
    tensors = []
    pending = [root] if type(root) in CONTAINERS else []
    while pending:
        value = pending.pop()
        if is_tensor(value):
            tensors.append(value)
        for child in containers_in(value):
            if id(child) in first_parents:
                other_parents[id(child)].append(value)
            else:
                first_parents[id(child)] = value
                pending.append(child)
    holders: set[int] = set()
    found: list[object] = [*tensors]
    while found:
        if (key := id(found.pop())) not in holders:
            holders.add(key)
            found += [first_parents[key], *other_parents.get(key, ())]
    return tensors, holders


class _Walk:
    """A dict or list that is reached twice is copied twice, since its tensors have two names.

    Any other object stays one, under its first name.
    """

    def __init__(
        self, tree: Tree, visit: Callable[[Place, Node], object], replaced: Mapping[int, Any]
    ) -> None:
        self.branches: list[Branch] = []
        self._tree, self._visit, self._replaced = tree, visit, replaced
        self._copies: dict[int, Any] = {}
        self._visits = self._name_bytes = 0

    def copy(self, value: Any, place: Place) -> Any:
        self._visits += 1
        if self._visits > MAX_VISITS:
            raise self._too_large(f"has over {MAX_VISITS:,} entries beside its tensors")
        if not self._tree.holds_tensor(value):
            self._tree.has_other_values = True
            return value
        self._name_bytes += sum(map(len, place.keys)) + 10 * place.depth
        if self._name_bytes > MAX_NAME_BYTES:
            raise self._too_large("has too many tensors, or names too long")
        if place.depth > MAX_DEPTH:
            raise self._too_large(f"nests a tensor over {MAX_DEPTH} levels deep")
        value = self._replaced.get(id(value), value)
        if id(value) in self._copies:
            return self._copies[id(value)]
        if isinstance(value, tuple):
            return tuple(self._copy_items(value, place))
        if isinstance(value, list):
            items: list[Any] = self._copies.setdefault(id(value), [])
            items += self._copy_items(value, place)
            return self._copies.pop(id(value))
        return self._visit(place, value) if is_tensor(value) else self._copy_node(value, place)

    def _copy_node(self, node: Node, place: Place) -> Node:
        if (size := _COPY_BYTES * len(node.keyed)) > MIB:
            require_memory(size, f"to read {self._tree.label}")
        copy = self._copies[id(node)] = Node(node.kind)
        if is_dict(node):
            self.branches.append(Branch(place.keys, node, copy))
        else:
            place = Place(place.keys, maker_of(node) or node.kind, place.depth)
        if node.kind == "frozenset":
            copy.operands = tuple(self._copy_items(node.operands, place))
        else:
            copy.operands = tuple(self._copy_part(part, place) for part in node.operands)
        copy.items = self._copy_items(node.items, place)
        copy.keyed = keyed = list[Any]()
        for index, (key, value) in enumerate(node.pairs):
            label = key_label(key, index)
            hidden = place.within and label in MODULE_TABLES
            value = self.copy(value, _below(place, None if hidden else label))
            if self._tree.holds_tensor(key):
                key = self.copy(key, _below(place, f"{label}.key"))
            if value is not LEFT_OUT and key is not LEFT_OUT:
                keyed += key, value
        copy.states = [self._copy_part(state, place) for state in node.states]
        if is_dict(node):
            del self._copies[id(node)]
        return copy

    def _copy_items(self, items: Sequence[Any], place: Place) -> list[Any]:
        copies = [self.copy(item, _below(place, str(index))) for index, item in enumerate(items)]
        return [None if copy is LEFT_OUT else copy for copy in copies]

    def _copy_part(self, part: object, place: Place) -> object:
        """Copy an object's arguments or state, which add no key to the name."""
        if not self._tree.holds_tensor(part):
            return part
        copy = self.copy(part, _below(place, None))
        return None if copy is LEFT_OUT else copy

    def _too_large(self, cause: str) -> LimitError:
        return LimitError(
            f"{self._tree.label} {cause}, which is past the limit. "
            "Save the state dicts of the model and its optimizer in a file of their own."
        )


def _below(place: Place, key: str | None) -> Place:
    return Place(place.keys if key is None else (*place.keys, key), place.within, place.depth + 1)
