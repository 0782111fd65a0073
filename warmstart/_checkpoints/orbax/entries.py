"""A step's values that are not arrays: JSON items, custom metadata, and its trees' strings."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice
from typing import Any, NamedTuple

from warmstart._checkpoints.entries.json_maps import rewritable_entry
from warmstart._checkpoints.entries.model import MAX_ENTRIES, MAX_MEMBERS, Entry, json_entry
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.orbax.steps import JSON_GROWTH, STEP, Step, read_document
from warmstart._checkpoints.orbax.trees import SEQUENCE, Leaf, Tree
from warmstart._core.memory import require_memory
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import name_of
from warmstart._storage.reading import read_bytes

_CUSTOM = "custom_metadata"


class _Place(NamedTuple):
    document: str
    """A file's URL, a tree's folder, or `STEP`."""
    keys: tuple[str, ...]
    value: Any


class Documents:
    def __init__(
        self, storage: Storage, step: Step, carried: Mapping[str, FileInfo], trees: Sequence[Tree]
    ) -> None:
        self._storage, self._trees = storage, trees
        self._files = {**carried, **step.root_files}
        self.step_document = read_document(storage, carried[STEP]) if STEP in carried else {}

    def entries(self) -> dict[str, Entry]:
        entries = {name: self._entry(name, place.value) for name, place in self._places.items()}
        for tree in self._trees:
            entries |= {tree.prefix + name: json_entry(value) for name, value in _texts(tree)}
        return entries

    def edited(self, request: OutputRequest) -> dict[str, Any]:
        """The new content of each document that the job changes."""
        edits: dict[str, Any] = {}
        names = self._places.keys() & {*request.excluded, *request.replacements}
        for name in sorted(names, key=lambda name: (-len(self._places[name].keys), name)):
            document, keys, _ = self._places[name]
            holder, key = edits, document
            edits.setdefault(document, self._roots[document])
            for inner in keys:  # Copies only the dicts on the way.
                holder[key] = holder = dict(holder[key])
                key = inner
            if name in request.replacements:
                holder[key] = request.replacements[name].value
            elif keys:
                del holder[key]
            else:
                edits[document] = {}
        return edits

    def texts(self, tree: Tree, request: OutputRequest) -> dict[str, Leaf]:
        """The strings that the output's tree holds."""
        return {
            name: leaf
            for name, leaf in tree.leaves.items()
            if leaf.text is not None
            and request.excluded.isdisjoint(
                accumulate((tree.prefix + name).split("."), "{}.{}".format)
            )
        }

    def _entry(self, name: str, value: object) -> Entry:
        entry = rewritable_entry(value)
        if isinstance(value, dict) and all(f"{name}.{key}" in self._places for key in value):
            # Its members are entries of their own.
            return replace(entry, contents=lambda: islice(json_entry(value).contents(), 1))
        return replace(entry, is_removable=type(value) is not int)

    @cached_property
    def _roots(self) -> dict[str, Any]:
        roots: dict[str, Any] = {tree.folder: tree.document for tree in self._trees}
        roots[STEP] = self.step_document
        for path, file in self._files.items():
            if name_of(path) in ("metadata", "_ROOT_METADATA") or path.endswith(".json"):
                require_memory(JSON_GROWTH * file.size, f"to read {file.url}")
                try:
                    roots[file.url] = json.loads(read_bytes(self._storage, file))
                except (ValueError, RecursionError):
                    continue  # Another handler's file of that name.
        return roots

    @cached_property
    def _places(self) -> dict[str, _Place]:
        owners = {tree.folder: tree.prefix or "tree." for tree in self._trees} | {STEP: ""}
        pending = [
            (prefix + _CUSTOM, _Place(document, (_CUSTOM,), self._roots[document][_CUSTOM]))
            for document, prefix in owners.items()
            if self._roots[document].get(_CUSTOM)
        ]
        for path, file in self._files.items():
            if file.url in self._roots:
                folder, _, name = path.rpartition("/")
                is_only = name in ("metadata", "_ROOT_METADATA", "data.json")
                owner = (folder if is_only else path).replace("/", ".")
                pending.append((owner, _Place(file.url, (), self._roots[file.url])))
        for name, (document, keys, value) in pending:
            if isinstance(value, dict) and len(value) <= MAX_MEMBERS and len(pending) < MAX_ENTRIES:
                members = value.items()
                pending += [(f"{name}.{k}", _Place(document, (*keys, k), v)) for k, v in members]
        return dict(pending)


def _texts(tree: Tree) -> Iterator[tuple[str, object]]:
    """Each list or dict of strings, and each string outside a large one."""
    holders: dict[str, list[Leaf]] = defaultdict(list)
    for leaf in tree.leaves.values():
        if leaf.text is not None:
            holders[Leaf(leaf.keys[:-1], {}).name].append(leaf)
    for name, leaves in holders.items():
        texts = {leaf.keys[-1][0]: leaf.text for leaf in leaves}
        if name:
            yield name, [*texts.values()] if leaves[0].keys[-1][1] == SEQUENCE else texts
        if not name or len(leaves) <= MAX_MEMBERS:
            yield from ((leaf.name, leaf.text) for leaf in leaves)
