"""Which axes of a slot stand for which axes of its variable."""

from collections.abc import Mapping

from warmstart._core.boxes import Shape
from warmstart._job.binding import Index

_COLUMN_ROLES = {"c", "col_var", "exp_avg_sq_col", "v_col"}


def slot_vocabularies(
    slot: Shape, role: str | None, variable: Shape, vocabularies: Mapping[int, Index]
) -> dict[int, Index] | None:
    """The vocabulary on each axis of a slot, or None if its shape is not derived from `variable`.

    Row-wise and factored state lacks some of the variable's axes, or has them with length 1.
    """
    axes = _kept_axes(slot, role, variable)
    if axes is None:
        return None
    # k values for each row can add up to the length of a row.
    per_column = len(slot) == 1 and axes == {0: 1} and role not in _COLUMN_ROLES
    if per_column and 0 in vocabularies and variable[0] and slot[0] % variable[0] == 0:
        return None
    return {own: vocabularies[axis] for own, axis in axes.items() if axis in vocabularies}


def _kept_axes(slot: Shape, role: str | None, variable: Shape) -> dict[int, int] | None:
    """The slot's axis -> the variable's."""
    rank = len(variable)
    if len(slot) == rank and all(a in (b, 1) for a, b in zip(slot, variable, strict=True)):
        return {axis: axis for axis in range(rank) if slot[axis] == variable[axis]}
    if all(size == 1 for size in slot) and slot != variable[:1]:
        return {}
    if rank < 2:
        return None
    rows, columns = tuple(range(rank - 1)), (*range(rank - 2), rank - 1)
    # Both fit a square variable, and then only the role tells them apart.
    for axes in (columns, rows) if role in _COLUMN_ROLES else (rows, columns, (0,)):
        if slot == tuple(variable[axis] for axis in axes):
            return dict(enumerate(axes))
    return None
