"""Read the weights of a `.weights.h5` file, a `.keras` archive or its unzipped folder."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._checkpoints.keras.archive import WEIGHTS, Archive, Span, starts_like_archive
from warmstart._checkpoints.keras.datasets import tensors_of
from warmstart._checkpoints.keras.hdf5 import SIGNATURE, Tree, scan
from warmstart._checkpoints.model import Checkpoint, Probe, Slot
from warmstart._tensor import Tensor
from warmstart._urls import child

_OPTIMIZERS = (
    "adadelta", "adafactor", "adagrad", "adam", "adamax", "adamw", "ftrl",
    "lamb", "lion", "muon", "nadam", "rmsprop", "sgd",
)  # fmt: skip


@dataclass(frozen=True)
class Weights:
    """A checkpoint's extras."""

    tree: Tree
    is_whole_model: bool


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return probe.storage.find(child(probe.url, WEIGHTS)) is not None
    return probe.head.startswith(SIGNATURE) or starts_like_archive(probe.head)


def read(probe: Probe) -> Checkpoint:
    if probe.file and probe.head.startswith(SIGNATURE):
        span, is_whole_model = Span(probe.file, 0, probe.file.size), False
    else:
        span, is_whole_model = Archive(probe.storage, probe.url).weights(), True
    tree = scan(probe.storage, span)
    tensors = tensors_of(probe.storage, span, tree)
    labels = {name: own_name(tree, name.rpartition("/")[0]) for name in tensors}
    losses = ["the layers' names"]
    if is_whole_model:
        losses.append("the model's architecture and vocabularies")
    return Checkpoint(
        url=probe.url,
        format="keras",
        tensors=tensors,
        inputs=[span.file.url],
        extras=Weights(tree, is_whole_model),
        losses=losses,
        slots=_slots(tensors, labels),
        labels={name: label for name, label in labels.items() if label},
    )


def own_name(tree: Tree, group: str) -> str:
    """The name of the layer or optimizer whose `vars` group this is. Early Keras 3 saved none."""
    name = tree.groups[group].get("name")
    return name if isinstance(name, str) else ""


def _slots(tensors: Mapping[str, Tensor], labels: Mapping[str, str]) -> dict[str, Slot]:
    """An optimizer saves its step count, its learning rate and then its state, all by number.

    The file does not say which weight each belongs to, so the role is the optimizer's kind.
    """
    slots = {}
    for name, tensor in tensors.items():
        owner, found, _ = name.rpartition("/vars/")
        counter = tensors.get(f"{owner}/vars/0")
        if not (found and tensor.shape and counter is not None and counter.shape == ()):
            continue
        kind = re.sub(r"_\d+$", "", labels[name].lower())
        if kind in _OPTIMIZERS or "optimizer" in f"{kind} {owner.rpartition('/')[2]}":
            slots[name] = Slot(role=kind if kind in _OPTIMIZERS else None)
    return slots
