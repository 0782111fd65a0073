"""Name the values of a pickle that hold no tensor, by the keys that lead to them."""

from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from warmstart._checkpoints.entries.model import (
    MAX_ALIKE,
    MAX_ENTRIES,
    MAX_MEMBERS,
    Content,
    Entry,
    key_pattern,
    unusual,
)
from warmstart._checkpoints.entries.token_maps import Replacement
from warmstart._checkpoints.pickles.contents import (
    all_contents,
    entry_of_text,
    is_random_state,
    own_content,
    plain,
    scalar_of,
)
from warmstart._checkpoints.pickles.nodes import CONTAINERS, Node, Scalar, entries_of, maker_of
from warmstart._checkpoints.pickles.token_maps import holder_of_tokens, spelled_like, token_map
from warmstart._checkpoints.torch.modules import follows_weight
from warmstart._checkpoints.torch.tree import MODULE_TABLES, Tree, key_label
from warmstart._checkpoints.torch.views import is_tensor
from warmstart._core.urls import name_of

_MAX_NAME_LENGTH = 200
_LIBRARY_TYPES = ("numpy.", "pandas.", "pyarrow.", "scipy.")
"""Their attributes are no names that a user knows."""


class Member(NamedTuple):
    """A value, and where it stands: among the items of a list, or the `keyed` of a dict."""

    value: Any
    holder: Any = None
    at: int = 0
    is_opaque: bool = False
    """It can be named in `unchanged`, and is neither read nor left out."""


def named_values(tree: Tree) -> dict[str, Member]:
    """The containers, integers and texts. A file without tensors is one too, under its name."""
    found: dict[str, Member] = {}
    # Apart, so that the rows of some token maps cannot crowd out a size.
    settings: dict[str, Member] = {}
    data: dict[str, Member] = {}
    if type(tree.root) in CONTAINERS and not tree.holds_tensor(tree.root):
        found[name_of(tree.label)] = Member(tree.root)
    pending, seen, alike = deque([("", tree.root)]), set(), Counter[object]()
    while pending and len(found) < 2 * MAX_ENTRIES:
        prefix, parent = pending.popleft()
        if id(parent) in seen or is_tensor(parent) or is_random_state(parent):
            continue
        seen.add(id(parent))
        simple = data if _are_integers(parent) else settings
        for key, member in _members(parent, tree):
            name, value = (prefix + key)[:_MAX_NAME_LENGTH], member.value
            if member.is_opaque or type(value) not in CONTAINERS or scalar_of(value):
                if len(simple) < MAX_ENTRIES and (
                    member.is_opaque or type(plain(value)) is int or entry_of_text(value)
                ):
                    simple[name] = member
            elif tree.holds_tensor(value):
                if _key_tensors(name, value):
                    found[name] = member
                elif not is_tensor(value):
                    pending.append((prefix if key in MODULE_TABLES else f"{name}.", value))
            elif not _is_empty(value) and len(found) < 2 * MAX_ENTRIES:
                alike[kind := (key_pattern(key), _kind_of(value))] += 1
                if len(found) < MAX_ENTRIES or alike[kind] <= MAX_ALIKE:
                    while name in found:
                        name += "#"
                    found[name] = member
                    pending.append((f"{name}.", value))
    return data | settings | found


def _are_integers(holder: Any) -> bool:
    is_dict = isinstance(holder, Node)
    last = holder.keyed[: -2 * MAX_ALIKE : -2] if is_dict else holder[-MAX_ALIKE:]
    return len(last) == MAX_ALIKE and {int, Scalar}.issuperset(map(type, last))


def _kind_of(value: Any) -> Hashable:
    if not isinstance(value, Node):
        return type(value), *map(type, value[:1])
    return maker_of(value) or value.kind, *map(type, value.keyed[:2])


def _named_places(parts: Sequence[Any], width: int, limit: float) -> Sequence[int]:
    """Where those members stand that may be entries. With a `width` of 2, each follows its key."""
    places = range(width - 1, len(parts), width)
    if len(places) <= limit:
        return places
    if CONTAINERS.isdisjoint(map(type, islice(parts, width - 1, None, width))):
        return []
    # Keys that are names all differ, so they only tell where the others are numbered.
    tells = width == 2 and not any(key_pattern(parts[places[at] - 1]) for at in (100, -100))

    def kinds() -> Iterator[tuple[int, Hashable]]:
        for at in places:
            if type(value := parts[at]) in CONTAINERS:
                yield at, (tells and bool(key_pattern(parts[at - 1])), _kind_of(value))

    return unusual(kinds)


