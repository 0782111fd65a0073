"""Find the files of a safetensors checkpoint, and join their tensors."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from warmstart._checkpoints.entries.json_maps import with_settings
from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.files.json_index import parse_object
from warmstart._checkpoints.model import Checkpoint, Probe
from warmstart._checkpoints.refusals import check_size, damaged
from warmstart._checkpoints.safetensors.header import (
    MAX_HEADER_BYTES,
    Shard,
    read_shard,
    starts_like_shard,
)
from warmstart._core.errors import UnknownFormatError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.urls import name_of, named_by, parent
from warmstart._storage.reading import read_bytes, stat

SUFFIX = ".safetensors"
INDEX_SUFFIX = ".safetensors.index.json"
_NUMBERED_SHARD = re.compile(r".*-\d+-of-0*([2-9]|[1-9]\d+)\.safetensors")


@dataclass(frozen=True)
class SafetensorsExtras:
    shards: Mapping[str, Shard]
    """By their names within the folder."""
    shard_of: Mapping[str, str]
    """For each tensor, the shard that it is read from."""
    folder: str | None = None
    """Set if the source is a folder or an index, whose shape an output may keep."""
    index_name: str | None = None
    index: Mapping[str, Any] = field(default_factory=dict)
    """The index, less its weight map."""

    @property
    def packed(self) -> dict[str, str]:
        return {name: code for part in self.shards.values() for name, code in part.packed.items()}


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return bool(_weight_files(probe))
    return starts_like_shard(probe.head) or _is_index(probe)


def read(probe: Probe) -> Checkpoint:
    file = probe.file or _main_file(probe)
    name = name_of(file.url)
    if name.endswith(INDEX_SUFFIX) if probe.is_folder else not starts_like_shard(probe.head):
        return _read_sharded(probe, file)
    shard = read_shard(probe.storage, file)
    folder = probe.url if probe.is_folder else None
    extras = SafetensorsExtras({name: shard}, dict.fromkeys(shard.tensors, name), folder)
    return _checkpoint(probe.url, extras, [file.url])


def _is_index(probe: Probe) -> bool:
    is_json = probe.head.decode("utf-8-sig", "replace").lstrip().startswith("{")
    return is_json and (b'"weight_map"' in probe.head or probe.url.endswith(INDEX_SUFFIX))


def _weight_files(probe: Probe) -> dict[str, FileInfo]:
    files = {name_of(file.url): file for file in probe.storage.list(probe.url, recursive=False)}
    # Hidden files include the `._` twins that macOS adds to an archive.
    return {
        name: files[name]
        for name in sorted(files)
        if name.endswith((SUFFIX, INDEX_SUFFIX)) and not name.startswith(".")
    }


def _main_file(probe: Probe) -> FileInfo:
    files = _weight_files(probe)
    indexes = [name for name in files if name.endswith(INDEX_SUFFIX)]
    names = indexes or list(files)
    if not indexes and all(map(_NUMBERED_SHARD.fullmatch, names)):
        raise damaged(probe.url, f"it holds shards, such as {names[0]}, but no *{INDEX_SUFFIX}")
    if len(indexes) == 1:
        # One of the two may be left from an earlier save, and loaders disagree on which counts.
        twin = indexes[0].removesuffix(".index.json")
        if twin in files and twin not in read_index(probe.storage, files[indexes[0]])[1].values():
            names = [twin, *indexes]
    if len(names) > 1:
        raise UnknownFormatError(
            f"{probe.url} holds several safetensors checkpoints: {first_few(names)}. "
            "Name the file that you mean."
        )
    return files[names[0]]


def read_index(storage: Storage, file: FileInfo) -> tuple[dict[str, Any], dict[str, str]]:
    check_size(file.url, file.size, MAX_HEADER_BYTES, "Check that it is the right index.")
    index = parse_object(read_bytes(storage, file), file.url, "the index")
    weight_map = index.pop("weight_map", None)
    if not isinstance(weight_map, dict) or not all(
        isinstance(name, str) and name.isprintable() for name in weight_map.values()
    ):
        raise damaged(file.url, "it has no weight_map from tensor names to file names")
    return index, weight_map


def _read_sharded(probe: Probe, file: FileInfo) -> Checkpoint:
    index, weight_map = read_index(probe.storage, file)
    folder = parent(file.url)
    urls = {name: named_by(file.url, name) for name in weight_map.values()}
    names = {stated: url[len(folder) :].lstrip("/") for stated, url in urls.items()}
    shards = {}
    for stated, url in sorted(urls.items()):
        shard_file = stat(probe.storage, url, "shard")
        if not url.endswith(SUFFIX) and read_bytes(probe.storage, shard_file, 0, 2) == b"PK":
            raise UnsupportedError(
                f"{file.url} indexes PyTorch files, and only safetensors shards are read. "
                "Name the one shard that holds the tensor, or save the model as safetensors."
            )
        shards[names[stated]] = read_shard(probe.storage, shard_file)
    shard_of = {tensor: names[stated] for tensor, stated in weight_map.items()}
    for tensor, name in shard_of.items():
        if tensor not in shards[name].tensors:
            raise damaged(file.url, f"it puts tensor {tensor!r} in {name}, which lacks it")
    for name, shard in shards.items():
        for tensor in shard.tensors:
            if shard_of.setdefault(tensor, name) != name:
                raise damaged(file.url, f"tensor {tensor!r} is in {shard_of[tensor]} and in {name}")
    unlisted = [tensor for tensor in shard_of if tensor not in weight_map]
    if unlisted:
        notice(
            f"The shards hold {first_few(unlisted)}, read although {file.url} does not list them."
        )
    extras = SafetensorsExtras(shards, shard_of, folder, name_of(file.url), index)
    inputs = [file.url, *sorted(set(urls.values()))]
    return _checkpoint(probe.url, extras, inputs)


def _checkpoint(url: str, extras: SafetensorsExtras, inputs: Sequence[str]) -> Checkpoint:
    tensors = {name: extras.shards[shard].tensors[name] for name, shard in extras.shard_of.items()}
    keys = sorted({key for shard in extras.shards.values() for key in shard.metadata or ()})
    losses = [f"the safetensors metadata ({first_few(keys)})"] if keys else []
    if packed := list(extras.packed):
        losses.append(f"the packed types of {first_few(packed)}")
        notice(
            f"The values of {first_few(packed)} are packed, several to a byte, and are handled "
            "as uint8 bytes. Whole rows move exactly; fill new ones with `zeros`."
        )
    return Checkpoint(
        url, "safetensors", tensors, inputs, extras, losses, entries=lambda: _entries(extras)
    )


def _entries(extras: SafetensorsExtras) -> dict[str, Entry]:
    pairs = (pair for part in extras.shards.values() for pair in (part.metadata or {}).items())
    return {n: e for key, text in pairs for n, e in with_settings(entry_name(key), text).items()}


def entry_name(key: str) -> str:
    return f"__metadata__.{key}"
