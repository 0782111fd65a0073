"""Lay out the weights, alone or in an archive. h5py places the datasets; the engine fills them."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from warmstart._checkpoints.dtypes import NUMPY_TYPES
from warmstart._checkpoints.files.zip_writer import Part
from warmstart._checkpoints.keras.datasets import BFLOAT16
from warmstart._checkpoints.keras.hdf5 import Attributes, Hdf5Tree, require_h5py
from warmstart._checkpoints.keras.reader import KerasExtras
from warmstart._checkpoints.keras.skeleton import Skeleton
from warmstart._checkpoints.keras.whole_model import SUFFIX
from warmstart._checkpoints.model import Checkpoint, OutputRequest
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._core.errors import OutputFormatError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile, TensorBytes
from warmstart._core.phrases import first_few

_SUFFIX = ".weights.h5"
_VARIABLE_PATH = re.compile(r"(.+/)?vars/[^/]+")


def lay_out(request: OutputRequest) -> Layout:
    require_h5py()
    import h5py

    source, tensors = request.source, request.tensors
    extras = source.extras if isinstance(source.extras, KerasExtras) else None
    tree = extras.tree if extras else Hdf5Tree()
    whole = extras.whole if extras and request.url.endswith(SUFFIX) else None
    _check_names(request.url, tensors, tree, has_model=whole is not None)
    strings = ["object"] if source.format == "keras" else []
    check_dtypes(tensors, (*NUMPY_TYPES, BFLOAT16, *strings), "a Keras file")
    skeleton = Skeleton()
    try:
        with h5py.File(skeleton, "w") as file:
            for path, attributes in _groups(tree, tensors).items():
                file.require_group(path or "/").attrs.update(attributes)
            places = sorted(_add_datasets(file, tensors, source, tree))
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise OutputFormatError(
            f"HDF5 cannot store a name, shape or attribute of {source.url} ({error}). "
            "Write zarr or safetensors instead."
        ) from None
    segments: list[Part] = []
    end = 0
    for offset, name, size in places:
        segments += [skeleton.between(end, offset), TensorBytes(name, size)]
        end = offset + size
    segments.append(skeleton.between(end, skeleton.size))
    segments = [segment for segment in segments if segment != b""]
    if whole:
        file = PackedFile(request.url, whole.segments(request, segments))
        return Layout((request.url,), False, [file], checksum="crc32")
    _notice_losses(request, extras)
    return Layout((request.url,), False, [PackedFile(request.url, segments)])


def _check_names(
    url: str, tensors: Sequence[OutputTensor], tree: Hdf5Tree, *, has_model: bool
) -> None:
    if any("layer_names" in tree.groups.get(path, ()) for path in ("", "model_weights")):
        raise OutputFormatError(
            "The source has the HDF5 layout of Keras 2, which Keras 3 does not load from a "
            f"{_SUFFIX} file. Load it in Keras 3 and save it again, or write safetensors."
        )
    if not (has_model or url.endswith(_SUFFIX)):
        raise OutputFormatError(
            f"{url} does not end in {_SUFFIX}, which Keras goes by. Name the output as in "
            f"model{_SUFFIX}, for `load_weights`; or model{SUFFIX}, if the source is a {SUFFIX} "
            "file."
        )
    groups = {group for tensor in tensors for group in _ancestors(tensor.name)}
    for name in (tensor.name for tensor in tensors):
        if name in groups or {"", "."} & set(name.split("/")) or not name.isprintable():
            raise OutputFormatError(
                f"A Keras file cannot hold a tensor named {name!r}: a name is a path, with no "
                "empty step, that no other name runs through. Use `rename`, or write safetensors."
            )


def _ancestors(path: str) -> Iterator[str]:
    while path := _group_of(path):
        yield path


def _group_of(path: str) -> str:
    return path.rpartition("/")[0]


def _groups(tree: Hdf5Tree, tensors: Sequence[OutputTensor]) -> dict[str, Attributes]:
    """The source's groups. One that holds variables goes where they go, its name with it."""
    holders = {_group_of(path) for path in tree.datasets} - {""}
    taken = {tensor.name for tensor in tensors}
    groups = {
        path: attributes
        for path, attributes in tree.groups.items()
        if path not in holders and taken.isdisjoint([path, *_ancestors(path)])
    }
    for tensor in tensors:
        old_groups = (_group_of(name) for name in tensor.sources if name in tree.datasets)
        groups.setdefault(_group_of(tensor.name), tree.groups.get(next(old_groups, "/"), {}))
    return groups


def _add_datasets(
    file: Any, tensors: Sequence[OutputTensor], source: Checkpoint, tree: Hdf5Tree
) -> Iterator[tuple[int, str, int]]:
    """Yields the offset, name and size of the values that are still to be written."""
    import h5py

    for tensor in tensors:
        old_name = next(iter(tensor.sources), "")
        if tensor.dtype.hasobject:
            values = source.tensors[old_name].read()
            dataset = file.create_dataset(tensor.name, data=values, dtype=h5py.string_dtype())
        else:
            # Keras loads each variable by itself, so tied names are written apart.
            dataset = _reserve(file, tensor)
            if tensor.nbytes:
                yield dataset.id.get_offset(), tensor.name, tensor.nbytes
        if old_name in tree.datasets:
            dataset.attrs.update(tree.datasets[old_name].attributes)
        if tensor.dtype.name == BFLOAT16:
            dataset.attrs["dtype"] = BFLOAT16


def _reserve(file: Any, tensor: OutputTensor) -> Any:
    import h5py

    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    properties.set_obj_track_times(False)
    dtype = np.dtype("V2") if tensor.dtype.name == BFLOAT16 else tensor.dtype.newbyteorder("<")
    kind, space = h5py.h5t.py_create(dtype), h5py.h5s.create_simple(tensor.shape)
    dataset = h5py.Dataset(h5py.h5d.create(file.id, None, kind, space, dcpl=properties))
    file[tensor.name] = dataset
    return dataset


def _notice_losses(request: OutputRequest, extras: KerasExtras | None) -> None:
    if extras and extras.whole:
        notice(
            f"{request.url} holds weights only, not the architecture or the vocabularies of "
            f"{request.source.url}. Build the model with the new vocabulary, then call "
            f"`load_weights`; or give the output a name that ends in {SUFFIX}."
        )
    strays = [t.name for t in request.tensors if not _VARIABLE_PATH.fullmatch(t.name)]
    if strays:
        notice(
            f"Keras will not load {first_few(strays)}: it looks for paths such as "
            "`layers/embedding/vars/0`. Use `rename` to give them."
        )
