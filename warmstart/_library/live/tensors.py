"""Torch tensors to arrays and back, bit for bit, on any device."""

import sys
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import ML_TYPES, dtype_named
from warmstart._checkpoints.torch.views import DTYPES, View
from warmstart._core.arrays import Array
from warmstart._core.boxes import Box, contiguous_shape, grid, relative
from warmstart._core.errors import UnsupportedError
from warmstart._core.tensor import WINDOW_BYTES, Tensor


def is_torch(value: object, *kind: str) -> bool:
    """Whether `value` is of the class that `kind` names below `torch`."""
    found: Any = sys.modules.get("torch")
    for name in kind:
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


class LiveTensor(Tensor):
    """One that holds no plain values is listed too, and is refused only if they are needed."""

    def __init__(self, name: str, tensor: Any) -> None:
        self._name, self.live = name, tensor
        self._obstacle = _obstacle(tensor)
        self.shape = () if tensor.is_nested else tuple(tensor.shape)
        type_name = str(tensor.dtype).removeprefix("torch.")
        self.dtype = dtype_named(type_name if type_name in DTYPES else "uint8")

    @property
    def view(self) -> View | None:
        """Where its values lie, if it has any."""
        if self._obstacle or not self.nbytes:
            return None
        live = self.live
        key = f"{live.device} {live.untyped_storage().data_ptr()}"
        return View(key, self.dtype, live.storage_offset(), self.shape, tuple(live.stride()))

    def require_values(self) -> None:
        if self._obstacle:
            raise UnsupportedError(f"Tensor {self._name!r} {self._obstacle}.")

    def values(self, box: Box = ()) -> Array:
        """In the tensor's own memory, if that is the CPU's."""
        self.require_values()
        part = self.live.detach()[box]
        if self.dtype.name in ML_TYPES:
            part = part.view(getattr(sys.modules["torch"], _bits(self.dtype)))
        return np.asarray(part.numpy(force=True)).view(self.dtype)

    def read_into(self, box: Box, out: Array) -> None:
        for part in grid(box, contiguous_shape(self.shape, WINDOW_BYTES // self.dtype.itemsize)):
            out[relative(part, box)] = self.values(part)

    def like(self, array: Array) -> Any:
        """`array` as a tensor of this dtype and device, in memory of torch's own."""
        bits = array.view(_bits(array.dtype)) if array.dtype.name in ML_TYPES else array
        tensor = sys.modules["torch"].from_numpy(bits).view(self.live.dtype)
        return tensor.to(self.live.device, copy=True)


def _bits(dtype: np.dtype[Any]) -> str:
    return f"int{8 * dtype.itemsize}"


def _obstacle(tensor: Any) -> str | None:
    torch = sys.modules["torch"]
    if tensor.is_meta:
        return "is on the meta device and has no values. Load its weights first"
    if tensor.is_nested or tensor.layout != torch.strided:
        return "is sparse or nested. Replace it with its `.to_dense()` first"
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return (
            f"is a {type(tensor).__name__}, which wraps its values. Remap the model before it is "
            "sharded or quantised, or save a checkpoint and run the job on that"
        )
    if str(tensor.dtype).removeprefix("torch.") not in DTYPES:
        return f"is {tensor.dtype}. Remap the model before it is quantised"
    return None
