"""Lay out a finished step, each array as a folder of plain zarr v2 chunks.

That is Orbax's own layout under `use_ocdbt=False`, and any machine may write a chunk of it.
"""

import json
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.orbax.arrays import V2_DOCUMENT, V2_TYPES, v2_key
from warmstart._checkpoints.orbax.reader import OrbaxExtras
from warmstart._checkpoints.orbax.steps import (
    COMMIT,
    OCDBT,
    SHARDING,
    STEP,
    STEP_FILES,
    STEP_NAME,
    STRINGS,
    TREE,
)
from warmstart._checkpoints.orbax.trees import (
    DICT,
    SEQUENCE,
    Keys,
    Leaf,
    Tree,
    fitted,
    tree_documents,
)
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._checkpoints.zarr.writing import CHUNK_BYTES, chunk_shape
from warmstart._core.arrays import Array, bytes_of
from warmstart._core.boxes import Shape, count_blocks
from warmstart._core.crc import Bytes
from warmstart._core.errors import OutputFormatError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile, Segment, Streamed
from warmstart._core.phrases import first_few
from warmstart._core.urls import child, name_of, parent

_TYPE_NAMES = {name: stored for stored, name in V2_TYPES.items()}
_ARRAY = {"value_type": "np.ndarray", "skip_deserialize": False}
_NONE = {"value_type": "None", "skip_deserialize": True}
_NEW_STEP = {
    "item_handlers": "orbax.checkpoint._src.handlers.standard_checkpoint_handler."
    "StandardCheckpointHandler",
    "init_timestamp_nsecs": 0,
    "commit_timestamp_nsecs": 0,
}
_FILE_NAMES = (*STEP_FILES, OCDBT, SHARDING, STRINGS, "array_metadatas", "warmstart.json")
_COMMITTED = b"Checkpoint commit was successful\n"


@dataclass(frozen=True)
class _Chunks:
    url: str
    chunk: Shape
    size: int

    def claims(self, url: str) -> bool:
        return parent(url) == self.url

    def encode(self, index: Shape, block: Array) -> tuple[str, Sequence[Bytes]]:
        padding = bytes((math.prod(self.chunk) - block.size) * block.itemsize)
        return child(self.url, v2_key(index)), (bytes_of(np.ascontiguousarray(block)), padding)


def lay_out(request: OutputRequest) -> Layout:
    check_dtypes(request.tensors, _TYPE_NAMES, "Orbax")
    extras = request.source.extras if isinstance(request.source.extras, OrbaxExtras) else None
    url, trees = _step_url(request.url, extras), extras.trees if extras else [Tree()]
    edits = extras.documents.edited(request) if extras else {}
    origins = {tree.prefix + name: leaf for tree in trees for name, leaf in tree.leaves.items()}
    homes = {tensor.name: _home(tensor.name, trees) for tensor in request.tensors}
    contents: dict[str, Segment] = {}
    chunked, unsharded, emptied = {}, {}, []
    for tree in trees:
        tensors = {t.name[len(tree.prefix) :]: t for t in request.tensors if homes[t.name] is tree}
        leaves = {}
        for name, keys in _keys_of(tensors, tree).items():
            tensor, folder = tensors[name], child(url, tree.folder + name)
            chunk = chunk_shape(tensor, min(request.max_chunk_bytes, CHUNK_BYTES))
            size = count_blocks(tensor.shape, chunk) * math.prod(chunk) * tensor.dtype.itemsize
            chunked[tensor.name] = _Chunks(folder, chunk, size)
            contents[child(folder, V2_DOCUMENT)] = _json(_array_document(tensor, chunk))
            origin = origins.get(tensor.sources[0], Leaf(keys, _ARRAY))
            leaves[name], count = fitted(replace(origin, keys=keys), tensor.shape, chunk)
            if count:
                unsharded[tensor.name] = count
        leaves |= extras.documents.texts(tree, request) if extras else {}
        if not leaves and tree.folder and any(not leaf.is_empty for leaf in tree.leaves.values()):
            emptied.append(tree.folder.rstrip("/"))
            continue
        document = dict(edits.get(tree.folder, tree.document))
        if leaves.keys() != {name for name, leaf in tree.leaves.items() if not leaf.is_empty}:
            document.pop("value_metadata_tree", None)  # It only adds the containers' classes.
        for name, content in tree_documents(document, _with_empty(leaves, tree)).items():
            contents[child(url, tree.folder + name)] = _json(content)
        if tree.folder:
            contents[child(url, tree.folder + COMMIT)] = _COMMITTED
    if unsharded:
        notice(
            f"{first_few(unsharded)} no longer divide into {max(unsharded.values())} shards, so "
            "the output records that axis as not sharded. Set `pad_to_multiple` in `new` to keep "
            "the shards."
        )
    step: Mapping[str, Any] = _NEW_STEP
    if extras:
        contents |= _carried(request, extras, url, edits)
        step = edits.get(STEP, extras.documents.step_document)
    if isinstance(handlers := step.get("item_handlers"), dict):
        step = {**step, "item_handlers": {k: v for k, v in handlers.items() if k not in emptied}}
    if step:
        contents[child(url, STEP)] = _json(step)
    # Published last: on an object store, Orbax takes a step without it to be unfinished.
    contents[child(url, COMMIT)] = _COMMITTED
    files = [PackedFile(path, [content]) for path, content in contents.items()]
    return Layout((request.url,), is_folder=True, files=files, chunked=chunked)


