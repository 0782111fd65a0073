"""Open a `torch.save` file."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.files.zip_archive import ZIP_MAGIC
from warmstart._checkpoints.model import Checkpoint, Probe, mark_ties
from warmstart._checkpoints.pickles.nodes import Node
from warmstart._checkpoints.torch.archive import TorchArchive
from warmstart._checkpoints.torch.entries import entries_in, named_values
from warmstart._checkpoints.torch.optimizers import find_slots, find_state_dicts
from warmstart._checkpoints.torch.tensors import open_tensor
from warmstart._checkpoints.torch.tree import Place, Tree
from warmstart._checkpoints.torch.views import UnsupportedTensor, View, decode, overlaps
from warmstart._core.errors import UnsupportedError
from warmstart._core.tensor import Tensor
from warmstart._core.urls import parent

_LEGACY_MAGIC = b"\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
_PICKLE_STARTS = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))


@dataclass(frozen=True)
class Leaf:
    place: Place
    node: Node
    view: View | UnsupportedTensor | None


@dataclass(frozen=True)
class TorchExtras:
    archive: TorchArchive
    tree: Tree
    protocol: int
    leaves: Mapping[str, Leaf]


def recognises(probe: Probe) -> bool:
    """Zip archives of other formats have been claimed by now."""
    return probe.head.startswith((ZIP_MAGIC, *_PICKLE_STARTS))


def memory(probe: Probe) -> int:
    return _open_archive(probe).memory()


def read(probe: Probe) -> Checkpoint:
    archive = _open_archive(probe)
    pickle = archive.read_values()
    tree = Tree(pickle.root, probe.url)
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
    archive.find_ranges([info for key, info in archive.records.items() if key.startswith("data/")])
    tensors = {name: open_tensor(archive, name, leaf.view) for name, leaf in leaves.items()}
    views = {name: leaf.view for name, leaf in leaves.items() if isinstance(leaf.view, View)}
    filled = {name: view for name, view in views.items() if view.stop}
    mark_ties(tensors, filled)
    _check_for_placeholders(probe.url, tree.root, tensors)
    places = [leaf.place for leaf in leaves.values()]
    slots = find_slots(places, branches)
    return Checkpoint(
        probe.url,
        "torch",
        tensors,
        [probe.url],
        extras=TorchExtras(archive, tree, pickle.protocol, leaves),
        losses=["the values that are not tensors"] if tree.has_other_values else [],
        slots=slots,
        state_dicts=find_state_dicts(places, branches, slots),
        entries=lambda: entries_in(named_values(tree)),
        writing_memory=pickle.writing_memory,
        overlaps=lambda: overlaps(filled),
    )


def _open_archive(probe: Probe) -> TorchArchive:
    assert probe.file is not None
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
    if not probe.head.startswith(ZIP_MAGIC):
        raise UnsupportedError(
            f"{probe.url} is a bare pickle, as Paddle saves, which is not read as a checkpoint. If "
            'you trust it, convert its dict of arrays with `numpy.savez("old.npz", '
            "**pickle.load(file))`, and remap that. docs/checkpoints.md#pickles shows the way back."
        )
    return TorchArchive(FileRange.whole(probe.storage, probe.file), probe.url)


def _check_for_placeholders(url: str, root: object, tensors: Mapping[str, Tensor]) -> None:
    from_deepspeed = isinstance(root, Node) and any(key == "ds_version" for key, _ in root.pairs)
    for name, tensor in tensors.items():
        if tensor.shape == (0,) and (from_deepspeed or name.rpartition(".")[2] == "weight"):
            raise UnsupportedError(
                f"Tensor {name!r} in {url} is an empty placeholder, as DeepSpeed ZeRO-3 saves for "
                "a weight that is split over ranks. Gather the weights with the checkpoint's "
                "zero_to_fp32.py, and name the file that it writes."
            )
