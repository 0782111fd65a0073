"""Holding vocabularies to the axes that they index, and offering a stack where one would fit."""

from collections.abc import Iterator, Mapping
from itertools import chain, combinations

from warmstart._core.errors import VocabSizeError
from warmstart._core.tensor import Tensor
from warmstart._job.binding import Binding, Index, Stack, stack_of
from warmstart._vocab.sides.reserved import MAX_STACKED, IndexedAxis

_MAX_FUSED = 3
"""Of more other vocabularies, only all together are tried."""


def _axes(
    tensors: Mapping[str, Tensor], bindings: Mapping[str, Binding]
) -> Iterator[tuple[Index, IndexedAxis]]:
    for name, binding in bindings.items():
        for axis, index in binding.vocabularies.items():
            yield index, IndexedAxis(name, axis, tensors[name].shape[axis])


def indexed_axes(
    tensors: Mapping[str, Tensor], bindings: Mapping[str, Binding]
) -> dict[str, IndexedAxis]:
    """For each vocabulary whose size some axis tells, that axis. All of them must agree."""
    axes = []
    for index, whole in _axes(tensors, bindings):
        stack = stack_of(index)
        times = stack.rows_per_token * len(stack.names)
        if len(set(stack.names)) == 1 and whole.size % times == 0:
            axes.append(
                (stack.names[0], IndexedAxis(whole.tensor, whole.axis, whole.size // times, times))
            )
    found = dict(reversed(axes))
    for vocabulary, own in axes:
        if (first := found[vocabulary]).size != own.size:
            smaller, larger = sorted((first, own), key=lambda axis: axis.size)
            sizes = {name: axis.size for name, axis in found.items()} | {vocabulary: smaller.size}
            raise VocabSizeError(
                f"The vocabulary {vocabulary!r} cannot index both {first.tensor!r}, which has "
                f"{first.described('rows')} on axis {first.axis}, and {own.tensor!r}, which has "
                f"{own.described('rows')} on axis {own.axis}. {offered(vocabulary, larger, sizes)}"
                "Check `rows` and `cols`, or give each tensor a vocabulary of its own."
            )
    return {vocabulary: found[vocabulary] for vocabulary, _ in axes}


def check_sizes(
    tensors: Mapping[str, Tensor], bindings: Mapping[str, Binding], sizes: Mapping[str, int]
) -> None:
    """For what was aligned without a look at the tensor. `sizes` counts the old rows."""
    for index, axis in _axes(tensors, bindings):
        stack = stack_of(index)
        expected = stack.rows_per_token * sum(sizes[name] for name in stack.names)
        if axis.size != expected:
            parts = " and ".join(f"{sizes[n]:,} of {n!r}" for n in dict.fromkeys(stack.names))
            raise VocabSizeError(
                f"Tensor {axis.tensor!r} has {axis.size:,} rows on axis {axis.axis}, but "
                f"`{stack.keys(axis.axis)}` stands for {expected:,}, with {parts}. "
                f"{offered(stack.names[0], axis, sizes)}Check that each `old` is what the tensor "
                "was trained with, and states its own reserved and spare rows. A mapping leaves "
                "out the last rows that `mode: stable` freed: state them as `padding`, and from "
                "then on give as `old` a `save_vocab` in CSV or parquet."
            )


def offered(vocabulary: str, axis: IndexedAxis, sizes: Mapping[str, int]) -> str:
    """Sentences about the stacks with `vocabulary` that are as long as `axis`, if there are any."""
    total, own = axis.size * axis.times, sizes[vocabulary]
    unit, rule = "columns" if axis.axis else "rows", f"give the rule of {axis.tensor!r}"
    sentences = ""
    if total > own > 0 and total % own == 0:
        times = total // own
        sentences = (
            f"If each token has {times:,} adjacent {unit}, {rule} `rows_per_token: {times}`. "
        )
        if times <= MAX_STACKED:
            keys = Stack((vocabulary,) * times).keys(axis.axis)
            sentences += f"If it is {times} blocks that each list every token, give it `{keys}`. "
    others = [name for name in sizes if name != vocabulary]
    groups = (combinations(others, count) for count in range(1, _MAX_FUSED + 1))
    for group in chain(*groups, [tuple(others)]):
        if group and own + sum(sizes[name] for name in group) == total:
            names = tuple(name for name in sizes if name in (vocabulary, *group))
            return (
                f"{sentences}If it has the {unit} of {', then '.join(map(repr, names))}, {rule} "
                f"`{Stack(names).keys(axis.axis)}`; if in another order, list them in that one. "
            )
    return sentences
