"""Which tensors and sizes belong to which vocabulary. What the evidence leaves open stays open."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from warmstart._core.tensor import Tensor
from warmstart._planner.checks.stale_sizes import is_setting, size_words
from warmstart._planner.checks.tensor_names import (
    image_axes,
    input_axis,
    is_named_output,
    is_named_pairwise,
    is_random_state,
    module_of,
    name_parts,
    words_of,
)
from warmstart._planner.draft.names import Name, names_of
from warmstart._planner.draft.vocabularies import Found

_TABLE_WORDS = frozenset({"emb", "embed", "embedding", "wte", "table"})
_LAYER_WORDS = frozenset({
    "proj", "fc", "linear", "dense", "mlp", "attn", "attention", "lstm", "gru", "rnn", "kernel",
    "head", "hidden", "out", "output", "classifier", "pos", "position", "positional", "wpe",
})  # fmt: skip
_PARAMETERS = ("weight", "bias", "running_mean", "running_var", "gamma", "beta")
_MAX_SPARE = 4
_MAX_WIDTH = 4096


def _may_agree_by_chance(size: int) -> bool:
    return size < 1000 or size % 8 == 0 or size % 10 == 0


def _has_room(size: int, vocabulary: Found) -> bool:
    return 0 <= size - vocabulary.rows <= max(_MAX_SPARE, vocabulary.rows)


def _marks_deep_layer(name: str, tensor: Tensor) -> bool:
    """A convolution, a batch norm or a recurrent cell, whose sizes no dense layer need show."""
    *module, last = name_parts(name)
    is_marked = last.startswith(("weight_hh", "running_mean")) or module[-1:] == ["cell"]
    return bool(module and (is_marked or image_axes(name, tensor.shape)))


class Pairing:
    def __init__(
        self, found: Sequence[Found], tensors: Mapping[str, Tensor], names: Mapping[str, Name]
    ) -> None:
        self.found, self._tensors, self._names = found, tensors, dict(names)
        self.open: dict[str, list[Found]] = {}
        """Tensors and sizes, each with the vocabularies that it may belong to."""
        self.fused: dict[str, list[Found]] = {}
        """Tables with the rows of several vocabularies, in an order that nothing shows."""
        self.by_order: list[str] = []
        self.hidden: list[str] = []
        """Layers that have a vocabulary's size only because they feed each other."""
        # A word that every vocabulary has tells none apart.
        common = frozenset.intersection(*(v.name.words for v in found)) if found else frozenset()
        self._own = {v: replace(v.name, words=v.name.words - common) for v in found if found[1:]}
        with_bias = {module_of(name) for name, tensor in tensors.items() if len(tensor.shape) == 1}
        self._tables = {
            name: tensor.shape[0]
            for name, tensor in tensors.items()
            if len(tensor.shape) == 2
            and (words := words_of(name)).isdisjoint(_LAYER_WORDS)
            and (words & _TABLE_WORDS or module_of(name) not in with_bias)
        }

    def _likest(self, name: str, fitting: Iterable[Found]) -> list[Found]:
        """Those of `fitting` that are named most like it, if any is at all."""
        scores = {v: self._names[name].likeness(self._own.get(v, v.name)) for v in fitting}
        best = max(scores.values(), default=(0, 0))
        return [vocabulary for vocabulary, score in scores.items() if score == best and score[0]]

    def _in_order(self, sizes: Mapping[str, int]) -> dict[str, Found]:
        """The members of a list or dict that has the sizes of a run of vocabularies, in turn."""
        families: dict[object, list[str]] = defaultdict(list)
        for name in sizes:
            parts = name_parts(name)
            families[*parts[: -2 if parts[-1] == "weight" else -1]].append(name)
        runs: dict[object, list[Found]] = defaultdict(list)
        for vocabulary in self.found:
            runs[module_of(vocabulary.first)].append(vocabulary)
        paired: dict[str, Found] = {}
        for names in families.values():
            if all(self._names[name].number is not None for name in names):
                names = sorted(names, key=lambda name: self._names[name].number or 0)
            for run in (run for run in runs.values() if len(run) == len(names)):
                spare = {sizes[name] - v.rows for name, v in zip(names, run, strict=True)}
                is_telling = len({vocabulary.rows for vocabulary in run}) > 1
                if is_telling and len(spare) == 1 and abs(spare.pop()) <= _MAX_SPARE:
                    paired |= dict(zip(names, run, strict=True))
        return paired

    def _pair(
        self, sizes: Mapping[str, int], may_fit: Callable[[str, Found], bool]
    ) -> tuple[dict[str, Found], list[str]]:
        """By name, and else by order. Also gives those that are left."""
        paired, ordered = {}, self._in_order(sizes)
        repeats = Counter(vocabulary.rows for vocabulary in self.found)
        for name in sizes:
            likest = self._likest(name, (v for v in self.found if may_fit(name, v)))
            if len(likest) == 1:
                paired[name] = likest[0]
            elif name in ordered:
                paired[name] = ordered[name]
                self.by_order += [name] * (repeats[ordered[name].rows] > 1)
        return paired, [name for name in sizes if name not in paired]

    def _only(self, name: str, fitting: list[Found], *, is_sure: bool = True) -> Found | None:
        fitting = self._likest(name, fitting) or fitting
        if len(mappings := [v for v in fitting if v.is_mapping]) == 1:
            fitting = mappings  # A list beside it is as likely to be of titles.
        if len(fitting) == 1 and is_sure:
            return fitting[0]
        if fitting:
            self.open[name] = fitting
        return None

    def pair_tables(self) -> None:
        for vocabulary in self.found:
            for entry in vocabulary.entries.values():
                for name in entry.map.followers:
                    vocabulary.tensors[name] = {0}
                    vocabulary.size = self._tables.get(name, vocabulary.size)
        followers = {name for vocabulary in self.found for name in vocabulary.tensors}
        tables = {name: size for name, size in self._tables.items() if name not in followers}
        paired, left = self._pair(tables, lambda name, v: _has_room(tables[name], v))
        # Of several sizes that its name ties to a vocabulary, the closest is its own.
        for name in sorted(paired, key=tables.__getitem__):
            self._add_table(name, paired[name])
        named = {vocabulary for vocabulary in self.found if vocabulary.tensors}
        rivals: dict[int, set[Name]] = defaultdict(set)
        for name in left:
            rivals[tables[name]].add(self._names[name])
        for name in left:
            size = tables[name]
            fitting = [v for v in self.found if v.size == size]
            is_alone = len(rivals[size]) == 1 and not (
                named & {*fitting} and self._names[name].words
            )
            is_sure = is_alone or not _may_agree_by_chance(size)
            near = [v for v in self.found if v not in named and 0 < size - v.rows <= _MAX_SPARE]
            if not fitting and not words_of(name) & _TABLE_WORDS:
                continue
            # With spare rows in each table, one may have just the size of another's vocabulary.
            has_own = all(rivals[vocabulary.rows] for vocabulary in near)
            if only := self._only(name, fitting + near * (not has_own), is_sure=is_sure):
                self._add_table(name, only)
        idle = [vocabulary for vocabulary in self.found if not vocabulary.tensors]
        total = sum(vocabulary.rows for vocabulary in idle)
        self.fused = {name: idle for name in left if len(idle) > 1 and tables[name] == total}

    def _add_table(self, name: str, vocabulary: Found) -> None:
        if not vocabulary.tensors or vocabulary.size == self._tables[name]:
            vocabulary.size, vocabulary.tensors[name] = self._tables[name], {0}

    def pair_others(self) -> None:
        """Heads, biases and buffers. A size that flows between layers is no evidence."""
        tensors, tables = self._tensors, self._tables
        widths = {
            tensor.shape[1 if name in tables else input_axis(name)]
            for name, tensor in tensors.items()
            if len(tensor.shape) == 2 and not is_named_pairwise(name)
        }
        inner, with_tables = self._inner_sizes(), {v for v in self.found if v.tensors}
        deep = {module_of(n) for n, tensor in tensors.items() if _marks_deep_layer(n, tensor)}
        unpaired: dict[int, set[str]] = defaultdict(set)
        for name in tables.keys() - {name for v in with_tables for name in v.tensors}:
            unpaired[tables[name]] |= self._names[name].words
        for name in tensors:
            are_hidden = []
            for axis, size, fitting in self._fitting_axes(name):
                is_width = size in widths and size <= _MAX_WIDTH
                # Tokens without a table may be a layer's input, one column each.
                is_input = is_width and size not in inner and with_tables.isdisjoint(fitting)
                if is_width and not (is_input or self._is_named_output(name, axis, fitting)):
                    are_hidden.append(size in inner and with_tables.issuperset(fitting))
                    continue
                are_hidden.append(False)
                is_anothers = self._names[name].words & unpaired[size]
                is_weak = is_anothers or (is_input and not any(v.is_mapping for v in fitting))
                is_weak = is_weak or (module_of(name) in deep and not is_named_output(name))
                is_sure = not is_weak or bool(self._likest(name, fitting))
                if vocabulary := self._only(name, fitting, is_sure=is_sure):
                    vocabulary.tensors.setdefault(name, set()).add(axis)
            if are_hidden and all(are_hidden) and name not in tables:
                self.hidden.append(name)

    def _fitting_axes(self, name: str) -> Iterator[tuple[int, int, list[Found]]]:
        shape = self._tensors[name].shape
        for axis, size in enumerate(shape[:2]):
            fitting = [vocabulary for vocabulary in self.found if vocabulary.size == size]
            is_settled = name in self._tables and axis == 0
            if fitting and not (
                is_settled or axis in image_axes(name, shape) or is_random_state(name)
            ):
                yield axis, size, fitting

    def _is_named_output(self, name: str, axis: int, fitting: list[Found]) -> bool:
        if len(self._tensors[name].shape) > 1:
            return name not in self._tables and axis != input_axis(name) and is_named_output(name)
        is_buffer = name_parts(name)[-1] not in _PARAMETERS
        return is_named_output(name) or (is_buffer and bool(self._likest(name, fitting)))

    def _inner_sizes(self) -> set[int]:
        """The tables' widths, alone and joined, and those that a layer hands to a later one."""
        widths = [self._tensors[name].shape[1] for name in self._tables]
        inner, made = {*widths, sum(widths)}, set[int]()
        for name, tensor in self._tensors.items():
            if len(tensor.shape) == 2 and name not in self._tables:
                inner |= made & {tensor.shape[input_axis(name)]}
                made |= set() if is_named_output(name) else {tensor.shape[1 - input_axis(name)]}
        return inner

    def pair_sizes(self, numbers: Mapping[str, int]) -> None:
        self._names |= names_of(numbers, {})
        found = [vocabulary for vocabulary in self.found if vocabulary.tensors]
        counts = {v: {*v.counts, v.size} for v in found}
        known = set[int]().union(*counts.values())
        words = {v: v.name.words.union(*(self._names[n].words for n in v.tensors)) for v in found}
        members = Counter(map(module_of, numbers))
        misfits = {module_of(name) for name, number in numbers.items() if number not in known}

        def may_fit(name: str, vocabulary: Found) -> bool:
            if numbers[name] not in counts.get(vocabulary, ()):
                return False
            is_listed = (
                1 < members[module_of(name)] <= len(found) and module_of(name) not in misfits
            )
            own = words[vocabulary]
            return size_words(name, own) is not None or (is_listed and not is_setting(name, own))

        sizes = {n: size for n, size in numbers.items() if any(may_fit(n, v) for v in found)}
        paired, left = self._pair(sizes, may_fit)
        table_words = frozenset[str]().union(*(self._names[name].words for name in self._tables))
        for name in left:
            fitting = [v for v in found if may_fit(name, v)]
            is_anothers = any(self._names[name].words & table_words - words[v] for v in fitting)
            if only := self._only(name, fitting, is_sure=not is_anothers):
                paired[name] = only
        for name, vocabulary in paired.items():
            vocabulary.sizes.append(name)
