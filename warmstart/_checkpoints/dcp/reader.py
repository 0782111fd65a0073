"""Open a distributed checkpoint's folder."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

from warmstart._checkpoints.dcp.chunks import StoredChunk
from warmstart._checkpoints.dcp.entries import Values
from warmstart._checkpoints.dcp.index import (
    INDEX_NAME,
    Chunk,
    ChunkSpan,
    DcpIndex,
    DcpTensor,
    read_index,
)
from warmstart._checkpoints.dcp.saved import Saved
from warmstart._checkpoints.files.tiled import TiledTensor
from warmstart._checkpoints.model import Checkpoint, Probe, Slot, mark_ties
from warmstart._checkpoints.pickles.cost import SMALL_PICKLE, memory_for
from warmstart._checkpoints.pickles.reader import read_pickle
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.safetensors.header import read_shard
from warmstart._core.errors import UnsupportedError
from warmstart._core.phrases import first_few
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child, name_of, named_by, parent
from warmstart._storage.reading import read_bytes

CARRIED_FILES = {"meta.pt", "common.pt", "metadata.json"}
"""Lightning and Megatron keep the rest of their state here. Any other file could be a vocabulary,
which must not stand beside the new weights."""
_INDEX_GROWTH = 3
"""Beside its nodes, an index becomes tensors and chunks, and then the nodes of the new one."""
_NOT_SIDE_FILES = re.compile(r"\.metadata|.*\.distcp|warmstart\.json")


@dataclass(frozen=True)
class DcpExtras:
    index: DcpIndex
    files: Mapping[str, Saved]
    side_files: Mapping[str, Saved]

    def item(self, name: str) -> Saved:
        span = self.index.items[name]
        return self.files[span.file].part(span.offset, span.size)

    @property
    def carried_files(self) -> dict[str, Saved]:
        return {name: saved for name, saved in self.side_files.items() if name in CARRIED_FILES}

    @cached_property
    def values(self) -> Values:
        return Values(self.index, self.item, self.carried_files)


def recognises(probe: Probe) -> bool:
    shards = ("__0_0.distcp", "__1_0.distcp") if probe.is_folder else ()
    return probe.has_mark(INDEX_NAME, *shards)


def memory(probe: Probe) -> int:
    file = _index_file(probe.storage, probe.folder)
    size = 2 * memory_for(partial(read_bytes, probe.storage, file), file.size)
    if file.size > SMALL_PICKLE:
        return size
    extras = read(probe).extras
    assert isinstance(extras, DcpExtras)
    saved = [*map(extras.item, extras.index.items), *extras.carried_files.values()]
    return size + max(map(Saved.memory, saved), default=0)


def read(probe: Probe) -> Checkpoint:
    storage, folder = probe.storage, probe.folder
    file = _index_file(storage, folder)
    url, pickle = file.url, read_pickle(partial(read_bytes, storage, file), file.size, file.url)
    index = read_index(pickle.root, url)
    spans = [chunk.span for stated in index.tensors.values() for chunk in stated.chunks]
    files = _find_files(storage, url, [*spans, *index.items.values()])
    shard_at = cache(lambda path, offset: read_shard(storage, files[path].file, offset).tensors)
    tensors = {n: _open_tensor(files, shard_at, n, t, folder) for n, t in index.tensors.items()}
    archived = {n: t for n, t in index.tensors.items() if t.chunks and not _is_bare(t, t.chunks[0])}
    mark_ties(tensors, archived)
    listed = {name_of(file.url): file for file in storage.list(folder, recursive=False)}
    side_files = {
        name: Saved.whole(storage, listed[name])
        for name in sorted(listed.keys() - files.keys())
        if not _NOT_SIDE_FILES.fullmatch(name)
    }
    losses = ["the values that are not tensors"] if index.items else []
    if side_files:
        losses.append(f"the files {first_few(side_files)}")
    extras = DcpExtras(index, files, side_files)
    return Checkpoint(
        folder,
        "dcp",
        tensors,
        [folder],
        extras=extras,
        losses=losses,
        slots=_find_slots(index),
        entries=lambda: extras.values.entries(),
        writing_memory=_INDEX_GROWTH * pickle.writing_memory,
    )


def _index_file(storage: Storage, folder: str) -> FileInfo:
    file = storage.find(child(folder, INDEX_NAME))
    if file is None and storage.find(child(folder, f"__0{INDEX_NAME}")):
        raise UnsupportedError(
            f"{folder} has an index for each rank, and none for the whole checkpoint. "
            "Save it without `use_collectives=False`."
        )
    if file is None:
        raise damaged(folder, f"it has no {INDEX_NAME}, the hidden file that is saved last")
    return file


def _find_files(storage: Storage, index_url: str, spans: Sequence[ChunkSpan]) -> dict[str, Saved]:
    files: dict[str, Saved] = {}
    for span in spans:
        if span.file not in files:
            sound = span.file.isprintable() and len(span.file) < 250
            file = storage.find(named_by(index_url, span.file)) if sound else None
            if file is None:
                raise damaged(parent(index_url), f"its shard {span.file[:250]!r} is missing")
            files[span.file] = Saved.whole(storage, file)
        file, end = files[span.file].file, span.offset + span.size
        if end > file.size:
            raise damaged(file.url, f"it is truncated to {file.size:,} bytes, of at least {end:,}")
    return files


def _is_bare(stated: DcpTensor, chunk: Chunk) -> bool:
    """Under `SAFETENSORS`, a span has the size of the values, and the offset of their header."""
    return math.prod(chunk.shape) * stated.dtype.itemsize == chunk.span.size


def _open_tensor(
    files: Mapping[str, Saved],
    shard_at: Callable[[str, int], Mapping[str, Tensor]],
    name: str,
    stated: DcpTensor,
    folder: str,
) -> Tensor:
    bare = [chunk.span.file for chunk in stated.chunks if _is_bare(stated, chunk)]
    if len(set(bare)) < len(bare):
        raise UnsupportedError(
            f"{folder} has lost chunks of {name!r}: with SAFETENSORS, PyTorch keeps only one for "
            "each tensor and file. Save it with the default `serialization_format`."
        )
    tiles = []
    for chunk in stated.chunks:
        if math.prod(chunk.shape) * stated.dtype.itemsize > chunk.span.size:
            raise damaged(folder, f"a chunk of {name!r} has too few bytes for its shape")
        box = tuple(slice(at, at + n) for at, n in zip(chunk.corner, chunk.shape, strict=True))
        source = files[chunk.span.file].part(chunk.span.offset, chunk.span.size)
        tile: Tensor | None = StoredChunk(source, name, chunk.shape, stated.dtype)
        if _is_bare(stated, chunk):
            tile = shard_at(chunk.span.file, chunk.span.offset).get(name)
        if tile is None or tile.shape != chunk.shape:
            raise damaged(source.file.url, f"it lacks the chunk of {name!r} that the index states")
        tiles.append((box, tile))
    if math.prod(size or 1 for size in stated.shape) * stated.dtype.itemsize >= 1 << 62:
        raise damaged(folder, f"tensor {name!r} has an impossible shape")
    tiled = TiledTensor(f"tensor {name!r} in {folder}", stated.shape, stated.dtype, tiles)
    return tiles[0][1] if len(tiles) == 1 else tiled


def _find_slots(index: DcpIndex) -> dict[str, Slot]:
    """State under an optimizer, which shows by its `param_groups`."""
    optimizers = {
        path[: path.index("param_groups")]
        for path in index.paths.values()
        if "param_groups" in path
    }
    slots = {}
    for name in index.tensors:
        path = index.paths.get(name, ())
        for at in range(len(path) - 2):
            if path[at] == "state" and path[:at] in optimizers:
                parameter, role = str(path[at + 1]), ".".join(map(str, path[at + 2 :]))
                slots[name] = Slot(None if parameter.isdigit() else parameter, role)
    return slots
