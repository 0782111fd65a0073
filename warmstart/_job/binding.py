"""A tensor rule once it is resolved: for one tensor, whether the job names it or it follows."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._core.fill import Initializer
from warmstart._job.tensor_keys import InitOptions

AXIS_KEYS = ("rows", "cols")


@dataclass(frozen=True)
class Average:
    """Says that a slot is, or may be, an average or a copy of its variable."""

    variables: tuple[str, ...]
    """Those that it may belong to."""
    group: str | None
    """If it is not certain: a text that it shares with the slots that are averages if it is."""
    has_init: bool
    """Whether the job gives it a fill."""
    has_variable_s_init: bool

    @property
    def is_certain(self) -> bool:
        return self.group is None


@dataclass(frozen=True)
class Stack:
    """An axis with the rows of several vocabularies in turn, or several rows for each token."""

    names: tuple[str, ...]
    rows_per_token: int = 1

    def keys(self, axis: int) -> str:
        """As a rule states it."""
        names = f"[{', '.join(self.names)}]" if len(self.names) > 1 else self.names[0]
        times = f", rows_per_token: {self.rows_per_token}" * (self.rows_per_token > 1)
        return f"{AXIS_KEYS[axis]}: {names}{times}"


Index = str | Stack
"""What indexes an axis. A vocabulary alone is its name, and never a stack."""


def stack_of(index: Index) -> Stack:
    return index if isinstance(index, Stack) else Stack((index,))


@dataclass(frozen=True)
class IdsOf:
    """Says that a tensor's values are rows of a vocabulary."""

    vocabulary: str
    dropped_id: int | None


@dataclass(frozen=True)
class Binding:
    """Says that a source tensor follows vocabularies."""

    vocabularies: Mapping[int, Index]
    """Axis (0 or 1) -> what indexes it."""
    init: InitOptions | Initializer | None = None
    """None is the default, the mean."""
    slot_init: InitOptions | None = None
    """How the new rows of this variable's optimizer slots start, if the job says."""
    note: str | None = None
    """For the report, where the job did not name the tensor itself."""
    free_axes: frozenset[int] = frozenset()
    """The axes that the job says no vocabulary indexes."""
    average: Average | None = None
    """If it turns out to be one, its new rows are its variable's, and `init` is not used."""
    ids: IdsOf | None = None

    @property
    def names(self) -> list[str]:
        """Every vocabulary that it follows."""
        indexes = map(stack_of, self.vocabularies.values())
        return [
            *(name for stack in indexes for name in stack.names),
            *([self.ids.vocabulary] if self.ids else []),
        ]
