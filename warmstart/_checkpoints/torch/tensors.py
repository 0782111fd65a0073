"""Tensors that read from an archive's records."""

import math
from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from warmstart._checkpoints.files.stored import StoredTensor
from warmstart._checkpoints.refusals import damaged
from warmstart._checkpoints.torch.archive import TorchArchive
from warmstart._checkpoints.torch.views import UnsupportedTensor, View
from warmstart._core.arrays import Array
from warmstart._core.boxes import Box
from warmstart._core.errors import UnsupportedError
from warmstart._core.sizes import MIB, format_size
from warmstart._core.tensor import Tensor

# `expand` lets one stored number claim any size.
_MAX_EXPANDED_BYTES = 256 * MIB


class RefusedTensor(Tensor):
    """It is listed, so that a job can exclude it. Any other use is refused, while planning."""

    def __init__(self, name: str, label: str, unsupported: UnsupportedTensor) -> None:
        self.shape, self.dtype = unsupported.shape, np.dtype(np.uint8)
        self._message = (
            f"Tensor {name!r} in {label} {unsupported.cause}, so it cannot be carried over. "
            f"{unsupported.fix}, or leave it out with `exclude`."
        )

    def refuse(self) -> NoReturn:
        raise UnsupportedError(self._message)

    @property
    def read_memory(self) -> int:
        self.refuse()

    def read(self, box: slice | Sequence[slice] = ()) -> Array:
        self.refuse()

    def read_into(self, box: Box, out: Array) -> None:
        self.refuse()


def open_tensor(archive: TorchArchive, name: str, view: View | UnsupportedTensor | None) -> Tensor:
    if view is None:
        raise damaged(archive.label, f"the description of tensor {name!r} makes no sense")
    if isinstance(view, UnsupportedTensor):
        return RefusedTensor(name, archive.label, view)
    record = f"data/{view.key}"
    if record not in archive.records:
        raise damaged(archive.label, f"the values of tensor {name!r} are missing")
    itemsize, stored = view.dtype.itemsize, archive.records[record].file_size
    if view.stop * itemsize > stored:
        needs = f"needs {view.stop * itemsize:,} bytes"
        raise damaged(archive.label, f"tensor {name!r} {needs}, and its storage has {stored:,}")
    size = math.prod(view.shape) * itemsize
    tensor = StoredTensor(
        archive.source.storage,
        archive.source.file,
        name,
        archive.range_of(archive.records[record]).offset + (view.offset * itemsize if size else 0),
        view.shape,
        view.dtype.newbyteorder(">") if archive.is_big_endian and itemsize > 1 else view.dtype,
        strides=tuple(step * itemsize for step in view.strides),
        checked=archive.check_of(record, name),
    )
    if size > max(stored, _MAX_EXPANDED_BYTES):
        cause = f"expands {format_size(stored)} of values to {format_size(size)}"
        unsupported = UnsupportedTensor(cause, "Save it after `.contiguous()`", view.shape)
        return RefusedTensor(name, archive.label, unsupported)
    return tensor
