"""NumPy's .npy: one array behind a short header."""

import io
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from warmstart._checkpoints.dtypes import NUMPY_TYPES
from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.stored import StoredTensor, row_major_strides
from warmstart._checkpoints.model import Checkpoint, OutputRequest, Probe
from warmstart._checkpoints.refusals import check_dtypes, damaged
from warmstart._core.boxes import Shape
from warmstart._core.errors import OutputFormatError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, PackedFile, TensorBytes
from warmstart._core.phrases import first_few

MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 10_012  # numpy's own limit, and the bytes ahead of the text.
_AS_SAFETENSORS = "Save the array as safetensors or zarr, which record its type."


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    """As stored."""
    offset: int
    """Where the values begin."""
    strides: Shape | None
    """If the order is Fortran's."""


def read_header(source: FileRange, label: str) -> Header:
    head = source.read(0, _MAX_HEADER_BYTES)
    stream = io.BytesIO(head)
    try:
        major, _ = npy_format.read_magic(stream)
        parse = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
        shape, fortran_order, dtype = parse(stream)
    except Exception as error:  # numpy lets the errors of Python's own parser through.
        if b"'<f1'" in head:
            raise UnsupportedError(
                f"{label} holds float8 values, which numpy writes but cannot read back. "
                + _AS_SAFETENSORS
            ) from error
        raise damaged(label, "it has no readable npy header") from error
    if major not in (1, 2, 3) or min(shape, default=0) < 0:
        raise damaged(label, "its npy header has an impossible version or shape")
    if dtype.kind == "V" and dtype.names is None:
        raise UnsupportedError(
            f"{label} holds raw {dtype.itemsize}-byte values of no stated type, which is how "
            f"numpy saves bfloat16 and float8. {_AS_SAFETENSORS}"
        )
    shape = tuple(map(int, shape))
    strides = row_major_strides(shape[::-1], dtype.itemsize)[::-1] if fortran_order else None
    return Header(shape, dtype, stream.tell(), strides)


def header_bytes(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    """The header that `numpy.save` puts ahead of row-major, little-endian values."""
    stream = io.BytesIO()
    descr, shape = dtype.newbyteorder("<").str, tuple(map(int, shape))
    npy_format.write_array_header_1_0(
        stream, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return stream.getvalue()


def recognises(probe: Probe) -> bool:
    return probe.head.startswith(MAGIC)


def read(probe: Probe) -> Checkpoint:
    assert probe.file is not None
    whole = FileRange.whole(probe.storage, probe.file)
    shape, dtype, offset, strides = read_header(whole, probe.url)
    if dtype.hasobject:
        raise UnsupportedError(
            f"{probe.url} holds pickled Python objects, which could run code when loaded. "
            "Give the array a plain type with `astype`, and save it again."
        )
    size, end = probe.file.size, offset + math.prod(shape) * dtype.itemsize
    if end > size:
        raise damaged(probe.url, f"it is truncated to {size:,} bytes, and its array needs {end:,}")
    if dtype.name not in NUMPY_TYPES:
        raise UnsupportedError(
            f"{probe.url} holds values of type {dtype}, which is no type for a model's weights. "
            "Name the file of weights, or convert it with `astype` and save it again."
        )
    tensor = StoredTensor(probe.storage, probe.file, "array", offset, shape, dtype, strides=strides)
    if spare := size - end:
        notice(f"{probe.url} has {spare:,} more bytes behind its array, which are ignored.")
    return Checkpoint(probe.url, "npy", {"array": tensor}, [probe.url], has_names=False)


def lay_out(request: OutputRequest) -> Layout:
    if len(request.tensors) != 1:
        names = [tensor.name for tensor in request.tensors]
        raise OutputFormatError(
            f"An npy file holds one tensor, but {request.url} would get {len(names):,} "
            f"({first_few(names) or 'none'}). Write safetensors or zarr instead, or pick one "
            "tensor with `include`."
        )
    check_dtypes(request.tensors, NUMPY_TYPES, "npy")
    (tensor,) = request.tensors
    segments = (header_bytes(tensor.shape, tensor.dtype), TensorBytes(tensor.name, tensor.nbytes))
    if tensor.name != "array":
        notice(f"An npy file keeps no name, so {tensor.name!r} is called 'array' in {request.url}.")
    return Layout((request.url,), is_folder=False, files=[PackedFile(request.url, segments)])
