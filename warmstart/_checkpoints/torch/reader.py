"""Open a `torch.save` file."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._checkpoints.model import Checkpoint, Probe
from warmstart._checkpoints.pickles.arrays import find_arrays
from warmstart._checkpoints.pickles.nodes import Node, entries_of
from warmstart._checkpoints.torch.optimizers import find_slots
from warmstart._checkpoints.torch.tensors import open_tensor
from warmstart._checkpoints.torch.tree import Place, Tree
from warmstart._checkpoints.torch.views import Oddity, View, decode
from warmstart._checkpoints.torch.zip_reader import Archive
from warmstart._checkpoints.zip_headers import LOCAL_MAGIC
from warmstart._errors import UnsupportedError
from warmstart._tensor import Tensor
from warmstart._urls import parent

_LEGACY_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
_PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".pickle")


@dataclass(frozen=True)
class Leaf:
    place: Place
    node: Node
    view: View | Oddity | None


@dataclass(frozen=True)
class Extras:
    archive: Archive
    tree: Tree
    protocol: int
    leaves: Mapping[str, Leaf]


def recognises(probe: Probe) -> bool:
    """Zip archives of other formats have been claimed by now."""
    is_pickle = probe.head.startswith(_PICKLE_STARTS) and (
        _LEGACY_MAGIC in probe.head[:32] or probe.url.lower().endswith(_PICKLE_SUFFIXES)
    )
    return is_pickle or probe.head.startswith(LOCAL_MAGIC)


def read(probe: Probe) -> Checkpoint:
    assert probe.file is not None
    _check_is_archive(probe)
    archive = Archive(probe.storage, probe.file, 0, probe.file.size, probe.url)
    root, protocol = archive.read_values()
    tree = Tree(root, probe.url)
    leaves: dict[str, Leaf] = {}

    def collect(place: Place, node: Node) -> Node:
        if place.name in leaves:
            raise UnsupportedError(
                f"Two tensors in {probe.url} are both called {place.name!r} once their keys are "
                "joined with dots. Change one of the keys, and save the checkpoint again."
            )
        leaves[place.name] = Leaf(place, node, decode(node, tree.holds_tensor))
        return node

    _, branches = tree.rewrite(collect)
    tensors = _open_tensors(archive, leaves)
    _check_for_placeholders(probe.url, root, tensors)
    return Checkpoint(
        probe.url,
        "torch",
        tensors,
        [probe.url],
        extras=Extras(archive, tree, protocol, leaves),
        losses=["the values that are not tensors"] if tree.has_other_values else [],
        slots=find_slots((leaf.place for leaf in leaves.values()), branches),
        pickled_arrays=find_arrays(root, tokens=True) if tree.has_other_values else [],
    )


def _open_tensors(archive: Archive, leaves: Mapping[str, Leaf]) -> dict[str, Tensor]:
    archive.find_places([name for name in archive.records if name.startswith("data/")])
    tensors = {}
    first_names: dict[View, str] = {}
    for name, leaf in leaves.items():
        view = leaf.view
        tensors[name] = open_tensor(archive, name, view)
        if isinstance(view, View) and view.stop and first_names.setdefault(view, name) != name:
            tensors[name].alias_of = first_names[view]
    return tensors


def _check_is_archive(probe: Probe) -> None:
    if probe.url.endswith(".distcp"):
        raise UnsupportedError(
            f"{probe.url} is one shard of a distributed checkpoint. "
            f"Name its folder, {parent(probe.url)}."
        )
    if _LEGACY_MAGIC in probe.head[:32]:
        raise UnsupportedError(
            f"{probe.url} has PyTorch's legacy format, from before version 1.6, which is not read. "
            "Save it again in the zip format: `torch.save(torch.load(path), new_path)`."
        )
    if not probe.head.startswith(LOCAL_MAGIC):
        raise UnsupportedError(
            f"{probe.url} is a bare pickle, which only running it could read. If you trust it, "
            "load it in Python and save its tensors with `torch.save`."
        )


def _check_for_placeholders(url: str, root: object, tensors: Mapping[str, Tensor]) -> None:
    from_deepspeed = "ds_version" in entries_of(root)
    for name, tensor in tensors.items():
        if tensor.shape == (0,) and (from_deepspeed or name.rpartition(".")[2] == "weight"):
            raise UnsupportedError(
                f"Tensor {name!r} in {url} is an empty placeholder, as DeepSpeed ZeRO-3 saves for "
                "a weight that is split over ranks. Gather the weights with the checkpoint's "
                "zero_to_fp32.py, and name the file that it writes."
            )
