"""optax keeps each kind of state as a tree like the parameters': `opt_state.0.mu.embed.table`."""

import re
from collections.abc import Container, Mapping

from warmstart._checkpoints.model import AVERAGE
from warmstart._core.boxes import Shape
from warmstart._core.errors import ShapeError
from warmstart._core.findings import doubt
from warmstart._core.phrases import pasted

# By the names of their fields in optax. The words are those of `roles.py`.
_UNMISTAKABLE = {
    "sum_of_squares": "sum", "v_row": "row_var", "v_col": "col_var", "nu_max": "max_exp_avg_sq",
    "e_g": "square_avg", "e_x": "acc_delta", "acc_grads": "gradient_accumulator",
    "step_sizes": "step_size", "prev_updates": "prev",
}  # fmt: skip
# A model may have modules of these names.
_COMMON = {
    "mu": "exp_avg", "nu": "exp_avg_sq", "trace": "momentum", "m": "m", "v": "v", "n": "v",
    "g": "prev", "exp_avg": "exp_avg", "exp_avg_sq": "exp_avg_sq", "z": AVERAGE,
    "ema": "ema",  # Of the updates or of the weights: its values tell.
}  # fmt: skip
_FIELD = re.compile(rf"[./:]({'|'.join(_UNMISTAKABLE | _COMMON)})(?=[./]|$)")
_OPTIMIZER = re.compile(
    r"opt(imizer|im)?_?state|(^|[./:])(opt|optim|optimizer|tx)([./]\d+)+$|inner_state",
    re.IGNORECASE,
)
_MIN_FACTORED = 128
"""Adafactor's default for `min_dim_size_to_factor`."""


def optax_slot(name: str, names: Container[str]) -> tuple[str, str | None] | None:
    """Its role, and its parameter's path. That is None if the parameters are one bare array."""
    for found in _FIELD.finditer(name):
        field, holder, rest = found[1], name[: found.start()], name[found.end() + 1 :]
        is_counted = f"{holder}{name[len(holder)]}count" in names and field in ("mu", "nu")
        if (field in _UNMISTAKABLE and rest) or is_counted or _OPTIMIZER.search(holder):
            return (_UNMISTAKABLE | _COMMON)[field], rest or None
    return None


def check_factors(
    shapes: Mapping[str, tuple[Shape, Shape]], variable_of: Mapping[str, str]
) -> None:
    """Adafactor picks the axes to factor by their lengths. `shapes` has the old and the new."""
    for slot, variable in variable_of.items():
        if not ({slot, variable} <= shapes.keys() and re.search(r"[./]v_row[./]", slot)):
            continue
        old, new = shapes[variable]
        is_factored = shapes[slot][0] != (1,)
        # The state shows whether the default holds. If not, only the axes' order is known.
        least = _MIN_FACTORED if bool(_factored(old, _MIN_FACTORED)) == is_factored else 0
        if (least or is_factored) and _factored(old, least) != _factored(new, least):
            holder, _, path = re.split(r"([./]v_row)", slot, maxsplit=1)
            doubt(
                ShapeError(
                    f"{variable!r} goes from the shape {list(old)} to {list(new)}, for which "
                    "optax's Adafactor keeps other factors, so its state cannot follow. Leave it "
                    f"out with {pasted('exclude', [f'{holder}?v*{path}'])} and start that afresh."
                )
            )


def _factored(shape: Shape, least: int) -> list[int]:
    """The two longest axes, the shorter first, if both have `least` values."""
    axes = sorted(range(len(shape)), key=shape.__getitem__)[-2:]
    return axes if len(axes) == 2 and shape[axes[0]] >= least else []
