"""Doubts about tensors that a job would leave in the old order of a vocabulary."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cached_property

from warmstart._core.boxes import without_axis
from warmstart._core.errors import AmbiguousTensorError
from warmstart._core.findings import doubt
from warmstart._core.phrases import pasted
from warmstart._core.tensor import Tensor
from warmstart._job.binding import AXIS_KEYS, Binding, Index, Stack, stack_of
from warmstart._planner.binding import Bound
from warmstart._planner.checks.tensor_names import (
    image_axes,
    input_axis,
    is_named_layer,
    is_named_output,
    is_named_pairwise,
    is_random_state,
    may_be_head,
    may_be_sibling_head,
    module_of,
    telling_words,
)
from warmstart._vocab.sides.reserved import MAX_STACKED

_MAX_LISTED = 20


def check_left_behind(
    tensors: Mapping[str, Tensor], bound: Bound, old_sizes: Mapping[Index, Set[int]]
) -> None:
    """`old_sizes` has each vocabulary or stack that changes, with and without its reserved rows."""
    for vocabulary, sizes in old_sizes.items():
        search = _Search(vocabulary, sizes, tensors, bound.tables, bound.unaccounted)
        for sentence in (*search.free_axes(), *search.unnamed(), *search.wider_heads()):
            doubt(AmbiguousTensorError(sentence))


def _quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


def _pasted(key: str, names: list[str]) -> str:
    return pasted(key, names[:_MAX_LISTED])


@dataclass(frozen=True)
class _Search:
    vocabulary: Index
    sizes: Set[int]
    tensors: Mapping[str, Tensor]
    tables: Mapping[str, Binding]
    unaccounted: list[str]

    @cached_property
    def _stack(self) -> Stack:
        return stack_of(self.vocabulary)

    @property
    def _label(self) -> str:
        is_name = isinstance(self.vocabulary, str)
        return repr(self.vocabulary) if is_name else f"`{self._stack.keys(0)}`"

    @cached_property
    def _own_tables(self) -> dict[str, int]:
        """The tensors that follow the vocabulary, each with the first axis that does."""
        return {
            name: axis
            for name, binding in self.tables.items()
            for axis, vocabulary in reversed([*binding.vocabularies.items()])
            if vocabulary == self.vocabulary
        }

    @cached_property
    def _widths(self) -> set[int]:
        """Sizes that recur all over a model. A square table may have none: tags by tags."""
        widths = {1}
        for name, binding in self.tables.items():
            shape = () if binding.ids else self.tensors[name].shape
            counts = {size for axis, size in enumerate(shape) if axis in binding.vocabularies}
            widths |= {
                size
                for axis, size in enumerate(shape[:2])
                if axis not in binding.vocabularies
                and (size not in counts or binding.free_axes or self._feeds_layers(name, size))
            }
        return widths

    def _feeds_layers(self, table: str, width: int) -> bool:
        readers = (name for name in self.unaccounted if len(self.tensors[name].shape) == 2)
        return not is_named_pairwise(table) and (
            is_named_layer(table)
            or any(self.tensors[name].shape[input_axis(name)] == width for name in readers)
        )

    @cached_property
    def _own_words(self) -> set[str]:
        """Words of this vocabulary's tables that neither other tables nor most tensors have."""
        words = set().union(*map(telling_words, (*self._stack.names, *self._own_tables)))
        words = words.difference(*map(telling_words, self.tables.keys() - self._own_tables.keys()))
        return words - set.intersection(*map(telling_words, self.tensors))

    def _is_related(self, name: str) -> bool:
        shape = self.tensors[name].shape
        is_square = len(shape) > 1 and shape[0] == shape[1]
        return (
            is_named_output(name)
            or is_named_pairwise(name)
            or bool(telling_words(name) & self._own_words)
            or any(
                (module_of(name) and module_of(name) == module_of(table))
                or (len(shape) > 1 and shape == self.tensors[table].shape and not is_square)
                for table in self._own_tables
            )
        )

    def _axes_of_old_size(self, name: str) -> list[int]:
        shape = self.tensors[name].shape
        axes = [axis for axis, size in enumerate(shape) if size in self.sizes]
        return axes and [axis for axis in axes if axis not in image_axes(name, shape)]

    def free_axes(self) -> Iterator[str]:
        """A table of tokens by tokens that the job names with one axis only."""
        for name, binding in self.tables.items():
            shape = self.tensors[name].shape
            axes = [
                axis
                for axis in self._axes_of_old_size(name)
                if axis not in {*binding.vocabularies, *binding.free_axes}
                and (is_named_pairwise(name) or shape[axis] not in self._widths)
            ]
            # A table of two vocabularies has its width behind them.
            is_cube = len({*binding.vocabularies.values()}) == 1 and len(set(shape)) == 1
            is_stated = binding.free_axes and binding.vocabularies
            if not axes or is_stated or (len(binding.vocabularies) > 1 and not is_cube):
                continue
            found = (
                f"Tensor {name!r} {list(shape)} has the old size of {self._label} on axis "
                f"{axes[0]}{' too' * bool(binding.vocabularies)}, which would stay in the old "
                "order."
            )
            key = next((k for a, k in enumerate(AXIS_KEYS) if a not in binding.vocabularies), None)
            remedy = self._beyond_reach([name])
            if axes[0] < len(AXIS_KEYS):
                key = AXIS_KEYS[axes[0]]
                remedy = f"add `{self._stack.keys(axes[0])}` to its rule in `tensors`"
            otherwise = f" If not, add `{key}: false`." if key else ""
            yield f"{found} If the vocabulary indexes that axis, {remedy}.{otherwise}"

    def unnamed(self) -> Iterator[str]:
        groups: dict[tuple[int, tuple[int, ...], bool], list[str]] = defaultdict(list)
        for name in self.unaccounted:
            tensor = self.tensors[name]
            axes = self._axes_of_old_size(name)
            if axes and not self._is_related(name):
                axes = [axis for axis in axes if tensor.shape[axis] not in self._widths]
            if axes and not (
                len(tensor.shape) == 1 and tensor.dtype.kind in "iu" and is_random_state(name)
            ):
                groups[tensor.shape[axes[0]], tuple(axes), tensor.dtype.hasobject].append(name)
        for (size, on_axes, holds_text), names in groups.items():
            one = len(names) == 1
            remedy = self._rule_for(names, on_axes, size)
            if holds_text:
                remedy = f"leave {'it' if one else 'each'} out with {_pasted('exclude', names)}"
            yield (
                f"{self._listed(names)} would stay in the old order, with the old size of "
                f"{self._label} ({size:,}) on axis {' and '.join(map(str, on_axes))}. If the "
                f"vocabulary indexes {'it' if one else 'them'}, {remedy}. If not, add "
                f"{_pasted('unchanged', names)}."
            )

    def _rule_for(self, names: list[str], axes: tuple[int, ...], size: int) -> str:
        table, axis = next(iter(self._own_tables.items()), (None, 0))
        if axes[-1] >= len(AXIS_KEYS):
            return self._beyond_reach(names)
        if table and size != self.tensors[table].shape[axis]:
            return (
                f"it lacks reserved or spare rows that {table!r} has: define a second vocabulary "
                "without those, and name it with that under `tensors`"
            )
        keys = ", ".join(
            [*map(Stack(self._stack.names).keys, axes[:-1]), self._stack.keys(axes[-1])]
        )
        rules = (f"`{{name: {_quoted(name)}, {keys}}}`" for name in names[:_MAX_LISTED])
        are_whole = any(self.tensors[name].dtype.kind in "iu" for name in names)
        ids = ", with `ids_of` where the values are rows of a vocabulary" * are_whole
        return f"add {', '.join(rules)} to `tensors`{ids}"

    def _beyond_reach(self, names: list[str]) -> str:
        return (
            f"use {_pasted('exclude', names)} and call `warmstart.remap` with its `axis`, since a "
            "job moves only the first two axes"
        )

    def wider_heads(self) -> Iterator[str]:
        """A head with several rows for each token, beside one with one: boxes beside classes."""
        for head, axis in self._own_tables.items() if isinstance(self.vocabulary, str) else ():
            shape, module = self.tensors[head].shape, module_of(head)
            has_bias = module and any(
                other != head and module_of(other) == module for other in self._own_tables
            )
            if len(shape) < 2 or not (has_bias or may_be_head(head)):
                continue
            for name in self.unaccounted:
                if factor := self._rows_per_token(name, head, axis):
                    size = self.tensors[name].shape[axis]
                    names = [name, *(n for n in self.unaccounted if self._is_bias(n, name, size))]
                    stack = Stack(self._stack.names, factor)
                    rules = [
                        f"`{{name: {_quoted(n)}, {stack.keys(axis if n == name else 0)}}}`"
                        for n in names
                    ]
                    blocks = Stack(stack.names * factor).keys(axis)
                    yield (
                        f"{self._listed(names)} would stay in the old order, with {factor} "
                        f"{'columns' if axis else 'rows'} for each token of {self._label}, beside "
                        f"the remapped {head!r}. If a token's are adjacent, add "
                        f"{', '.join(rules)} to `tensors`. If they are blocks that each list every "
                        f"token, use `{blocks}` and no `rows_per_token`. Or start them afresh with "
                        f"{_pasted('exclude', names)}. If they belong to no tokens, add "
                        f"{_pasted('unchanged', names)}."
                    )

    def _rows_per_token(self, name: str, head: str, axis: int) -> int | None:
        ours, theirs = self.tensors[name].shape, self.tensors[head].shape
        if len(ours) != len(theirs) or without_axis(ours, axis) != without_axis(theirs, axis):
            return None
        size = ours[axis]
        factors = [size // count for count in self.sizes if count and size % count == 0]
        factors = [factor for factor in factors if 1 < factor <= MAX_STACKED]
        if not factors or size in self.sizes or not may_be_sibling_head(name, head):
            return None
        is_hidden_layer = any(t.shape[1 - axis : 2 - axis] == (size,) for t in self._matrices)
        # A rule counts the rows that the head has, reserved ones included.
        exact = size // theirs[axis] if size % theirs[axis] == 0 else None
        return None if is_hidden_layer else exact or min(factors)

    @cached_property
    def _matrices(self) -> list[Tensor]:
        return [tensor for tensor in self.tensors.values() if len(tensor.shape) > 1]

    def _is_bias(self, name: str, weight: str, size: int) -> bool:
        return self.tensors[name].shape == (size,) and module_of(name) == module_of(weight)

    def _listed(self, names: list[str]) -> str:
        shown = ", ".join(f"{n!r} {list(self.tensors[n].shape)}" for n in names[:_MAX_LISTED])
        rest = len(names) - _MAX_LISTED
        return f"{shown} and {rest:,} more" if rest > 0 else shown
