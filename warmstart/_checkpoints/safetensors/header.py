"""One safetensors file: the header's length, a JSON header, then the values with no gaps."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warmstart._checkpoints.dtypes import dtype_named
from warmstart._checkpoints.files.json_index import are_sizes, parse_object
from warmstart._checkpoints.files.stored import MAX_RANK, StoredTensor
from warmstart._checkpoints.refusals import check_dtypes, damaged, refuse_lfs_pointer
from warmstart._core.boxes import Shape
from warmstart._core.errors import LimitError, OutputFormatError, UnsupportedError
from warmstart._core.layout import OutputTensor, PackedFile, TensorBytes
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._storage.reading import read_bytes

MAX_HEADER_BYTES = 100_000_000
"""The limit of the safetensors library."""
_METADATA = "__metadata__"
_TYPES = {
    "BOOL": "bool",
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "C64": "complex64",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
_CODES = {name: code for code, name in _TYPES.items()}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


@dataclass(frozen=True)
class Shard:
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str] | None
    packed: Mapping[str, str]
    """The codes of tensors with several values to a byte. They are handled as uint8."""


def starts_like_shard(head: bytes) -> bool:
    return head[5:8] == bytes(3) and head[8:].lstrip().startswith(b"{")


def read_shard(storage: Storage, file: FileInfo, offset: int = 0) -> Shard:
    """It runs from `offset` to the end of the file."""
    head = read_bytes(storage, file, offset, offset + 64)
    refuse_lfs_pointer(file.url, head)
    length = int.from_bytes(head[:8], "little")
    start = offset + 8 + length
    if start > file.size:
        raise damaged(
            file.url, f"it is truncated to {file.size:,} bytes, and its header needs {start:,}"
        )
    if length > MAX_HEADER_BYTES:
        raise LimitError(
            f"The header of {file.url} has {length:,} bytes, and safetensors allows "
            f"{MAX_HEADER_BYTES:,}. Save the checkpoint again, in shards."
        )
    header = parse_object(read_bytes(storage, file, offset + 8, start), file.url, "its header")
    metadata = header.pop(_METADATA, None)
    if metadata is not None and not (
        isinstance(metadata, dict) and all(isinstance(text, str) for text in metadata.values())
    ):
        raise damaged(file.url, f"its {_METADATA} does not map text to text")
    tensors = {name: _tensor(storage, file, start, name, entry) for name, entry in header.items()}
    position = 0
    for (begin, end), name in sorted((e["data_offsets"], name) for name, e in header.items()):
        if begin != position:
            fault = "overlaps another tensor" if begin < position else "follows a gap"
            raise damaged(file.url, f"tensor {name!r}, at byte {start + begin:,}, {fault}")
        position = end
    if start + position != file.size:
        raise damaged(
            file.url, f"it has {file.size:,} bytes, but its tensors end at {start + position:,}"
        )
    packed = {name: e["dtype"] for name, e in header.items() if e["dtype"] in _PACKED_BITS}
    return Shard(tensors, metadata, packed)


def _tensor(storage: Storage, file: FileInfo, start: int, name: str, entry: Any) -> Tensor:
    fields = entry if isinstance(entry, dict) else {}
    code, sizes, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not (
        isinstance(code, str)
        and are_sizes(sizes)
        and len(sizes) <= MAX_RANK
        and are_sizes(offsets)
        and len(offsets) == 2
    ):
        raise damaged(file.url, f"tensor {name!r} has no valid dtype, shape and data_offsets")
    shape = tuple(sizes)
    if code in _PACKED_BITS and shape and shape[-1] * _PACKED_BITS[code] % 8 == 0:
        code, shape = "U8", (*shape[:-1], shape[-1] * _PACKED_BITS[code] // 8)
    if code not in _TYPES:
        raise UnsupportedError(
            f"Tensor {name!r} in {file.url} has the type {code!r} and the shape {sizes}, which "
            f"cannot be read. Save it with one of the types {', '.join(_TYPES)}."
        )
    dtype = dtype_named(_TYPES[code])
    needed, given = math.prod(shape) * dtype.itemsize, offsets[1] - offsets[0]
    if needed != given:
        raise damaged(file.url, f"tensor {name!r} needs {needed:,} bytes, and is given {given:,}")
    return StoredTensor(storage, file, name, start + offsets[0], shape, dtype)


def pack_shard(
    url: str,
    tensors: Sequence[OutputTensor],
    metadata: Mapping[str, str] | None,
    packed: Mapping[str, str],
) -> PackedFile:
    """Lay out one file. `packed` is by source name, as in `Shard`."""
    check_dtypes(tensors, _CODES, "safetensors")
    # With the widest types first, every value is aligned and no padding is needed.
    stored = sorted(tensors, key=lambda tensor: -tensor.dtype.itemsize)
    offsets, position = {}, 0
    for tensor in stored:
        offsets[tensor.name] = [position, position + tensor.nbytes]
        position += tensor.nbytes
    header: dict[str, Any] = {} if metadata is None else {_METADATA: metadata}
    for tensor in tensors:
        if tensor.name == _METADATA:
            raise OutputFormatError(
                f"safetensors reserves the name {_METADATA!r}. Give that tensor another name "
                "with `rename`, or write zarr instead."
            )
        code, shape = _stated_type(tensor, packed)
        header[tensor.name] = {"dtype": code, "shape": shape, "data_offsets": offsets[tensor.name]}
    text = _header_text(url, header)
    values = [TensorBytes(tensor.name, tensor.nbytes) for tensor in stored]
    return PackedFile(url, [len(text).to_bytes(8, "little") + text, *values])


def _stated_type(tensor: OutputTensor, packed: Mapping[str, str]) -> tuple[str, Shape]:
    shape = tuple(map(int, tensor.shape))
    code = next((packed[name] for name in tensor.sources if name in packed), None)
    if code is None:
        return _CODES[tensor.dtype.name], shape
    width, rest = divmod(shape[-1] * 8, _PACKED_BITS[code])
    if rest:
        raise OutputFormatError(
            f"Tensor {tensor.name!r} packs {code} values into bytes, so its last axis cannot "
            "change. Save it with a type of 8 bits or more."
        )
    return code, (*shape[:-1], width)


def _header_text(url: str, header: Mapping[str, Any]) -> bytes:
    try:
        text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    except UnicodeEncodeError as error:
        near = error.object[max(0, error.start - 20) : error.end + 20]
        raise OutputFormatError(
            f"A name in {url} would not be valid Unicode, near {near!a}. Change it with "
            "`rename`, or write zarr instead."
        ) from error
    text += b" " * (-len(text) % 8)
    if len(text) > MAX_HEADER_BYTES:
        raise OutputFormatError(
            f"The header of {url} would have {len(text):,} bytes, and safetensors allows "
            f"{MAX_HEADER_BYTES:,}. Write zarr instead."
        )
    return text
