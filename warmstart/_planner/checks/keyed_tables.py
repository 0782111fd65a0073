"""Doubts about TorchRec's tables that keep their own keys, which no list of tokens describes."""

from collections.abc import Mapping, Set

from warmstart._checkpoints.entries.torchrec import keyed_tables
from warmstart._core.errors import StaleEntryError, UnsupportedError
from warmstart._core.findings import doubt
from warmstart._core.phrases import pasted
from warmstart._core.tensor import Tensor
from warmstart._planner.binding import Bound


def check_keyed_tables(
    tensors: Mapping[str, Tensor],
    bound: Bound,
    sizes: Mapping[str, Set[int]],
    rewritten: Mapping[str, str],
) -> set[str]:
    """`rewritten` has the vocabulary of each tensor that `stored_in` makes again.

    Returns the tables' tensors that no other check should advise to remap.
    """
    settled: set[str] = set()
    for table in keyed_tables(tensors):
        settled.update(table.buffers)
        own = rewritten.get(table.keys)
        bindings = filter(None, map(bound.bindings.get, (*table.buffers, *table.weights)))
        moved = {name for binding in bindings for name in binding.names} & sizes.keys() - {own}
        height = tensors[table.keys].shape[:1]
        may_index = not table.weights and table.keys in bound.unaccounted
        alike = [name for name in sizes if may_index and not sizes[name].isdisjoint(height)]
        if not (moved or alike):
            settled.update(table.weights)  # They follow their own keys, whatever their size.
            continue
        otherwise = "" if moved else f" If not, add {pasted('unchanged', [*table.buffers])}."
        if not table.is_sorted:
            doubt(UnsupportedError(f"{table.name!r} {table.refusal}{otherwise}"))
            continue
        doubt(
            StaleEntryError(
                f"{table.name!r} is {table.kind} of TorchRec, and its keys would lead to the wrong "
                f"rows{'' if moved else ' if it indexes that table'}. Give the vocabulary "
                f"{min(moved or alike)!r} {pasted('stored_in', [table.name])} in place "
                f"of `old`, and leave the module's buffers out of `tensors`.{otherwise}"
            )
        )
    return settled
