"""Lay out a bundle with one data shard. A sliced tensor is written whole.

TensorFlow restores a whole tensor into any partitioning, so the new model may choose its own.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._checkpoints.tf.entries import CODES, STRING, TYPE_NAMES, BundleEntry, shard_url
from warmstart._checkpoints.tf.graph_editing import follow_tensors, unmoved_by_renames
from warmstart._checkpoints.tf.object_graph import GRAPH_KEY
from warmstart._checkpoints.tf.prefix import INDEX_SUFFIX, SHARD_SUFFIX
from warmstart._checkpoints.tf.protos import BundleHeaderProto as Header
from warmstart._checkpoints.tf.protos import VersionDef
from warmstart._checkpoints.tf.reader import Bundle
from warmstart._checkpoints.tf.strings import BytesTensor, encode_strings
from warmstart._checkpoints.tf.table import encode_table
from warmstart._core.errors import OutputFormatError, OutsideRootsError
from warmstart._core.findings import notice
from warmstart._core.layout import (
    Computed,
    Layout,
    OutputTensor,
    PackedFile,
    Segment,
    Streamed,
    TensorBytes,
    segment_size,
)
from warmstart._core.phrases import first_few
from warmstart._core.protobuf import field
from warmstart._core.storage import Storage
from warmstart._core.urls import child, parent

_HEADER = field(Header.NUM_SHARDS, 1) + field(Header.VERSION, field(VersionDef.PRODUCER, 1))


def lay_out(request: OutputRequest) -> Layout:
    prefix = request.url.removesuffix(INDEX_SUFFIX)
    if request.storage.is_folder(prefix):
        raise OutputFormatError(
            f"{prefix} is a folder, but a TensorFlow output is a prefix for file names. "
            f"Name one inside it, such as {child(prefix, 'model')}."
        )
    segments: list[Segment] = []
    entries: dict[str, BundleEntry] = {}
    summed_as: dict[str, str] = {}
    offset = 0
    for tensor in request.tensors:
        code = _dtype_code(tensor, request)
        if tensor.alias_of in summed_as:
            entries[tensor.name] = entries[tensor.alias_of]
            summed_as[tensor.name] = summed_as[tensor.alias_of]
            continue
        segment: Segment = TensorBytes(tensor.name, tensor.nbytes)
        crc = 0
        if tensor.dtype.hasobject:
            segment, crc = _carry_over(tensor, request)
        elif tensor.nbytes:
            summed_as[tensor.name] = tensor.name
        size = segment_size(segment)
        entries[tensor.name] = BundleEntry(code, tensor.shape, 0, offset, size, crc)
        segments.append(segment)
        offset += size

    def make_index(checksums: Mapping[str, int]) -> bytes:
        summed = {name: replace(entries[name], crc=checksums[by]) for name, by in summed_as.items()}
        return _encode_index(entries | summed)

    data = PackedFile(shard_url(prefix, 0, 1), segments)
    index = PackedFile(prefix + INDEX_SUFFIX, [Computed(len(_encode_index(entries)), make_index)])
    stale = [url for url in _existing_shards(request.earlier, prefix) if url != data.url]
    urls = (data.url, *stale, index.url)
    _check_attribute_paths(request)
    if _has_state_file(request.storage, prefix):
        notice(
            f"The `checkpoint` file beside {prefix} is not changed, so restore by that prefix: "
            "`tf.train.latest_checkpoint` does not find the output."
        )
    return Layout(urls, is_folder=False, files=[data, index])


def _check_attribute_paths(request: OutputRequest) -> None:
    bundle = request.source.extras
    if not (isinstance(bundle, Bundle) and bundle.graph):
        return
    if names := unmoved_by_renames([t for t in request.tensors if t.sources]):
        notice(
            f"The new names {first_few(names)} do not end in /.ATTRIBUTES/VARIABLE_VALUE, so they "
            "can be read by name only, and `tf.train.Checkpoint` fails on them. Keep that ending "
            "if it should restore them."
        )


def _encode_index(entries: Mapping[str, BundleEntry]) -> bytes:
    table = {name.encode("utf-8", "surrogateescape"): e.encode() for name, e in entries.items()}
    return encode_table({b"": _HEADER, **table})


def _dtype_code(tensor: OutputTensor, request: OutputRequest) -> int:
    if not tensor.name or tensor.name.startswith("\0"):
        raise OutputFormatError(
            f"A TensorFlow checkpoint cannot hold a tensor named {tensor.name!r}. "
            "Give it another name with `rename`."
        )
    bundle = request.source.extras
    if isinstance(bundle, Bundle):
        for code in (bundle.codes[name] for name in tensor.sources if name in bundle.codes):
            if TYPE_NAMES[code] == tensor.dtype.name:
                return code
    check_dtypes([tensor], CODES.keys() - {"object"}, "a TensorFlow output")
    return CODES[tensor.dtype.name]


def _carry_over(tensor: OutputTensor, request: OutputRequest) -> tuple[Segment, int]:
    """The stored form of a tensor of strings or variants, and its checksum."""
    source, (name,) = request.source, tensor.sources
    bundle, stored = source.extras, source.tensors[name]
    assert isinstance(bundle, Bundle)
    for made in request.replacements.values():
        if name in made.tensors:
            return encode_strings(made.tensors[name].read().ravel().tolist())
    if name == GRAPH_KEY and bundle.graph:
        graph = follow_tensors(bundle.graph, source.tensors.keys(), request.tensors)
        if graph != bundle.graph:
            return encode_strings([graph.encode()])
    if isinstance(stored, BytesTensor):
        return Streamed(stored.entry.size, stored.checked_bytes), stored.entry.crc
    if bundle.codes[name] != STRING:
        raise OutputFormatError(
            f"Tensor {name!r} holds variants in slices, which cannot be joined. "
            "Leave it out with `exclude`."
        )
    return encode_strings(stored.read().ravel().tolist())


def _has_state_file(storage: Storage, prefix: str) -> bool:
    with suppress(OutsideRootsError):
        return storage.find(child(parent(prefix), "checkpoint")) is not None
    return False


def _existing_shards(storage: Storage, prefix: str) -> list[str]:
    pattern = re.compile(re.escape(prefix) + SHARD_SUFFIX)
    found = []
    # A stale shard only wastes space, so another's link in the folder must not fail the job.
    with suppress(OutsideRootsError):
        for file in storage.list(parent(prefix), recursive=False):
            if pattern.fullmatch(file.url):
                found.append(file.url)
    return sorted(found)