def _step_url(output: str, extras: OrbaxExtras | None) -> str:
    """A manager's folder gives a manager's folder, unless only the output is named like a step."""
    if extras is None or extras.step.root is None:
        return output
    is_step = STEP_NAME.fullmatch(name_of(output))
    old = STEP_NAME.fullmatch(name_of(extras.step.url))
    root = STEP_NAME.fullmatch(name_of(extras.step.root))
    if (
        is_step
        and old
        and is_step[1] == old[1]
        and (not root or parent(output) == extras.step.root)
    ):
        return output
    return child(output, name_of(extras.step.url))


def _carried(
    request: OutputRequest, extras: OrbaxExtras, url: str, edits: Mapping[str, Any]
) -> dict[str, Segment]:
    files = {
        child(url, path): f for path, f in extras.carried.items() if path not in (STEP, COMMIT)
    }
    if url != request.url:
        files |= {child(request.url, path): file for path, file in extras.step.root_files.items()}
    if extras.strangers:
        notice(
            f"{first_few(extras.strangers)} in {extras.step.url} are not Orbax's, and not copied."
        )
    return {
        place: _json(edits[file.url])
        if file.url in edits
        else Streamed(file.size, FileRange.whole(request.storage, file).pieces)
        for place, file in files.items()
    }


def _json(document: object) -> bytes:
    return json.dumps(document).encode()


def _array_document(tensor: OutputTensor, chunk: Shape) -> dict[str, Any]:
    return {
        "chunks": chunk,
        "compressor": None,
        "dimension_separator": ".",
        "dtype": _TYPE_NAMES[tensor.dtype.name],
        "fill_value": None,
        "filters": None,
        "order": "C",
        "shape": list(map(int, tensor.shape)),
        "zarr_format": 2,
    }


def _home(name: str, trees: Sequence[Tree]) -> Tree:
    if homes := [tree for tree in trees if name.startswith(tree.prefix)]:
        return max(homes, key=lambda tree: len(tree.prefix))
    raise OutputFormatError(
        f"The tensor {name!r} would be in none of the checkpoint's items. Rename it to begin with "
        f"one of {first_few([tree.prefix for tree in trees])}."
    )


def _ways(keys: Keys) -> Iterator[Keys]:
    """To each container that holds the leaf, the root aside, and to the leaf itself."""
    return (keys[: depth + 1] for depth in range(len(keys)))


def _keys_of(tensors: Mapping[str, OutputTensor], tree: Tree) -> dict[str, Keys]:
    """A new name is cut at its dots, and goes into the source's containers as far as they lead."""
    known = {Leaf(way, {}).name: way for leaf in tree.leaves.values() for way in _ways(leaf.keys)}
    found = {}
    for name in tensors:
        _check_folder_name(name, tensors)
        keys: Keys = ()
        start = 0
        for end in [at for at, character in enumerate(f"{name}.") if character == "."]:
            done = name[:end]
            if end == len(name) or done not in tensors:  # No leaf can hold another.
                keys, start = known.get(done) or (*keys, (name[start:end], DICT)), end + 1
        found[name] = keys
    kinds = {way[:-1]: way[-1][1] for way in known.values()}
    for name, keys in found.items():
        if any(kinds.get(way[:-1], DICT) != way[-1][1] for way in _ways(keys)):
            raise OutputFormatError(
                f"The tensor {name!r} would be a new member of a list in the Orbax tree. "
                "Rename the whole list, or keep its positions."
            )
    return found


def _check_folder_name(name: str, names: Container[str]) -> None:
    parts = name.split("/")
    is_file = parts[0] in _FILE_NAMES or TREE in parts
    is_chunk = any(
        "/".join(parts[:at]) in names and parts[at].strip("0123456789.") in ("", "zarray")
        for at in range(1, len(parts))
    )
    is_odd = any(
        part in ("", ".", "..") or len(part.encode(errors="replace")) > 255 for part in parts
    )
    if is_file or is_chunk or is_odd or not name.isprintable():
        raise OutputFormatError(
            f"Orbax keeps each array in a folder of its name, and {name!r:.200} cannot be one. "
            "Give it another with `rename`, or write zarr instead."
        )


def _with_empty(leaves: Mapping[str, Leaf], tree: Tree) -> list[Leaf]:
    """Adds the empty nodes beside what is kept, and None for each gap in a list."""
    held = {way for leaf in leaves.values() for way in _ways(leaf.keys)}
    before = {way for leaf in tree.leaves.values() if not leaf.is_empty for way in _ways(leaf.keys)}
    gone = before - held
    empty = (f for f in tree.leaves.values() if f.is_empty and f.keys not in held)
    kept = [*leaves.values(), *(leaf for leaf in empty if gone.isdisjoint(_ways(leaf.keys)))]
    held = {way for leaf in kept for way in _ways(leaf.keys)}
    lists = {way[:-1] for way in held if way[-1][1] == SEQUENCE}
    kept += [Leaf(way, _NONE) for way in gone if way[-1][1] == SEQUENCE and way[:-1] in lists]
    # Orbax builds each list in this order.
    places = {way: at for at, f in enumerate(tree.leaves.values()) for way in _ways(f.keys)}
    return sorted(kept, key=lambda leaf: [places.get(w, len(places)) for w in _ways(leaf.keys)])
