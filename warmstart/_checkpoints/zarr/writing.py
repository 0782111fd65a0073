"""Lay out a zarr v3 store: plain chunks, each with a checksum, which any machine may write."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import NUMERIC_TYPES
from warmstart._checkpoints.entries.json_maps import edited
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._checkpoints.zarr.plain import plain_document, plain_key
from warmstart._checkpoints.zarr.reading import (
    DOCUMENTS,
    MARK,
    V2_DIMENSIONS,
    V3_DOCUMENT,
    ZarrExtras,
    ZarrNode,
    entry_name,
)
from warmstart._core.arrays import Array, bytes_of
from warmstart._core.boxes import Shape, contiguous_shape, count_blocks
from warmstart._core.crc import Bytes, crc_of
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile
from warmstart._core.phrases import first_few
from warmstart._core.sizes import MIB
from warmstart._core.urls import child, is_within

CHUNK_BYTES = 8 * MIB
"""A reader holds a whole chunk to check it, so this weighs on the budget of the next job."""
_RESERVED = frozenset({"", ".", "..", ".zattrs", ".zmetadata", "warmstart.json", *DOCUMENTS})
_MAX_PATH_BYTES = 250


@dataclass(frozen=True)
class PlainChunks:
    url: str
    chunk: Shape
    size: int

    def claims(self, url: str) -> bool:
        return is_within(url, child(self.url, plain_key(())))

    def encode(self, index: Shape, block: Array) -> tuple[str, Sequence[Bytes]]:
        # An edge chunk is stored at full size. Being a row-major run, it only lacks its tail.
        values = bytes_of(np.ascontiguousarray(block))
        padding = bytes((math.prod(self.chunk) - block.size) * block.itemsize)
        crc = crc_of("crc32c", padding, crc_of("crc32c", values))
        return child(self.url, plain_key(index)), (values, padding + crc.to_bytes(4, "little"))


def lay_out(request: OutputRequest) -> Layout:
    check_dtypes(request.tensors, NUMERIC_TYPES, "a zarr output")
    source = request.source.extras
    extras = source if isinstance(source, ZarrExtras) else ZarrExtras({}, {})
    old_groups, old_arrays = (_edited(n, request) for n in (extras.groups, extras.arrays))
    names = [tensor.name for tensor in request.tensors]
    bare = names == ["array"] and not extras.groups
    paths = {"array": ""} if bare else _paths(names)
    documents, chunked = {}, {}
    for tensor in request.tensors:
        path = paths[tensor.name]
        chunk = chunk_shape(tensor, min(request.max_chunk_bytes, CHUNK_BYTES))
        size = count_blocks(tensor.shape, chunk) * (math.prod(chunk) * tensor.dtype.itemsize + 4)
        url = child(request.url, path).rstrip("/")
        chunked[tensor.name] = PlainChunks(url, chunk, size)
        mark = {} if bare or path == tensor.name else {"name": tensor.name}
        old = old_arrays.get(tensor.sources[0]) if len(tensor.sources) == 1 else None
        documents[path] = _array_document(tensor, chunk, mark, old)
    if not bare:
        groups = {group for path in paths.values() for group in _ancestors(path)}
        for path in [*sorted(groups), ""]:
            attributes = dict(old_groups[path].attributes) if path in old_groups else {}
            if not path:
                attributes[MARK] = {"arrays": list(paths.values())}
            documents[path] = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
        if extras.is_consolidated:
            members = {path: document for path, document in documents.items() if path}
            consolidated = {"kind": "inline", "must_understand": False, "metadata": members}
            documents[""]["consolidated_metadata"] = consolidated
    files = [
        PackedFile(child(child(request.url, path), V3_DOCUMENT), [_json_bytes(document)])
        for path, document in documents.items()
    ]
    lost = [path for path, n in old_groups.items() if n.attributes and path not in documents]
    if lost:
        notice(f"The groups {first_few(lost)} hold no tensor, so their attributes are left out.")
    return Layout((request.url,), is_folder=True, files=files, chunked=chunked)


def _edited(nodes: Mapping[str, ZarrNode], request: OutputRequest) -> dict[str, ZarrNode]:
    return {
        owner: replace(
            node, attributes=edited(node.attributes, partial(entry_name, owner), request)
        )
        for owner, node in nodes.items()
    }


def _json_bytes(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2).encode() + b"\n"


def chunk_shape(tensor: OutputTensor, max_bytes: int) -> Shape:
    """The largest runs that fit, evened out so that the last chunk needs little padding."""
    largest = contiguous_shape(tensor.shape, max_bytes // tensor.dtype.itemsize)
    return tuple(
        int(-(-size // -(-size // step))) if size else 1
        for size, step in zip(tensor.shape, largest, strict=True)
    )


def _array_document(
    tensor: OutputTensor, chunk: Shape, mark: Mapping[str, str], old: ZarrNode | None
) -> dict[str, Any]:
    document = plain_document(tensor.shape, chunk, tensor.dtype.name, _zero(tensor.dtype))
    document["attributes"] = {**(old.attributes if old else {}), MARK: mark}
    # Versions 2 and 3 spell a number's fill value alike, but only 2 may leave it out.
    if old and old.document.get("fill_value") is not None:
        document["fill_value"] = old.document["fill_value"]
    labels = old and (old.document.get("dimension_names") or old.attributes.get(V2_DIMENSIONS))
    if isinstance(labels, list) and len(labels) == len(tensor.shape):
        document["dimension_names"] = labels
    return document


def _zero(dtype: np.dtype[Any]) -> object:
    if dtype.name == "float8_e8m0fnu":
        return "NaN"  # It has only powers of two.
    return [0.0, 0.0] if dtype.kind == "c" else np.zeros((), dtype).item()


def _paths(names: Sequence[str]) -> dict[str, str]:
    """Each name as its own path where zarr and every file system allow, else escaped."""
    groups: dict[str, str] = {}
    usable = [name for name in names if _is_usable(name)]
    for name in usable:
        for group in _ancestors(name):
            groups.setdefault(_folded(group), group)
    taken = set(groups)
    paths = {}
    for name in usable:
        spelt_alike = all(groups[_folded(group)] == group for group in _ancestors(name))
        if spelt_alike and _folded(name) not in taken:
            paths[name] = name
            taken.add(_folded(name))
    for name in names:
        if name not in paths:
            digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
            path = f"{re.sub(r'[^A-Za-z0-9.]+', '_', name).strip('._')[:100] or 'tensor'}-{digest}"
            while _folded(path) in taken:
                path += "_"
            paths[name] = path
            taken.add(_folded(path))
    return {name: paths[name] for name in names}


def _is_usable(name: str) -> bool:
    if not name.isprintable() or "\\" in name or len(name.encode()) > _MAX_PATH_BYTES:
        return False
    parts = _folded(name).split("/")
    return not any(part in _RESERVED or part.startswith("__") for part in parts)


def _ancestors(path: str) -> Iterator[str]:
    return (path[:at] for at, character in enumerate(path) if character == "/")


def _folded(path: str) -> str:
    """What a file system that ignores case sees."""
    return unicodedata.normalize("NFD", path).casefold()
