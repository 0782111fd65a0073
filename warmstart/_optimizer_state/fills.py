"""What the new rows of optimizer state hold: whatever a row holds that was never updated."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from warmstart._core.errors import InitError
from warmstart._core.fill import Fill, FitContext, Initializer, Statistic
from warmstart._core.findings import doubt
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._fills.casting import cast, is_real_float
from warmstart._fills.constant import ConstantFill
from warmstart._job.binding import Average, Binding
from warmstart._job.tensor_keys import InitOptions
from warmstart._optimizer_state.names import Clue
from warmstart._optimizer_state.roles import ACCUMULATORS, AVERAGES, STARTS_AT_ZERO, role_word


@dataclass(frozen=True)
class SmallestOrZero(Initializer):
    """What an accumulator holds in a row that was never updated, if it has such a row.

    An accumulator is never negative. What is, such as a momentum, gets 0.
    """

    statistics: frozenset[Statistic] = frozenset({"minimum"})

    def check(self, name: str, old: Tensor, maps: Mapping[int, RowMap]) -> None:
        if old.dtype.kind == "c":
            raise InitError(f"The complex slot {name!r} has no smallest value. Set `slot_init`.")

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        minima = [s.minimum.min() for s in context.summaries.values() if s.minimum is not None]
        if any(minimum < 0 for minimum in minima):
            return ConstantFill(np.zeros((), old.dtype))
        if not np.isfinite(smallest := np.min(minima or [0.0], keepdims=True)):
            doubt(
                InitError(
                    f"The smallest value of the optimizer state {context.name!r} is {smallest[0]}, "
                    "which its new rows would get. If training diverged, take an earlier "
                    "checkpoint. Otherwise give that state an `init`, or its variable a "
                    "`slot_init`, with the value that the optimizer starts from."
                )
            )
        return ConstantFill(cast(smallest, old.dtype, context.name).reshape(()))


def with_fill(
    name: str, slot: Tensor, clue: Clue, binding: Binding, variables: Mapping[str, Binding]
) -> Binding:
    """`binding` has the job's words on the slot. `variables` are those that it could average."""
    word, stated = role_word(clue.role), binding.init or binding.slot_init
    as_variable = any(stated == (v.init or InitOptions(kind="mean")) for v in variables.values())
    group = clue.slot.maybe_average
    if not (word in AVERAGES or word in STARTS_AT_ZERO or word in ACCUMULATORS):
        group = group or clue.role or name
    may_be_average = word in AVERAGES or (group is not None and is_real_float(slot.dtype))
    average = None
    # A `slot_init` is meant for moments and accumulators. Only its own `init` overrules an average.
    if variables and may_be_average and (binding.init is None or as_variable):
        average = Average(tuple(variables), group, stated is not None, as_variable)
    return replace(binding, init=stated or _never_updated(clue), average=average)


def _never_updated(clue: Clue) -> InitOptions | Initializer | None:
    if clue.slot.start is not None:
        return InitOptions(kind="constant", value=clue.slot.start)
    if role_word(clue.role) in STARTS_AT_ZERO:
        return InitOptions(kind="zeros")
    return None if role_word(clue.role) in AVERAGES else SmallestOrZero()
