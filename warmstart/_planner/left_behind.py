"""Warnings of what a job leaves in the old order, though it is as long as a vocabulary."""

from collections.abc import Collection, Iterator, Mapping

from warmstart._phrases import first_few
from warmstart._planner.sources import Sources


def warn_of_old_sizes(
    unaccounted: Collection[str], sources: Sources, sizes: Mapping[int, str]
) -> Iterator[str]:
    """`sizes` maps each count of a vocabulary's old rows or tokens to its name."""
    values = [value for checkpoint in sources.checkpoints for value in checkpoint.pickled_arrays]
    for size, vocabulary in sizes.items():
        if names := [name for name in unaccounted if size in sources.tensors[name].shape]:
            yield (
                f"Copied unchanged, though an axis has the old size of {vocabulary!r} ({size:,}): "
                f"{first_few(names)}. If that vocabulary indexes one, name it in `tensors`, or in "
                "`exclude` if it stores the vocabulary itself. Otherwise list it in `unchanged`."
            )
        if names := [*{name: None for name, shape in values if size in shape}]:
            yield (
                f"Not remapped, though an axis has the old size of {vocabulary!r} ({size:,}): the "
                f"pickled values {first_few(names)}. Replace a list of its tokens after loading. "
                "Save an array that it indexes as a tensor, or pass that to `warmstart.remap`."
            )
