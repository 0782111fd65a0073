"""What the new rows of optimizer state hold: whatever a row holds that was never updated."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from warmstart._initializers.constant import ConstantFill
from warmstart._initializers.statistical import SmallestValue
from warmstart._job import InitOptions
from warmstart._plan import Binding
from warmstart._protocols import Fill, FitContext, Initializer, RowMap
from warmstart._tensor import Tensor

# Roles, as PyTorch, TensorFlow and TorchRec call them. A Keras file names only the optimizer.
STARTS_AT_ZERO = frozenset({
    "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "exp_inf", "exp_avg_sq_row", "exp_avg_sq_col",
    "momentum_buffer", "square_avg", "grad_avg", "acc_delta", "row_var", "col_var", "variance",
    "m", "v", "vhat", "adam_m", "adam_v", "mg", "momentum", "momentum2", "velocity", "linear",
    "gradient_accumulator", "accum_update", "accum_grad", "accum_var", "prev",
    "adadelta", "adafactor", "adam", "adamax", "adamw", "lamb", "lion", "muon", "nadam", "sgd",
    "rmsprop",
})  # fmt: skip
# These start at a value of the user's choice, which no checkpoint states beside them.
ACCUMULATORS = frozenset({
    "sum", "accum", "accumulator", "gradient_squared_accumulator", "adagrad", "rms", "step_size",
})  # fmt: skip
_WEIGHT_AVERAGES = frozenset({"ax", "average"})


@dataclass(frozen=True)
class SmallestOrZero(SmallestValue):
    """An accumulator is never negative. What is, such as Keras's average of the weights, gets 0."""

    def fit(self, old: Tensor, maps: Mapping[int, RowMap], context: FitContext) -> Fill:
        minima = (summary.minimum for summary in context.summaries.values())
        if any(minimum is not None and minimum.min() < 0 for minimum in minima):
            return ConstantFill(np.zeros((), old.dtype))
        return super().fit(old, maps, context)


def never_updated(role: str | None, variable: Binding | None) -> InitOptions | Initializer | None:
    """The fill of a slot for which the job states none."""
    word = (role or "").rpartition(".")[2].lower()
    if word in STARTS_AT_ZERO:
        return InitOptions(kind="zeros")
    if word in _WEIGHT_AVERAGES:
        return variable.init if variable else None
    return SmallestOrZero()
