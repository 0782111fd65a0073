"""The values of a distributed checkpoint that are not tensors.

PyTorch takes every dict apart, so a token map is one stored item for each token.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

from warmstart._checkpoints.dcp.index import DcpIndex, KeyPath
from warmstart._checkpoints.dcp.saved import WHOLE, Saved, SavedEntries
from warmstart._checkpoints.entries.model import (
    MAX_ENTRIES,
    MAX_FIELDS,
    MAX_MEMBERS,
    Content,
    Entry,
    Item,
    key_pattern,
    unusual,
)
from warmstart._checkpoints.entries.token_maps import NewItems, NotRewritable, Replacement, TokenMap
from warmstart._checkpoints.pickles.contents import record
from warmstart._checkpoints.pickles.nodes import mapping
from warmstart._checkpoints.pickles.token_maps import token_map
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.torch.archive import archive_segments
from warmstart._core.layout import Computed, Segment
from warmstart._core.memory import require_memory
from warmstart._core.sizes import KIB

_LARGEST_ID_ITEM = 4 * KIB
_ITEM_BYTES = 5 * KIB
"""What a new item takes: its archive, and its nodes in the index."""


def path_name(path: KeyPath) -> str:
    return ".".join(map(str, path))


class Values:
    def __init__(
        self, index: DcpIndex, item: Callable[[str], Saved], files: Mapping[str, Saved]
    ) -> None:
        self._index, self._item, self._files = index, item, files
        self._members: dict[KeyPath, dict[str | int, str]] = defaultdict(dict)
        """For each key of a dict its item, or the empty name for another dict."""
        self._dicts: dict[str, KeyPath] = {}
        self._homes: dict[str, tuple[SavedEntries, str]] = {}
        self._entries: dict[str, Entry] | None = None

    def entries(self) -> dict[str, Entry]:
        """Each dict that was taken apart and holds no tensor, the items, and what is in those."""
        if self._entries is None:
            entries: dict[str, Entry] = {}
            for path, name in self._named_places():
                if name:
                    entries |= self._entries_in(self._item(name), name, f"{name}.")
                else:
                    self._dicts[path_name(path)] = path
                    content = Content("dict", len(self._members[path]), partial(self._pick, path))
                    as_map = partial(self._token_map, path)
                    entries[path_name(path)] = replace(Entry.of(content), token_map=as_map)
            for name, saved in self._files.items():
                found = self._entries_in(saved, name, "", taken=entries.keys())
                entries |= {own: replace(entry, within=name) for own, entry in found.items()}
            self._entries = entries
        return self._entries

    def _named_places(self) -> list[tuple[KeyPath, str]]:
        index, members = self._index, self._members
        generators = {path[:-1] for path in index.paths.values() if path[-1:] == ("bit_generator",)}
        for name in index.items:
            path = index.paths.get(name, (name,))
            if "param_groups" not in path and not any(
                path[:at] in generators for at in range(len(path))
            ):
                for depth, key in enumerate(path):
                    members[path[:depth]][key] = name if depth == len(path) - 1 else ""
        paths = (index.paths.get(name, ()) for name in index.tensors)
        holders = {(), *(path[:depth] for path in paths for depth in range(len(path)))}

        def kinds(path: KeyPath) -> Iterator[tuple[str | int, object]]:
            for key, name in members[path].items():
                size = index.items[name].size.bit_length() if name else None
                yield key, (key_pattern(key) is None, size)

        # Outermost first, and the few settings of a dict ahead of the many rows of another.
        found, level = [], list[KeyPath]([()])
        while level:
            inner = []
            for path in sorted(level, key=lambda path: len(members[path])):
                keys = [*members[path]]
                if path not in holders and len(keys) > MAX_MEMBERS:
                    keys = unusual(partial(kinds, path))
                found += [((*path, key), members[path][key]) for key in keys]
                inner += [(*path, key) for key in keys if not members[path][key]]
            level = inner
        found = [(path, name) for path, name in found if path not in holders]
        rest = found[MAX_ENTRIES:]
        late = unusual(lambda: ((place, key_pattern(place[0][-1])) for place in rest))
        return found[:MAX_ENTRIES] + late

    def _entries_in(
        self, saved: Saved, name: str, prefix: str, taken: Set[str] = frozenset()
    ) -> dict[str, Entry]:
        home, entries = SavedEntries(saved), {}
        for own, entry in home.entries().items():
            inner = own.removeprefix(f"{WHOLE}.")
            full = name if own == WHOLE else f"{name}.{inner}" if inner in taken else prefix + inner
            entries[full], self._homes[full] = entry, (home, own)
        return entries

    def _small(self, name: str) -> object:
        is_small = name and self._item(name).size <= _LARGEST_ID_ITEM
        return self._item(name).value() if is_small else None

    def _pick(self, path: KeyPath, positions: Sequence[int]) -> list[Item]:
        keys = list(self._members[path])
        picked: list[Item] = []
        for key in (keys[at] for at in positions):
            fields = islice(self._members.get((*path, key), {}).items(), MAX_FIELDS)
            value = {field: record(self._small(name)) for field, name in fields}
            plain = value or record(self._small(self._members[path][key]))
            picked.append((plain,) if isinstance(key, int) else (key, plain))
        return picked

    def _token_map(self, path: KeyPath) -> TokenMap:
        members = self._members[path]
        if not all(members.values()):
            raise NotRewritable("holds further dicts. Name the one that has the tokens.")
        require_memory(KIB * len(members), "to read a stored vocabulary")
        found = token_map(mapping((key, self._small(name)) for key, name in members.items()))

        def rebuild(items: NewItems) -> Replacement:
            return replace(found.rebuild(items), memory=_ITEM_BYTES * items.length + 6 * items.size)

        return replace(found, rebuild=rebuild, has_text_keys=True)

    def edits(
        self, new: Mapping[str, Replacement], excluded: Set[str]
    ) -> dict[Saved, list[Segment]]:
        """The items and files in which something is replaced or left out."""
        homes: dict[SavedEntries, tuple[dict[str, Replacement], list[str]]] = {}
        for name in chain(new, excluded):
            home, own = self._homes.get(name, (None, WHOLE))
            if home and name in new:
                homes.setdefault(home, ({}, []))[0][own] = new[name]
            elif home and own != WHOLE:
                homes.setdefault(home, ({}, []))[1].append(own)
        return {home.saved: home.edited(*changes) for home, changes in homes.items()}

    def kept_items(self, new: Mapping[str, Replacement], excluded: Set[str]) -> list[str]:
        """Those that are not excluded, and lie in no dict that is excluded or made anew."""
        gone = {*excluded, *(new.keys() & self._dicts.keys())}

        def names(item: str) -> Iterator[str]:
            path = self._index.paths.get(item, ())
            yield item
            yield from (path_name(path[:depth]) for depth in range(1, len(path)))

        return [item for item in self._index.items if not gone or gone.isdisjoint(names(item))]

    def new_items(self, new: Mapping[str, Replacement]) -> Iterator[tuple[KeyPath, bytes]]:
        """The members of the dicts that are made anew, each as its archive."""
        for name in (name for name in new if name in self._dicts):
            made: Any = new[name].value
            for block in made.keyed.blocks():
                for key, value in zip(block[::2], block[1::2], strict=True):
                    parts: list[Any] = archive_segments(write_pickle(value), {})
                    data = b"".join(p.make({}) if isinstance(p, Computed) else p for p in parts)
                    yield (*self._dicts[name], key), data
