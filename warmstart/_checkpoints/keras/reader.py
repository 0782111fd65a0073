"""Read the weights of a `.weights.h5` file, a `.keras` archive or its unzipped folder."""

from dataclasses import dataclass
from functools import partial

from warmstart._checkpoints.files.file_range import FileRange
from warmstart._checkpoints.keras.archive import WEIGHTS, KerasArchive, starts_like_archive
from warmstart._checkpoints.keras.datasets import tensors_of
from warmstart._checkpoints.keras.hdf5 import SIGNATURE, Hdf5Tree, scan
from warmstart._checkpoints.keras.lookups import INNER_LOOKUP
from warmstart._checkpoints.keras.optimizers import find_slots
from warmstart._checkpoints.keras.recurrent_settings import read_settings
from warmstart._checkpoints.keras.whole_model import SUFFIX, WholeModel
from warmstart._checkpoints.model import Checkpoint, Probe


@dataclass(frozen=True)
class KerasExtras:
    tree: Hdf5Tree
    whole: WholeModel | None


def recognises(probe: Probe) -> bool:
    if probe.is_folder:
        return probe.has_mark(WEIGHTS)
    return probe.head.startswith(SIGNATURE) or starts_like_archive(probe.head)


def read(probe: Probe) -> Checkpoint:
    if probe.file and probe.head.startswith(SIGNATURE):
        archive, source, checked = None, FileRange.whole(probe.storage, probe.file), None
    else:
        archive = KerasArchive(probe.storage, probe.url)
        source, checked = archive.weights(), archive.weights_checksum()
    tree = scan(source)
    tensors = tensors_of(source, tree, checked)
    labels = {n: tree.own_name(n.rpartition("/")[0].replace(INNER_LOOKUP, "")) for n in tensors}
    whole = WholeModel(archive, tree) if archive else None
    losses = ["the layers' names"]
    if archive:
        losses.append("the model's architecture and vocabularies")
    return Checkpoint(
        url=probe.url,
        format="keras",
        tensors=tensors,
        inputs=[source.file.url],
        extras=KerasExtras(tree, whole),
        entries=whole.entries if whole else dict,
        entries_suffix=SUFFIX,
        losses=losses,
        slots=find_slots(tensors, labels, archive),
        labels={name: label for name, label in labels.items() if label},
        needs_every_tensor=True,
        recurrent_layers=partial(read_settings, archive, tree),
    )
