"""Lay out a `torch.save` file."""

import itertools
from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from functools import cache, partial

from warmstart._checkpoints.files.zip_writer import CarriedRecord
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.pickles.nodes import Node, call
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._checkpoints.torch.archive import archive_segments
from warmstart._checkpoints.torch.entries import named_values, replaced_values
from warmstart._checkpoints.torch.modules import resize_modules
from warmstart._checkpoints.torch.placement import place_in_tree, prefix_of
from warmstart._checkpoints.torch.reader import Leaf, TorchExtras
from warmstart._checkpoints.torch.tensors import RefusedTensor
from warmstart._checkpoints.torch.tree import Place
from warmstart._checkpoints.torch.views import DTYPES, View, encode
from warmstart._core.errors import RenameError
from warmstart._core.findings import doubt, notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile, TensorBytes
from warmstart._core.phrases import first_few, pasted


def lay_out(request: OutputRequest) -> Layout:
    check_dtypes(request.tensors, DTYPES, "a PyTorch file")
    for name in (name for tensor in request.tensors for name in tensor.sources):
        if isinstance(source := request.source.tensors.get(name), RefusedTensor):
            source.refuse()
    extras = request.source.extras if isinstance(request.source.extras, TorchExtras) else None
    leaves = extras.leaves if extras else {}
    origins = {
        t.name: leaves[t.sources[0]]
        for t in request.tensors
        if t.sources and t.sources[0] in leaves
    }
    carried, viewers = _carried_storages(request.tensors, extras) if extras else ({}, set())
    nodes, storages = _describe(request.tensors, origins, viewers, carried)
    places = {name: leaf.place for name, leaf in origins.items()}
    _check_strayed_state(request, places)
    is_edited = request.excluded or request.replacements
    members = named_values(extras.tree) if extras and is_edited else {}
    replaced = replaced_values(members, request.replacements) if extras else {}
    if extras and (placed := place_in_tree(extras.tree, nodes, places, replaced)):
        root, branches = placed
        resize_modules(branches, request)
    else:
        root = call("collections", "OrderedDict")
        root.set_pairs(nodes.items())
        if replaced:
            raise RenameError(
                f"{request.source.url} has no dict that could take the new names, so the output "
                "would lose what `stored_in` and `size_in` name. Rename in a job of its own."
            )
        if extras and extras.tree.has_other_values:
            notice(
                f"{request.source.url} has no dict that could take the new names, so "
                f"{request.url} is a flat state dict, without the values that are not tensors."
            )
    omitted = {id(members[name].value) for name in request.excluded if name in members}
    pickled = write_pickle(root, extras.protocol if extras else 2, omitted, replaced)
    file = PackedFile(request.url, archive_segments(pickled, {**storages, **carried}))
    return Layout((request.url,), is_folder=False, files=[file], checksum="crc32")


def _carried_storages(
    tensors: Sequence[OutputTensor], extras: TorchExtras
) -> tuple[dict[str, CarriedRecord], set[str]]:
    """The storages with several views that the job leaves alone, and the tensors that view them.

    A storage with a changed or excluded view is not among them: it would keep the old values.
    """
    archive = extras.archive
    copied = {tensor.sources[0]: tensor.name for tensor in tensors if tensor.copied}
    users: dict[str, dict[str, View]] = defaultdict(dict)
    for name, leaf in extras.leaves.items():
        if isinstance(leaf.view, View) and not archive.is_big_endian:
            users[leaf.view.key][name] = leaf.view
    records = {}
    for key, views in users.items():
        if len(set(views.values())) > 1 and views.keys() <= copied.keys():
            info, pieces = (
                archive.records[f"data/{key}"],
                partial(archive.read_pieces, f"data/{key}"),
            )
            records[key] = CarriedRecord(info.file_size, pieces, info.CRC)
    return records, {copied[name] for key in records for name in users[key]}


def _describe(
    tensors: Sequence[OutputTensor],
    origins: Mapping[str, Leaf],
    viewers: Container[str],
    taken_keys: Container[str],
) -> tuple[dict[str, Node], dict[str, TensorBytes]]:
    """Give each tensor a storage of its own, unless it is tied or views a carried one."""
    nodes: dict[str, Node] = {}
    storages: dict[str, TensorBytes] = {}
    free_keys = (key for key in map(str, itertools.count()) if key not in taken_keys)
    keys: dict[str, str] = {}
    # A Parameter that stood in two places is still one object afterwards.
    encode_once = cache(encode)
    for tensor in tensors:
        name = tensor.name
        if name in viewers:
            nodes[name] = origins[name].node
            continue
        if tensor.alias_of is None:
            keys[name] = next(free_keys)
            storages[keys[name]] = TensorBytes(name, tensor.nbytes)
        else:
            keys[name] = keys[tensor.alias_of]
        like = origins[name].node if name in origins else None
        nodes[name] = encode_once(keys[name], tensor.shape, tensor.dtype, like)
    return nodes, storages


def _check_strayed_state(request: OutputRequest, origins: Mapping[str, Place]) -> None:
    """`rename` moves tensors alone, and an optimizer whose state has left loads as a fresh one."""
    strayed: dict[str, list[str]] = {}
    for name, origin in origins.items():
        if origin.name in request.source.slots:
            keys = origin.keys
            depth = max((at for at, key in enumerate(keys[:-2]) if key == "state"), default=0)
            if not name.startswith(prefix_of(keys[: depth + 1])):
                strayed.setdefault(prefix_of(keys[:depth]), []).append(name)
    for prefix, names in strayed.items():
        if f"{prefix}param_groups" not in request.unchanged:
            doubt(
                RenameError(
                    f"Renaming takes {first_few(names)} out of their optimizer, whose "
                    "`param_groups` stay behind, so it would load as a fresh one. Keep the names "
                    f"up to '{prefix}state.'. If that is meant, add "
                    f"{pasted('unchanged', [f'{prefix}param_groups'])}."
                )
            )
