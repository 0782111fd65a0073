"""The entries that look like vocabularies, and which of them are the same one."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.token_maps import BLOCK_ITEMS
from warmstart._planner.checks.tensor_names import module_of
from warmstart._planner.draft.names import Name, names_of
from warmstart._vocab.stored.entry import StoredEntry, opened
from warmstart._vocab.stored.values import is_special, rows_of, token_of

_ENDS = 20
_NO_IDS = re.compile(r"count|freq|popular|len(gth)?s|size|dims|cardinal|offset|position|perm|rng")


@dataclass(eq=False)
class Found:
    """One vocabulary, and what is paired with it."""

    entries: dict[str, StoredEntry]
    name: Name
    rows: int
    """From row 0 to its last token."""
    counts: set[int]
    """What a stored size of it may say."""
    size: int = 0
    """The rows of its tables."""
    tensors: dict[str, set[int]] = field(default_factory=dict)
    """With the axes that it indexes."""
    sizes: list[str] = field(default_factory=list)

    @property
    def first(self) -> str:
        return next(iter(self.entries))

    @property
    def is_mapping(self) -> bool:
        entry = self.entries[self.first]
        return entry.row_column is not None or entry.map.reserved is not None

    @property
    def spare_rows(self) -> int:
        """Those of its tables that it does not account for."""
        reserved = self.entries[self.first].map.reserved
        return 0 if reserved and reserved.capacity == self.size else self.size - self.rows


@dataclass(frozen=True)
class _Holder:
    entry: StoredEntry
    rows: int
    count: int
    """Without special tokens."""
    ends: tuple[Hashable, ...]


def _holder(entry: StoredEntry) -> _Holder | None:
    token_map, length = entry.map, entry.map.length
    rows = np.arange(length)
    if entry.row_column is not None:
        for start in range(0, length, BLOCK_ITEMS):
            block = rows_of(token_map.columns[entry.row_column](start, start + BLOCK_ITEMS))
            if block is None:
                return None
            rows[start : start + BLOCK_ITEMS] = block
    order, column = np.argsort(rows), token_map.columns[entry.row_column == 0]
    places = dict.fromkeys([*order[: 2 * _ENDS].tolist(), *order[-2 * _ENDS :].tolist()])
    sample = [token_of(column(at, at + 1)[0]) for at in places]
    tokens = [token for token in sample if token is not None and not is_special(token)]
    top = int(rows.max()) + 1
    # A dict of settings has numbers too, but leaves most rows out.
    if len(tokens) < 2 or 2 * length < top:
        return None
    is_list_of_numbers = entry.row_column is None and entry.types.usual in (int, float)
    if is_list_of_numbers and not (token_map.followers or token_map.reserved):
        are_positions = sample == [b"%d" % at for at in places]
        if are_positions or _NO_IDS.search(entry.name.lower().rpartition(".")[2]):
            return None
    count = length - len(sample) + len(tokens)
    top += token_map.reserved.num_rows if token_map.reserved else 0
    return _Holder(entry, top, count, (count, *tokens[:_ENDS], *tokens[-_ENDS:]))


def find_vocabularies(
    entries: Mapping[str, Entry], tables: Iterable[Name], labels: Mapping[str, str]
) -> list[Found]:
    alike: dict[object, dict[str, _Holder]] = defaultdict(dict)
    places = set()
    for name, entry in entries.items():
        if (entry.place or name) not in places and (stored := opened(name, entry)):
            places.add(entry.place or name)
            if holder := _holder(stored):
                alike[holder.ends][name] = holder
    names = names_of((name for group in alike.values() for name in group), labels)
    words = frozenset[str]().union(*(table.words for table in tables))
    found = [
        _found({name: group[name] for name in part}, names)
        for group in alike.values()
        for part in _apart(group, names, words)
    ]
    order = {name: at for at, name in enumerate(entries)}
    return sorted(found, key=lambda vocabulary: min(map(order.__getitem__, vocabulary.entries)))


def _apart(
    holders: Mapping[str, _Holder], names: Mapping[str, Name], table_words: frozenset[str]
) -> list[list[str]]:
    """Two features may have the same tokens today. They are stored alike, or have a table each."""
    parts: dict[str, list[str]] = defaultdict(list)
    for name in holders:
        parts[names[name].title].append(name)
    forms = {(module_of(n), h.entry.map.kind, h.entry.row_column) for n, h in holders.items()}
    firsts = [names[part[0]] for part in parts.values()]
    with_tables = {(name.words & table_words, name.number) for name in firsts}
    are_several = len(forms) < len(holders) or len(with_tables - {(frozenset(), None)}) > 1
    return [*parts.values()] if are_several else [[*holders]]


def _found(holders: Mapping[str, _Holder], names: Mapping[str, Name]) -> Found:
    # The first is the old vocabulary, so it should be one that knows every row.
    order = sorted(holders, key=lambda n: (-holders[n].rows, holders[n].entry.row_column != 1))
    words = frozenset[str]().union(*(names[name].words for name in order))
    first, rows = names[order[0]], holders[order[0]].rows
    title = next(filter(None, (names[name].title for name in order)), "")
    counts = {n for own in holders.values() for n in (own.count, own.entry.map.length, own.rows)}
    entries = {name: holders[name].entry for name in order}
    return Found(entries, replace(first, words=words, title=title), rows, counts, size=rows)
