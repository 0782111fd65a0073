"""TorchRec's tables that keep their own keys, in whichever format their tensors are saved.

`MCHManagedCollisionModule` finds a raw id by bisection among its shard's sorted keys. That position
has the id's row and its eviction state. Each shard's last position and row serve unknown ids.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from warmstart._checkpoints.entries.token_maps import NotRewritable
from warmstart._core.arrays import Array, Ids
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import ArrayTensor, Tensor

EMPTY = np.iinfo(np.int64).max
"""The key of a position that holds no id."""
_KEYS, _ROWS = "_mch_sorted_raw_ids", "_mch_remapped_ids_mapping"
_SEGMENTS = "_output_segments_tensor"
_MODULE = (
    r"(?P<module>(?:(?P<model>.*?)_managed_collision_collection\.)?(?:.*?\.)??(?P<table>[^.]*))"
)
_KINDS = {
    "an MCHManagedCollisionModule": rf"{_MODULE}\.?{_KEYS}",
    "a HashZchManagedCollisionModule": rf"{_MODULE}\.?_hash_zch_identities",
    "a virtual table": r"(?P<module>(?P<model>.*)embedding(?:_bag)?s\.(?P<table>[^.]+))\.weight_id",
    "a pruned table": r"(?P<module>(?P<model>.*?)_itep_module\.(?P<table>.+)_itp)_address_lookup",
}
_MARKS = (_KEYS, "_hash_zch_identities", ".weight_id", "_itp_address_lookup")


@dataclass(frozen=True)
class KeyedTable:
    name: str
    kind: str
    keys: str
    """The tensor by which it is known."""
    buffers: tuple[str, ...]
    weights: tuple[str, ...]
    """The embedding table that it indexes, if that has the usual name."""

    @property
    def is_sorted(self) -> bool:
        return self.keys.endswith(_KEYS)

    @property
    def refusal(self) -> str:
        return (
            f"is {self.kind} of TorchRec, whose rows are placed by a hash or at run time. Those "
            "cannot be remapped: leave the table as it is, or train with an "
            "MCHManagedCollisionModule."
        )


def keyed_tables(tensors: Mapping[str, Tensor]) -> Iterator[KeyedTable]:
    for keys in (name for name in tensors if name.endswith(_MARKS)):
        for kind, pattern in _KINDS.items():
            if found := re.fullmatch(pattern, keys):
                module, ends = found["module"], f".{found['table']}.weight"
                weights = tuple(
                    name
                    for name in tensors
                    if name.startswith(found["model"] or "")
                    and name.endswith((f"embedding_bags{ends}", f"embeddings{ends}"))
                )
                prefix = keys[: len(module) + bool(module)]
                buffers = tuple(n for n in tensors if n.startswith(prefix) and n not in weights)
                yield KeyedTable(module or keys, kind, keys, buffers, weights)


class SortedTable:
    """The buffers of an `MCHManagedCollisionModule`."""

    def __init__(self, table: KeyedTable, tensors: Mapping[str, Tensor]) -> None:
        if not table.is_sorted:
            raise NotRewritable(table.refusal)
        self._prefix, self._tensors = table.keys.removesuffix(_KEYS), tensors
        self.weights = table.weights
        own = (name for name in table.buffers if name.startswith(f"{self._prefix}_mch_"))
        self.size = tensors[table.keys].shape[0] if tensors[table.keys].shape else 0
        self._by_position = [name for name in own if tensors[name].shape == (self.size,)]
        if self._prefix + _ROWS not in self._by_position or self._prefix + _SEGMENTS not in tensors:
            raise NotRewritable(f"lacks {_ROWS} or {_SEGMENTS}. Save the module's whole state.")

    def _read(self, buffer: str) -> Array:
        tensor = self._tensors[self._prefix + buffer]
        tensor.confirm()
        return tensor.read()

    @cached_property
    def keys(self) -> Ids:
        return self._read(_KEYS)

    @cached_property
    def rows(self) -> Ids:
        return self._read(_ROWS)

    @cached_property
    def shards(self) -> list[range]:
        stated = [bound for bound in self._read(_SEGMENTS).ravel().tolist() if bound >= 0]
        # A table that was loaded into one process still states the shards that it had.
        for bounds in (stated, [0, self.size]):
            shards = [range(*pair) for pair in pairwise(bounds)]
            if bounds[:1] == [0] and bounds[-1] == self.size and all(map(self._is_sound, shards)):
                return shards
        raise NotRewritable(
            "has keys that are not sorted, or rows that are not its own. Save the state of all "
            "its shards together, as `torch.distributed.checkpoint` does."
        )

    def _is_sound(self, shard: range) -> bool:
        keys, rows = self.keys[shard.start : shard.stop], self.rows[shard.start : shard.stop]
        return bool(
            len(keys)
            and (keys[-1], rows[-1]) == (EMPTY, shard[-1])
            and ((keys[:-1] < keys[1:]) | (keys[1:] == EMPTY)).all()
            and np.array_equal(np.sort(rows), np.arange(shard.start, shard.stop))
        )

    def new_shards(self, size: int) -> list[range]:
        """As TorchRec splits a table of `size` by rows."""
        if size == self.size:
            return self.shards
        if self.shards != _split(self.size, len(self.shards)):
            raise NotRewritable(
                "has shards of uneven sizes, so it cannot be resized. Keep its size."
            )
        return _split(size, len(self.shards))

    def place(self, ids: Ids, size: int) -> Ids:
        """The raw id of each row of a table of `size` that holds `ids`. Survivors move least.

        With several shards it must hold them already: nothing saved tells a new id's shard.
        """
        placed = np.full(size, EMPTY)
        fresh = ids[~np.isin(ids, self.keys)]
        for old, new in zip(self.shards, self.new_shards(size), strict=True):
            keys = self.keys[old.start : old.stop]
            stay = np.isin(keys, ids)
            keys, places = keys[stay], self.rows[old.start : old.stop][stay] - old.start
            own = placed[new.start : new.stop][:-1]
            if not new or len(keys) + len(fresh) > len(own):
                least = (len(keys) + len(fresh) + 1) * len(self.shards)
                raise NotRewritable(
                    f"would have {len(new):,} rows{' in a shard' * (len(self.shards) > 1)} for "
                    f"{len(keys) + len(fresh):,} ids and the row of unknown ids. Set `num_rows`, "
                    f"the new `zch_size`, to at least {least}."
                )
            fits = places < len(own)
            own[places[fits]] = keys[fits]
            rest = np.concatenate([keys[~fits], fresh])
            own[np.flatnonzero(own == EMPTY)[: len(rest)]] = rest
        return placed

    def rebuilt(self, placed: Ids, row_map: RowMap) -> dict[str, Tensor]:
        """The buffers for what `place` gave. Eviction state follows each id's trained row."""
        shards = self.new_shards(len(placed))
        order = [np.argsort(placed[s.start : s.stop], kind="stable") + s.start for s in shards]
        rows = np.concatenate(order)
        old_rows = row_map.old_ids(0, len(placed))[rows]
        positions = np.argsort(self.rows)[np.maximum(old_rows, 0)]
        segments = np.full_like(self._read(_SEGMENTS), -1)
        segments[: len(shards) + 1] = [0, *(shard.stop for shard in shards)]
        made = {_KEYS: placed[rows], _ROWS: rows, _SEGMENTS: segments}
        for buffer in {name.removeprefix(self._prefix) for name in self._by_position} - made.keys():
            made[buffer] = np.where(old_rows < 0, 0, self._read(buffer)[positions])
        return {self._prefix + buffer: ArrayTensor(values) for buffer, values in made.items()}


def _split(size: int, count: int) -> list[range]:
    step = -(-size // count)
    return [range(size)[at * step :][:step] for at in range(count)]
