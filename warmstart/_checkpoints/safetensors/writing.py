"""Lay out a safetensors output: one file, or the same shards as the source has."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from warmstart._checkpoints.entries.json_maps import edited
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.safetensors.header import Shard, pack_shard
from warmstart._checkpoints.safetensors.reading import (
    INDEX_SUFFIX,
    SUFFIX,
    SafetensorsExtras,
    entry_name,
    read_index,
)
from warmstart._core.errors import WarmstartError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile
from warmstart._core.phrases import first_few
from warmstart._core.urls import child, name_of, parent


def lay_out(request: OutputRequest) -> Layout:
    extras = _extras(request)
    if not request.as_folder:
        if request.url.endswith(INDEX_SUFFIX):
            return _lay_out_beside_index(request, extras)
        _notice_other_files(request, extras)
        if extras.folder is None or request.url.lower().endswith(SUFFIX):
            return _lay_out_file(request, extras)
    return _lay_out_folder(request, extras)


def _lay_out_folder(request: OutputRequest, extras: SafetensorsExtras) -> Layout:
    """A folder with the source's weight files under their names, and nothing else."""
    groups = _by_shard(request, extras)
    files = [_pack(child(request.url, name), groups[name], name, extras) for name in groups]
    if extras.index_name is not None:
        # A folder is only found again by an index with the usual suffix.
        usual = extras.index_name.endswith(INDEX_SUFFIX)
        url = child(request.url, extras.index_name if usual else f"model{INDEX_SUFFIX}")
        files.append(_index_file(url, groups, request, extras))
    return Layout((request.url,), is_folder=True, files=files)


def _extras(request: OutputRequest) -> SafetensorsExtras:
    if isinstance(extras := request.source.extras, SafetensorsExtras):
        shards = {name: _edited(s, request) for name, s in extras.shards.items()}
        return replace(extras, shards=shards)
    # transformers reads this mark to tell which framework's layout the weights have.
    metadata = {"format": "pt"} if request.source.format in ("torch", "dcp") else None
    return SafetensorsExtras({f"model{SUFFIX}": Shard({}, metadata, {})}, {})


def _edited(shard: Shard, request: OutputRequest) -> Shard:
    return replace(shard, metadata=shard.metadata and edited(shard.metadata, entry_name, request))


def _lay_out_file(request: OutputRequest, extras: SafetensorsExtras) -> Layout:
    stated = [shard.metadata for shard in extras.shards.values() if shard.metadata is not None]
    merged = {key: text for metadata in reversed(stated) for key, text in metadata.items()}
    disputed = [
        key for key in merged if any(m.get(key, merged[key]) != merged[key] for m in stated)
    ]
    if disputed:
        notice(f"The shards differ in the metadata {first_few(disputed)}; the first value is kept.")
    file = pack_shard(request.url, request.tensors, merged if stated else None, extras.packed)
    return Layout((request.url,), is_folder=False, files=[file])


def _lay_out_beside_index(request: OutputRequest, extras: SafetensorsExtras) -> Layout:
    groups = _by_shard(request, extras)
    stem = name_of(request.url).removesuffix(INDEX_SUFFIX)
    files, renamed = [], {}
    for number, (old_name, tensors) in enumerate(groups.items(), 1):
        name = f"{stem}-{number:05}-of-{len(groups):05}{SUFFIX}"
        files.append(_pack(child(parent(request.url), name), tensors, old_name, extras))
        renamed[name] = tensors
    files.append(_index_file(request.url, renamed, request, extras))
    urls = dict.fromkeys([*_replaced_shards(request, stem), *(file.url for file in files)])
    return Layout(tuple(urls), is_folder=False, files=files)


def _replaced_shards(request: OutputRequest, stem: str) -> list[str]:
    """The files that the index at the output's path has for its own."""
    with suppress(WarmstartError):
        if index := request.earlier.find(request.url):
            names = set(read_index(request.earlier, index)[1].values())
            own = re.compile(rf"{re.escape(stem)}-\d+-of-\d+{SUFFIX}")
            return [
                child(parent(request.url), name) for name in sorted(filter(own.fullmatch, names))
            ]
    return []


def _by_shard(request: OutputRequest, extras: SafetensorsExtras) -> dict[str, list[OutputTensor]]:
    """Each tensor goes where its source was. An emptied shard stays: the others' names count it."""
    groups: dict[str, list[OutputTensor]] = {name: [] for name in extras.shards}
    last = next(reversed(groups), f"model{SUFFIX}")
    for tensor in request.tensors:
        shards = (extras.shard_of[name] for name in tensor.sources if name in extras.shard_of)
        groups.setdefault(next(shards, last), []).append(tensor)
    return groups


def _pack(
    url: str, tensors: Sequence[OutputTensor], old_name: str, extras: SafetensorsExtras
) -> PackedFile:
    metadata = extras.shards[old_name].metadata if old_name in extras.shards else None
    return pack_shard(url, tensors, metadata, extras.packed)


def _index_file(
    url: str,
    groups: Mapping[str, Sequence[OutputTensor]],
    request: OutputRequest,
    extras: SafetensorsExtras,
) -> PackedFile:
    stated = extras.index.get("metadata")
    metadata = dict(stated) if isinstance(stated, dict) else {}
    metadata["total_size"] = sum(tensor.nbytes for tensor in request.tensors)
    if isinstance(metadata.get("total_parameters"), int):
        # The stated count leaves out buffers, which the file does not mark, so it is adjusted.
        old = sum(math.prod(tensor.shape) for tensor in request.source.tensors.values())
        new = sum(math.prod(tensor.shape) for tensor in request.tensors)
        metadata["total_parameters"] = max(0, metadata["total_parameters"] + new - old)
    shard_of = {tensor.name: name for name, tensors in groups.items() for tensor in tensors}
    weight_map = {tensor.name: shard_of[tensor.name] for tensor in request.tensors}
    index = {**extras.index, "metadata": metadata, "weight_map": weight_map}
    return PackedFile(url, [json.dumps(index, indent=2).encode() + b"\n"])


def _notice_other_files(request: OutputRequest, extras: SafetensorsExtras) -> None:
    if extras.folder is None:
        return
    files = request.storage.list(extras.folder, recursive=False)
    names = [name_of(file.url) for file in files if file.url not in request.source.inputs]
    others = sorted(n for n in names if not n.startswith(".") and not n.endswith("warmstart.json"))
    is_model = {"config.json", "tokenizer.json"} <= {*others}
    if others:
        notice(
            f"Only the weights of {extras.folder} are written, not {first_few(others)}: a config "
            "or tokenizer may describe the old vocabulary. Copy and update what the model needs"
            f"{', or use `warmstart transplant`' * is_model}."
        )
