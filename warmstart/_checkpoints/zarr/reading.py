"""Find the arrays of a zarr store: one bare array, or those of nested groups.

The store is listed here. zarr's own walk passes over whatever lies in a folder without metadata,
and stops at the first array of a type that it does not know.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import NUMERIC_TYPES, dtype_named
from warmstart._checkpoints.entries.json_maps import with_settings
from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.files.json_index import are_sizes, parse_object
from warmstart._checkpoints.files.stored import is_possible
from warmstart._checkpoints.model import Checkpoint, Probe
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._checkpoints.zarr.chunks import ChunkedTensor, ChunkListing
from warmstart._checkpoints.zarr.plain import PlainTensor, plain_document, plain_key
from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, Shape
from warmstart._core.errors import CorruptCheckpointError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._core.sizes import MIB
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child, name_of, parent
from warmstart._storage.reading import read_bytes

MARK = "warmstart"
"""The attribute on what we wrote. It promises that every chunk is stored."""
V2_DIMENSIONS = "_ARRAY_DIMENSIONS"
"""The attribute in which xarray keeps what v3 calls `dimension_names`."""
V3_DOCUMENT = "zarr.json"
DOCUMENTS = (V3_DOCUMENT, ".zarray", ".zgroup")
"""The files that make a folder an array or a group. The first one present counts."""
MAX_DOCUMENT_BYTES = 64 * MIB
_CHUNK_KEY = re.compile(r"(?:^|/)(?:c(?:[./]\d+)*|\d+(?:\.\d+)+|\d+(?:/\d+)*)$")


@dataclass(frozen=True)
class ZarrNode:
    """An array or a group."""

    document: Mapping[str, Any]
    document_url: str
    is_array: bool
    attributes: Mapping[str, Any]
    """The user's own."""
    mark: Mapping[str, Any] | None
    is_consolidated: bool


@dataclass(frozen=True)
class ZarrExtras:
    groups: Mapping[str, ZarrNode]
    """By path; the root's is empty."""
    arrays: Mapping[str, ZarrNode]
    """By tensor name."""
    is_consolidated: bool = False


def recognises(probe: Probe) -> bool:
    return probe.has_mark(*DOCUMENTS)


def owns_file(name: str, exists: Callable[[str], bool]) -> bool:
    if not any(map(exists, DOCUMENTS)):
        return False
    chunk = re.fullmatch(r"(.*/)?c(?:[./]\d+)*", name)
    if chunk and exists(f"{chunk[1] or ''}{V3_DOCUMENT}"):
        return True
    folders = (name[: cut.end()] for cut in re.finditer("^|/", name))
    return (name_of(name) in (*DOCUMENTS, ".zattrs", ".zmetadata") and exists(name)) or any(
        re.fullmatch(r"\d+(?:[./]\d+)*", name.removeprefix(folder)) and exists(f"{folder}.zarray")
        for folder in folders
    )


def read(probe: Probe) -> Checkpoint:
    storage, url = probe.storage, probe.folder
    documents = (storage.find(child(url, name)) for name in DOCUMENTS)
    root = _read_node(storage, next(filter(None, documents)))
    nodes, lost = ({"": root}, []) if root.is_array else _members(storage, url, root)
    arrays: dict[str, ZarrNode] = {}
    tensors = {}
    for path, node in nodes.items():
        if node.is_array:
            name = _tensor_name(path, node)
            if name in arrays:
                raise damaged(node.document_url, f"another array is also called {name!r}")
            arrays[name] = node
            tensors[name] = _tensor(storage, node)
    described = any(n.attributes or n.document.get("dimension_names") for n in nodes.values())
    groups = {path: node for path, node in nodes.items() if not node.is_array}
    is_consolidated = root.is_consolidated or storage.find(child(url, ".zmetadata")) is not None
    extras = ZarrExtras(groups, arrays, is_consolidated)
    losses = ["the zarr attributes"] if described else []
    # What is lost counts as an entry too, so that `exclude` can name it.
    entries = dict.fromkeys(lost, Entry()) | {
        name: entry
        for owner, node in (*groups.items(), *arrays.items())
        for key, value in node.attributes.items()
        if key != V2_DIMENSIONS
        for name, entry in with_settings(entry_name(owner, key), value).items()
    }
    return Checkpoint(url, "zarr", tensors, [url], extras, losses, entries=entries.copy, lost=lost)


def entry_name(owner: str, key: str) -> str:
    """An attribute's name, given its group's path or its array's name."""
    return f"{owner}.attrs.{key}".removeprefix(".")


def _tensor_name(path: str, node: ZarrNode) -> str:
    """The array's path, with the last part as it was before we escaped it."""
    group, slash, last = path.rpartition("/")
    return f"{group}{slash}{(node.mark or {}).get('name', last)}" if path else "array"


