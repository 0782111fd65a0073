"""What the planner decides about each tensor, as data that each of its stages refines."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._job import InitOptions
from warmstart._protocols import Initializer


@dataclass(frozen=True)
class Binding:
    """Says that a source tensor follows vocabularies."""

    vocabularies: Mapping[int, str]
    """Axis (0 or 1) -> the vocabulary that indexes it."""
    init: InitOptions | Initializer | None = None
    """None is the default, the mean."""
    slot_init: InitOptions | None = None
    """How the new rows of this variable's optimizer slots start, if the job says."""
    note: str | None = None
    """For the report, where the job did not name the tensor itself."""