def entries_in(members: Mapping[str, Member]) -> dict[str, Entry]:
    entries = {name: _entry(name, member) for name, member in members.items()}
    file = next((name for name, member in members.items() if member.holder is None), None)
    return {name: replace(e, within=file) for name, e in entries.items()} if file else entries


def _entry(name: str, member: Member) -> Entry:
    value = member.value
    if member.is_opaque:
        return Entry(is_removable=False)
    if type(number := plain(value)) is int:
        resized, place = partial(_resized, member), (id(member.holder), member.at)
        entry = Entry(number=lambda: number, resized=resized, place=place, is_removable=False)
        tables = (entries_of(entries_of(member.holder).get(key)) for key in MODULE_TABLES)
        return replace(entry, is_kept_true=follows_weight(name.rpartition(".")[2], tables))
    return entry_of_text(value) or Entry(
        partial(_contents, value),
        tensors=_key_tensors(name, value),
        token_map=partial(token_map, value),
        place=id(holder_of_tokens(value)),
    )


def _resized(member: Member, number: int) -> Replacement:
    return Replacement(member._replace(value=spelled_like(member.value, [number])[0]))


def replaced_values(
    members: Mapping[str, Member], replacements: Mapping[str, Replacement]
) -> dict[int, Any]:
    """By the ids of the old containers. A new size changes a copy of the one that holds it."""
    replaced: dict[int, Any] = {}
    for name, new in ((name, made.value) for name, made in replacements.items()):
        if isinstance(new, Member):
            holder = replaced.get(id(new.holder), new.holder)
            parts = list(holder.keyed if isinstance(holder, Node) else holder)
            parts[new.at] = new.value
            copy = replace(holder, keyed=parts) if isinstance(holder, Node) else type(holder)(parts)
            replaced[id(new.holder)] = copy
        elif new is not None:
            replaced[id(holder_of_tokens(members[name].value))] = new
    return replaced


def _key_tensors(name: str, value: object) -> tuple[str, ...]:
    """Their names, if `value` is a dict whose keys are tensors."""
    if not (isinstance(value, Node) and value.keyed and is_tensor(value.keyed[0])):
        return ()
    return tuple(f"{name}.{key_label(key, at)}.key" for at, (key, _) in enumerate(value.pairs))


def _is_empty(value: list[Any] | tuple[Any, ...] | Node) -> bool:
    if not isinstance(value, Node):
        return not value
    arguments = value.operands[1] if maker_of(value) else value.operands
    return not (arguments or value.items or value.keyed or value.states)


def _members(value: object, tree: Tree) -> Iterator[tuple[str, Member]]:
    limit = float("inf") if tree.holds_tensor(value) else MAX_MEMBERS
    items = value.items if isinstance(value, Node) else value
    if isinstance(items, list | tuple):
        has_sizes = items is value and len(items) <= MAX_MEMBERS
        for at in _named_places(items, 1, limit):
            if type(items[at]) in CONTAINERS or (has_sizes and type(items[at]) in (int, Scalar)):
                yield str(at), Member(items[at], items, at)
    if not isinstance(value, Node) or maker_of(value).startswith(_LIBRARY_TYPES):
        return
    for table in (value, *filter(_is_attributes, value.states)):
        keyed, places = table.keyed, _named_places(table.keyed, 2, limit)
        # An optimizer's numbers and names are no tokens.
        marks = {key for at in places if (key := keyed[at - 1]) in ("param_groups", "_parameters")}
        skipped = ("_metadata", "state") if "param_groups" in marks else ("_metadata",)
        unread = ("param_groups",) if marks else ()
        for at in places:
            if (key := keyed[at - 1]) not in skipped:
                yield key_label(key, at // 2), Member(keyed[at], table, at, key in unread)
    if tree.holds_tensor(value):
        for part in _unnamed_parts(value):
            yield from _members(part, tree) if isinstance(part, tuple) else ()


def _is_attributes(state: object) -> bool:
    return isinstance(state, Node) and state.kind == "dict"


def _unnamed_parts(node: Node) -> list[object]:
    arguments = node.operands[1:] if maker_of(node) else ()
    return [*arguments, *(state for state in node.states if not _is_attributes(state))]


def _contents(value: object) -> Iterator[Content]:
    if maker_of(value).startswith(_LIBRARY_TYPES) or is_random_state(value):
        yield from all_contents(value)
    elif content := own_content(value):
        yield content
    elif isinstance(value, Node):
        yield from all_contents(Node("call", value.operands, states=_unnamed_parts(value)))