def _members(storage: Storage, url: str, root: ZarrNode) -> tuple[dict[str, ZarrNode], list[str]]:
    """The nodes, in the order in which we wrote them, and the folders that have only chunks."""
    found: dict[str, dict[str, FileInfo]] = {}
    with_chunks = set()
    for file in storage.list(url):
        key = file.url[len(url) :].lstrip("/")
        path, _, name = key.rpartition("/")
        if name in DOCUMENTS:
            found.setdefault(path, {})[name] = file
        elif chunk := _CHUNK_KEY.search(key):
            with_chunks.add(key[: chunk.start()])
    written = (root.mark or {}).get("arrays", [])
    if not isinstance(written, list) or not all(isinstance(path, str) for path in written):
        raise damaged(root.document_url, f"its attribute {MARK!r} lists no arrays")
    if lost := [path for path in written if path not in found]:
        raise _incomplete(url, f"the arrays {first_few(lost)}")
    nodes = {"": root}
    for path in [*written, *sorted(found)]:
        if path not in nodes:
            document = next(found[path][name] for name in DOCUMENTS if name in found[path])
            nodes[path] = _read_node(storage, document)
    if orphans := sorted(with_chunks - nodes.keys()):
        notice(f"In {url}, {first_few(orphans)} look like arrays that have lost their metadata.")
    return nodes, orphans


def _read_node(storage: Storage, file: FileInfo) -> ZarrNode:
    document = _read_document(storage, file)
    if name_of(file.url) == V3_DOCUMENT:
        kind, attributes = document.get("node_type"), document.get("attributes") or {}
    else:
        kind = "array" if name_of(file.url) == ".zarray" else "group"
        beside = storage.find(child(parent(file.url), ".zattrs"))
        attributes = _read_document(storage, beside) if beside else {}
    if kind not in ("array", "group") or not isinstance(attributes, dict):
        raise damaged(file.url, "it describes neither an array nor a group")
    mark = attributes.pop(MARK) if isinstance(attributes.get(MARK), dict) else None
    is_consolidated = bool(document.pop("consolidated_metadata", None))
    return ZarrNode(document, file.url, kind == "array", attributes, mark, is_consolidated)


def _read_document(storage: Storage, file: FileInfo) -> dict[str, Any]:
    check_size(
        file.url, file.size, MAX_DOCUMENT_BYTES, "Move large attributes into arrays or files."
    )
    return parse_object(read_bytes(storage, file), file.url, "its content")


def _tensor(storage: Storage, node: ZarrNode) -> Tensor:
    url, shape = parent(node.document_url), node.document.get("shape")
    if not are_sizes(shape) or not is_possible(shape):
        raise damaged(node.document_url, "it states no possible shape")
    tensor = _as_written(storage, url, node) if node.mark is not None else None
    if tensor is None:
        from warmstart._checkpoints.zarr.library import open_array

        tensor = open_array(storage, node.document_url, node.document)
    if tensor is None:
        return OpaqueTensor(url, tuple(shape))
    if tensor.num_absent and node.mark is not None:
        raise _incomplete(url, f"{tensor.num_absent:,} of its {tensor.num_chunks:,} chunks")
    if absence := tensor.absence():
        notice(f"{absence} zarr leaves out chunks that hold only that value.")
    elif tensor.hides_absent_chunks:
        notice(
            f"{url} may lack chunks inside its encoded shards, which are read as its fill value."
        )
    return tensor


def _as_written(storage: Storage, url: str, node: ZarrNode) -> ChunkedTensor | None:
    """The array, if its metadata is still just what we write. No fill value will be read."""
    match stated := node.document:
        case {"data_type": str(name), "chunk_grid": {"configuration": {"chunk_shape": chunk}}} if (
            name in NUMERIC_TYPES and are_sizes(chunk) and all(chunk)
        ):
            shape, step = tuple(stated["shape"]), tuple(chunk)
            ours = plain_document(shape, step, name, stated.get("fill_value"))
            rest = {k: v for k, v in stated.items() if k not in ("attributes", "dimension_names")}
            if rest == ours and len(step) == len(shape):
                files = ChunkListing(storage, url, shape, step, plain_key)
                return PlainTensor(files, np.zeros((), dtype_named(name)), is_checked=True)
    return None


class OpaqueTensor(Tensor):
    """An array of strings, dates or records. It is listed, so that a job can leave it out."""

    def __init__(self, url: str, shape: Shape) -> None:
        self.shape, self.dtype, self._url = shape, np.dtype(object), url

    def read_into(self, box: Box, out: Array) -> None:
        raise UnsupportedError(
            f"{self._url} holds no numbers of a known type, and cannot be read. "
            "Leave it out with `exclude`."
        )


def _incomplete(url: str, what: str) -> CorruptCheckpointError:
    return CorruptCheckpointError(
        f"{url} lacks {what}, though it was written whole. Copy it again; or, if it was edited "
        f"on purpose, delete its attribute {MARK!r}."
    )
