"""What every checkpoint format gives and is given.

A format is a module with `recognises` and `read`, and with `lay_out` if it can be written.
One that is a folder of chunks also has `owns_file`: see the registry.
One whose reading can take much memory also has `memory(probe)`, which estimates how much.
It imports heavy libraries only once it has recognised its own files.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.token_maps import Replacement
from warmstart._core.boxes import Shape
from warmstart._core.layout import Layout, OutputTensor
from warmstart._core.row_map import RowMap
from warmstart._core.storage import FileInfo, Storage
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child, name_of, parent


@dataclass(frozen=True)
class Probe:
    """What is at the path that the user gave."""

    storage: Storage
    url: str
    file: FileInfo | None
    """None for a folder, or for a prefix that is no file itself."""
    head: bytes
    """The file's first 4 KiB."""
    is_folder: bool

    @property
    def folder(self) -> str:
        """The folder that was named, or the one that holds the named file."""
        return self.url if self.is_folder else parent(self.url)

    def has_mark(self, *names: str) -> bool:
        """Whether it is a file with one of these names, or a folder that holds one."""
        if self.is_folder:
            return any(self.storage.find(child(self.url, name)) for name in names)
        return self.file is not None and name_of(self.url) in names


AVERAGE = "average"
"""The role of an average or a copy of the variable itself."""
SHADOW = "shadow"
"""The role of such an average that no optimizer owns: it is a model in its own right."""


@dataclass(frozen=True, eq=False)
class ParameterGroup:
    """One of a torch optimizer's `param_groups`."""

    size: int
    is_alone: bool


@dataclass(frozen=True)
class Slot:
    """A tensor that its format knows to be optimizer state."""

    variable: str | None = None
    """The tensor that it belongs to, if the checkpoint says."""
    role: str | None = None
    """The optimizer's word for it, such as `exp_avg` or `accumulator`."""
    variable_shape: Shape | None = None
    """Where the checkpoint shows that much of its variable."""
    start: float | None = None
    """The value that the optimizer's settings give a row that was never updated."""
    maybe_average: str | None = None
    """Set if it may be an `AVERAGE` in spite of its role. Slots with one text are so together."""
    position: tuple[ParameterGroup, int] | None = None
    """Where its variable stands among those that a torch optimizer was given."""
    is_exact: bool = False
    """Whether `variable` is its variable's whole name, so that no namesake can be meant."""


class RecurrentLayers(Protocol):
    def of(self, tensor: str) -> dict[str, list[Any]]:
        """The settings of its layer and cell: several, if layers share a name."""

    def layer_of(self, tensor: str) -> str | None:
        """The innermost layer that holds it and that the model's graph lists."""

    def other_input(self, layer: str, expected: str) -> str | None:
        """What feeds `layer`, if the graph shows that it is not `expected`."""


@dataclass(frozen=True)
class Checkpoint:
    url: str
    format: str
    """The format's name in the registry."""
    tensors: Mapping[str, Tensor]
    inputs: Sequence[str]
    """The files that it consists of, or the folder if it is all of one."""
    extras: object = None
    """Metadata, pickle tree or object graph. Only the format's own `lay_out` looks inside."""
    losses: Sequence[str] = ()
    """What another format could not keep, as noun phrases such as "the object graph"."""
    bookkeeping: frozenset[str] = frozenset()
    """Tensors that only this format uses. `include` cannot drop them; a change of format does."""
    slots: Mapping[str, Slot] = field(default_factory=dict)
    state_dicts: Sequence[Sequence[str]] = ()
    """The tensors of each model that it may hold, if it keeps them in the model's own order."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Friendlier names that `inspect` shows beside some tensors."""
    entries: Callable[[], Mapping[str, Entry]] = dict
    """Lists its other values by name. Only an output in the same format keeps them."""
    entries_suffix: str = ""
    """What that output's name must end in, if the format has a form without entries."""
    lost: Sequence[str] = ()
    """Tensors of which only pieces are left, so that `tensors` lacks them."""
    has_names: bool = True
    """False for a file that is one array, whatever that was called."""
    needs_every_tensor: bool = False
    """Whether its framework refuses to load a file that lacks one."""
    writing_memory: int = 0
    """What laying its `extras` out again takes, if that is much."""
    overlaps: Callable[[], Iterable[tuple[str, str]]] = tuple
    """Lists the pairs of tensors that share some stored values without being tied."""
    recurrent_layers: Callable[[], RecurrentLayers | None] = lambda: None
    """What it says of its recurrent layers beyond their weights, if anything."""


def mark_ties(tensors: Mapping[str, Tensor], places: Mapping[str, Hashable]) -> None:
    """Tie each tensor to the first whose values are stored in the same place."""
    first_names: dict[Hashable, str] = {}
    for name, place in places.items():
        if first_names.setdefault(place, name) != name:
            tensors[name].alias_of = first_names[place]


@dataclass(frozen=True)
class OutputRequest:
    storage: Storage
    url: str
    tensors: Sequence[OutputTensor]
    """A source tensor that none of them names was left out by the job."""
    source: Checkpoint
    """Of any format. Its `extras` carry over only within the format."""
    max_chunk_bytes: int
    """The largest chunk that the budget can hold, for a format that writes chunk files."""
    earlier: Storage
    """For a look at what the output replaces, which must not count as an input."""
    excluded: Set[str] = frozenset()
    """The source's entries to leave out."""
    unchanged: Set[str] = frozenset()
    """The source's entries that the job says are right as they are."""
    replacements: Mapping[str, Replacement] = field(default_factory=dict)
    """What the source's entries have made of their new tokens and sizes."""
    row_maps: Mapping[str, RowMap] = field(default_factory=dict)
    """For each source tensor whose first axis is remapped."""
    as_folder: bool = False
    """Whether the job will put other files beside the tensors."""


class Format(Protocol):
    def recognises(self, probe: Probe) -> bool:
        """Decide quickly, by content. Claim a damaged file too, so that `read` can explain it."""

    def read(self, probe: Probe) -> Checkpoint:
        """Read the index, and check it against the files' sizes."""

    def lay_out(self, request: OutputRequest) -> Layout:
        """Declare the output, or raise `OutputFormatError` naming a format that can hold it."""
