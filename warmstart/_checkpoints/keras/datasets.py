"""HDF5 datasets as tensors. Keras stores them as plain bytes, which are read without h5py."""

import math
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import NUMPY_TYPES, dtype_named
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import CheckedRange, StoredTensor
from warmstart._checkpoints.keras.hdf5 import Dataset, Hdf5Tree, opened
from warmstart._checkpoints.model import mark_ties
from warmstart._checkpoints.refusals import damaged
from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, grid, relative
from warmstart._core.errors import UnsupportedError
from warmstart._core.sizes import MIB
from warmstart._core.tensor import ArrayTensor, Tensor

BFLOAT16 = "bfloat16"
"""HDF5 has no such type, so Keras stores two opaque bytes and says this in a `dtype` attribute."""
_MAX_COMPRESSION = 2000


def tensors_of(
    source: FileRange, tree: Hdf5Tree, checked: CheckedRange | None
) -> dict[str, Tensor]:
    tensors = {name: _tensor(source, name, data, checked) for name, data in tree.datasets.items()}
    mark_ties(tensors, {name: dataset.address for name, dataset in tree.datasets.items()})
    return tensors


def _tensor(source: FileRange, name: str, dataset: Dataset, checked: CheckedRange | None) -> Tensor:
    url, shape, dtype = source.file.url, dataset.shape, _numeric_dtype(dataset)
    if shape is not None and dataset.strings is not None:
        return ArrayTensor(dataset.strings.astype(object))
    if shape is None or dtype is None:
        raise UnsupportedError(
            f"{name!r} in {url} holds values of type {dataset.dtype}, which are neither numbers "
            "nor strings. Save the weights with Keras 3, without it."
        )
    size = math.prod(shape) * dtype.itemsize
    if size > min(dataset.stored_size, source.size) * (_MAX_COMPRESSION if dataset.chunks else 1):
        raise damaged(url, f"the values of {name!r} are missing")
    if size and dataset.offset is None:
        return _FilteredTensor(source, name, dataset, dtype, checked)
    offset = dataset.offset if size and dataset.offset else 0
    if offset + size > source.size:
        raise damaged(url, f"the values of {name!r} lie past the end")
    start = source.offset + offset
    return StoredTensor(source.storage, source.file, name, start, shape, dtype, checked=checked)


def _numeric_dtype(dataset: Dataset) -> np.dtype[Any] | None:
    if dataset.dtype == "V2" and str(dataset.attributes.get("dtype")) == BFLOAT16:
        return dtype_named(BFLOAT16)
    return np.dtype(dataset.dtype.str) if dataset.dtype.name in NUMPY_TYPES else None


class _FilteredTensor(Tensor):
    """A dataset that h5py has to decode, as after `h5repack` has compressed it."""

    def __init__(
        self,
        source: FileRange,
        name: str,
        dataset: Dataset,
        dtype: np.dtype[Any],
        checked: CheckedRange | None,
    ) -> None:
        self.shape, self.chunks = dataset.shape or (), dataset.chunks
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self._source, self._name, self._checked = source, name, checked

    @property
    def read_memory(self) -> int:
        return 4 * math.prod(self.chunks or self.shape) * self.dtype.itemsize + 4 * MIB

    def read_into(self, box: Box, out: Array) -> None:
        with opened(self._source) as file:
            dataset = file[self._name]
            for part in grid(box, self.chunks or self.shape):
                values = dataset[(*part, ...)]
                values = values.view(self.dtype) if values.dtype == "V2" else values
                out[relative(part, box)] = values

    def confirm(self) -> None:
        if self._checked:
            self._checked.confirm(self._source.storage, self._source.file)
