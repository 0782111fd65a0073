"""Turn a bundle's index into tensors."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import CheckedRange, StoredTensor, is_possible
from warmstart._checkpoints.files.tiled import TiledTensor
from warmstart._checkpoints.model import Checkpoint, Probe, mark_ties
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._checkpoints.saver_slots import partitioned_variable
from warmstart._checkpoints.tf.entries import (
    TYPE_NAMES,
    WHOLE_AXIS,
    BundleEntry,
    shard_url,
    slice_key,
)
from warmstart._checkpoints.tf.object_graph import GRAPH_KEY, ObjectGraph
from warmstart._checkpoints.tf.prefix import INDEX_SUFFIX, find_prefix, is_saved_model
from warmstart._checkpoints.tf.protos import BundleHeaderProto
from warmstart._checkpoints.tf.slots import find_slots
from warmstart._checkpoints.tf.strings import BytesTensor
from warmstart._checkpoints.tf.table import MAX_TABLE_BYTES, read_table
from warmstart._core.boxes import Box
from warmstart._core.errors import UnsupportedError
from warmstart._core.protobuf import Message
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._storage.reading import read_bytes, stat


@dataclass(frozen=True)
class Bundle:
    codes: Mapping[str, int]
    """Each tensor's dtype as TensorFlow numbers it, which tells a quantized integer apart."""
    graph: ObjectGraph | None


def read(probe: Probe) -> Checkpoint:
    prefix = find_prefix(probe)
    index = stat(probe.storage, prefix + INDEX_SUFFIX, "checkpoint's index")
    check_size(index.url, index.size, MAX_TABLE_BYTES, "Save fewer tensors in one checkpoint.")
    try:
        bundle = _BundleIndex(probe.storage, prefix, index)
        tensors = bundle.tensors()
        graph = _object_graph(tensors)
    except ValueError as error:
        raise damaged(index.url, str(error)) from None
    losses = ["the object graph"] if graph else []
    if probe.is_folder and is_saved_model(probe.storage, probe.url):
        losses.append("the SavedModel's functions and assets")
    return Checkpoint(
        url=probe.url,
        format="tf",
        tensors=tensors,
        inputs=[index.url, *(shard.url for shard in bundle.shards)],
        extras=Bundle({name: entry.code for name, entry in bundle.entries.items()}, graph),
        losses=losses,
        bookkeeping=frozenset([GRAPH_KEY] if graph else []),
        slots=find_slots(tensors, graph),
        labels=graph.variable_names(tensors) if graph else {},
    )


def _object_graph(tensors: Mapping[str, Tensor]) -> ObjectGraph | None:
    stored = tensors.get(GRAPH_KEY)
    if not isinstance(stored, BytesTensor) or stored.shape:
        return None
    return ObjectGraph.decode(stored.read().item())


class _BundleIndex:
    def __init__(self, storage: Storage, prefix: str, file: FileInfo) -> None:
        self._storage, self._url = storage, file.url
        self._table = read_table(read_bytes(storage, file))
        if b"" not in self._table:
            raise ValueError("it has no header")
        header = Message(self._table[b""])
        if header.integer(BundleHeaderProto.ENDIANNESS):
            raise UnsupportedError(
                f"{file.url} was written on a big-endian machine. "
                "Restore it in TensorFlow on a little-endian one, and save it again."
            )
        count = header.integer(BundleHeaderProto.NUM_SHARDS)
        self.shards = [
            stat(storage, shard_url(prefix, shard, count), "checkpoint's data shard")
            for shard in range(count)
        ]
        self.entries = {
            key.decode("utf-8", "surrogateescape"): BundleEntry.decode(value)
            for key, value in self._table.items()
            if key and not key.startswith(b"\0")
        }

    def tensors(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        sliced: dict[object, dict[str, BundleEntry]] = defaultdict(dict)
        for name, entry in self.entries.items():
            self._check(name, entry)
            if entry.slices:
                variable = partitioned_variable(name, self.entries)
                # The names of one slot's parts are equally long, whatever their numbers.
                slot = variable, name.rpartition("/")[2], len(name), entry.shape, entry.code
                sliced[slot if variable else name][name] = entry
            else:
                tensors[name] = self._stored(name, entry)
        numeric = {name: self.entries[name] for name, t in tensors.items() if not t.dtype.hasobject}
        mark_ties(tensors, {name: entry for name, entry in numeric.items() if entry.size})
        for parts in sliced.values():
            tensors |= self._joined(parts)
        return {name: tensors[name] for name in self.entries}

    def _check(self, name: str, entry: BundleEntry) -> None:
        if entry.code not in TYPE_NAMES:
            raise UnsupportedError(
                f"Tensor {name!r} in {self._url} has TensorFlow's dtype number {entry.code}, "
                "which cannot be read. Save the checkpoint without it, or in another dtype."
            )
        if not is_possible(entry.shape):
            raise ValueError(f"tensor {name!r} has an impossible shape")

    def _stored(self, name: str, entry: BundleEntry) -> Tensor:
        if not 0 <= entry.shard < len(self.shards):
            raise ValueError(f"tensor {name!r} is in a shard that does not exist")
        file, dtype = self.shards[entry.shard], entry.dtype
        if dtype.hasobject:
            return BytesTensor(
                FileRange(self._storage, file, entry.offset, entry.size), name, entry
            )
        if entry.size != math.prod(entry.shape) * dtype.itemsize:
            raise ValueError(f"the size of tensor {name!r} does not fit its shape")
        checked = CheckedRange(entry.offset, entry.size, "crc32c", entry.crc, f"Tensor {name!r}")
        return StoredTensor(
            self._storage, file, name, entry.offset, entry.shape, dtype, checked=checked
        )

    def _joined(self, parts: Mapping[str, BundleEntry]) -> dict[str, Tensor]:
        """A slot whose slices lie under several names is one tensor, tied to all of them."""
        (first, entry), *others = parts.items()
        tiles = [tile for name, part in parts.items() for tile in self._tiles(name, part)]
        whole = TiledTensor(f"tensor {first!r} in {self._url}", entry.shape, entry.dtype, tiles)
        alias = copy.copy(whole)
        alias.alias_of = first
        return {first: whole} | {name: alias for name, _ in others}

    def _tiles(self, name: str, entry: BundleEntry) -> list[tuple[Box, Tensor]]:
        key = name.encode("utf-8", "surrogateescape")
        tiles: list[tuple[Box, Tensor]] = []
        for extents in entry.slices:
            if len(extents) != len(entry.shape):
                raise ValueError(f"a slice of tensor {name!r} has another rank")
            part = BundleEntry.decode(self._table.get(slice_key(key, extents), b""))
            if part.code != entry.code:
                raise ValueError(f"a slice of tensor {name!r} is missing")
            place = tuple(
                slice(start, size if length == WHOLE_AXIS else start + length)
                for (start, length), size in zip(extents, entry.shape, strict=True)
            )
            tiles.append((place, self._stored(name, part)))
        return tiles
