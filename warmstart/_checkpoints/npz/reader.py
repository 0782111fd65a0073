"""Arrays of numbers are the tensors. Any other member is an entry."""

import math
from dataclasses import dataclass
from functools import cache

from warmstart._checkpoints.dtypes import NUMPY_TYPES
from warmstart._checkpoints.files.embedded import StreamedTensor
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import CheckedRange, StoredTensor
from warmstart._checkpoints.files.zip_archive import first_member
from warmstart._checkpoints.model import Checkpoint, Probe
from warmstart._checkpoints.npy import Header, read_header
from warmstart._checkpoints.npz.entries import MARIAN_CONFIG, entries_of_member
from warmstart._checkpoints.npz.members import Member, list_members
from warmstart._checkpoints.refusals import damaged
from warmstart._core.phrases import first_few
from warmstart._core.tensor import Tensor

SUFFIX = ".npy"


@dataclass(frozen=True)
class NpzExtras:
    paths: list[str]
    """Of all members, in order."""
    others: dict[str, tuple[Member, Header | None]]
    """The members that are no tensors, by their file names."""


def recognises(probe: Probe) -> bool:
    return first_member(probe.head).endswith(SUFFIX.encode())


def read(probe: Probe) -> Checkpoint:
    assert probe.file is not None
    members = list_members(FileRange.whole(probe.storage, probe.file))
    tensors, extras = {}, NpzExtras([*members], {})
    for path, member in members.items():
        header = read_header(member.opened()[0], member.url) if path.endswith(SUFFIX) else None
        if header and not header.dtype.hasobject:
            end = header.offset + math.prod(header.shape) * header.dtype.itemsize
            if end > member.size:
                raise damaged(member.url, f"it has {member.size:,} bytes, and needs {end:,}")
        name = path.removesuffix(SUFFIX)
        if header and header.dtype.name in NUMPY_TYPES and name != MARIAN_CONFIG:
            tensors[name] = _tensor(name, member, header)
        else:
            extras.others[path] = member, header
    names = [path.removesuffix(SUFFIX) for path in extras.others]
    losses = [f"the members {first_few(names)}"] if names else []
    entries = cache(
        lambda: {
            own: entry
            for name, (member, header) in zip(names, extras.others.values(), strict=True)
            for own, entry in entries_of_member(name, member, header).items()
        }
    )
    return Checkpoint(probe.url, "npz", tensors, [probe.url], extras, losses, entries=entries)


class _InflatedTensor(StoredTensor):
    def locate(self) -> None:
        return None


def _tensor(name: str, member: Member, header: Header) -> Tensor:
    content, files = member.opened()
    checked = CheckedRange(content.offset, member.size, "crc32", member.crc, f"Tensor {name!r}")
    place = content.storage, content.file, name, content.offset + header.offset
    tensor = (_InflatedTensor if files else StoredTensor)(
        *place, header.shape, header.dtype, strides=header.strides, checked=checked
    )
    if files is None:
        return tensor
    streamed = StreamedTensor(tensor, files, member.size)
    if header.strides and sum(size > 1 for size in header.shape) > 1:
        streamed.chunks = tuple(max(1, n) for n in header.shape)  # Each row runs through all of it.
    return streamed
