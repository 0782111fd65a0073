"""What `stored_in` and `size_in` name, and what those entries become."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.tensors import entry_of_tensor
from warmstart._checkpoints.entries.token_maps import Replacement, about
from warmstart._checkpoints.entries.torchrec import KeyedTable, SortedTable, keyed_tables
from warmstart._core.errors import JobError, UnknownTensorError
from warmstart._core.findings import doubt
from warmstart._core.memory import Budget
from warmstart._core.phrases import suggest
from warmstart._engine.steps import CopyStep
from warmstart._job.binding import Binding, stack_of
from warmstart._job.model import Job
from warmstart._job.tensor_keys import InitOptions
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._planner.selection import Selection
from warmstart._planner.sources import Home, Sources
from warmstart._planner.tensors import PlannedTensor
from warmstart._vocab.aligned import Aligned
from warmstart._vocab.stored.collision import CollisionVocabulary
from warmstart._vocab.stored.entry import StoredEntry
from warmstart._vocab.stored.vocabulary import StoredVocabulary


@dataclass(frozen=True)
class Rewrite:
    """One entry of the output that differs from the source's."""

    name: str
    home: Home
    vocabulary: str
    replacement: Replacement
    number: int | None = None
    """If it is a size, the new one."""


@dataclass(frozen=True)
class _Named:
    name: str
    home: Home
    entry: Entry
    table: KeyedTable | None = None

    @property
    def is_written(self) -> bool:
        return self.home.source.keeps_entries or bool(self.entry.tensors)


class Stored:
    def __init__(self, job: Job, sources: Sources, bound: Collection[str]) -> None:
        """`bound` are the tensors that the job's rules name."""
        self._job, self._sources = job, sources
        self._bound = {sources.homes[name] for name in bound}
        self.vocabularies: dict[str, StoredVocabulary | CollisionVocabulary] = {}
        self._maps: dict[str, list[_Named]] = {}
        self._sizes: dict[str, list[_Named]] = {}
        for name, spec in job.vocabularies.items():
            self._sizes[name] = self._find("size_in", spec.size_in, lambda e: e.resized)
            if found := self._find("stored_in", spec.stored_in, lambda e: e.token_map):
                self._maps[name] = found
                self.vocabularies[name] = _vocabulary(name, spec, found)
        places = Counter(_place(named) for found in self._maps.values() for named in found)
        for found in self._maps.values():
            if twice := next((named for named in found if places[_place(named)] > 1), None):
                raise JobError(
                    f"The entry {twice.name!r} is in `stored_in` of two vocabularies, and can hold "
                    "only one. Let their tensors follow the same vocabulary."
                )

    def _find(self, key: str, names: list[str], offers: Callable[[Entry], object]) -> list[_Named]:
        """An object that stands under several names is listed once."""
        found: dict[object, _Named] = {}
        for name in names:
            if (named := self._named(name)) is None:
                choices = [n for n, (_, entry) in self._sources.entries.items() if offers(entry)]
                hint = suggest(name, [*choices, *self._sources.tensors])
                if any(own.startswith(f"{name}.") for own in self._sources.tensors):
                    hint = " If it is a dict of tensors, save `{k: int(v) for k, v in it.items()}`."
                raise UnknownTensorError(
                    f"`{key}` names {name!r}, which is no entry or tensor of the job's "
                    f"checkpoints.{hint or ' `warmstart inspect` lists them.'}"
                )
            if not (offers(named.entry) or (named.table and key == "stored_in")):
                what = "whole number" if key == "size_in" else "dict, list or array of tokens"
                fix = "Correct the name, or save it as one: JSON text as `json.loads(text)`."
                raise JobError(f"`{key}` names {name!r}, which is no {what}. {fix}")
            if name in self._job.unchanged or name in self._job.exclude:
                raise JobError(
                    f"`{key}` names {name!r}, and so does `unchanged` or `exclude`. Remove one."
                )
            found.setdefault(_place(named), named)
        return list(found.values())

    @cached_property
    def _keyed_tables(self) -> list[tuple[Home, KeyedTable]]:
        return [
            (Home(source, table.keys), table)
            for source in self._sources.all
            for table in keyed_tables(source.checkpoint.tensors)
        ]

    def _named(self, name: str) -> _Named | None:
        sources = self._sources
        for home, table in self._keyed_tables:
            if name in (table.name, table.keys):
                return _Named(name, home, Entry(tensors=table.buffers), table)
        if name in sources.entries:
            return _Named(name, *sources.entries[name])
        for source, own in filter(None, map(sources.homes.get, (name, f"{name}-keys"))):
            bound = {home.own_name for home in self._bound if home.source is source}
            entry = entry_of_tensor(source.checkpoint.tensors, own, bound)
            return _Named(name, Home(source, own), entry)
        return None

    @property
    def _all(self) -> Iterator[_Named]:
        return (n for group in (self._maps, self._sizes) for ns in group.values() for n in ns)

    @property
    def entries(self) -> set[str]:
        """Those that the job speaks of here, under every name that they have."""
        places = set(map(_place, self._all))
        entries = self._sources.entries.items() if places else ()
        return {name for name, found in entries if _place(_Named(name, *found)) in places}

    @property
    def keyed(self) -> dict[str, str]:
        """The vocabulary of each TorchRec table, by the tensor of its keys."""
        found = ((key, named) for key, maps in self._maps.items() for named in maps if named.table)
        return {
            name: key for key, n in found for name in self._job_names(n.home, [n.home.own_name])
        }

    def selection(self, stated: Selection) -> Selection:
        """The tensors that are rewritten need no rule, nor do the values beside a table's keys."""
        own = {name for n in self._all for name in self._job_names(n.home, n.entry.tensors)}
        bindings = {name: b for name, b in stated.bindings.items() if name not in own}
        for vocabulary, found in self._maps.items():
            for index, named in enumerate(found):
                followers = self.vocabularies[vocabulary].followers(index)
                for name in self._job_names(named.home, followers):
                    if name in stated.kept:
                        bindings.setdefault(name, Binding({0: vocabulary}, note="beside its keys"))
        return replace(stated, bindings=bindings, unchanged=stated.unchanged | own)

    def _job_names(self, home: Home, tensors: Collection[str]) -> dict[str, str]:
        """The job's names for these tensors of one source and for their ties, with the own ones."""
        held = home.source.checkpoint.tensors
        ties = {held[own].alias_of or own: own for own in tensors}
        return {
            name: ties[first]
            for name, (source, own) in (self._sources.homes.items() if ties else ())
            if source is home.source and (first := held[own].alias_of or own) in ties
        }

    def check_fills(self, bindings: Mapping[str, Binding]) -> None:
        for name, binding in bindings.items():
            init = binding.init
            if isinstance(init, InitOptions) and init.kind == "values" and not init.vocabulary:
                for key in (n for v in binding.vocabularies.values() for n in stack_of(v).names):
                    if key in self.vocabularies and self.vocabularies[key].is_reordered:
                        doubt(
                            JobError(
                                f"The new tokens of {key!r} had to be sorted, so the order of "
                                f"{init.path} for {name!r} is unclear. Give that fill its "
                                "`vocabulary`, or sort both `new` and the file."
                            )
                        )

    def rewrites(self, aligned: Mapping[str, Aligned], budget: Budget) -> list[Rewrite]:
        rewrites = [*self._new_maps(aligned), *self._new_sizes(aligned)]
        if memory := sum(rewrite.replacement.memory for rewrite in rewrites):
            budget.promised += memory
            budget.require(budget.promised, "to rewrite the stored vocabularies")
        return rewrites

    def _new_maps(self, aligned: Mapping[str, Aligned]) -> Iterator[Rewrite]:
        for key, found in self._maps.items():
            vocabulary = self.vocabularies[key]
            for index, named in enumerate(found):
                if named.is_written:
                    made = vocabulary.replacement(index, aligned[key])
                    yield Rewrite(named.name, named.home, key, made)

    def _new_sizes(self, aligned: Mapping[str, Aligned]) -> Iterator[Rewrite]:
        """One size may be the sum of several vocabularies'."""
        changes: Counter[object] = Counter()
        sizes = {}
        for key, found in self._sizes.items():
            for named in found:
                changes[_place(named)] += (
                    aligned[key].row_map.num_new - aligned[key].row_map.num_old
                )
                sizes[_place(named)] = key, named
        for place, (key, named) in sizes.items():
            number, resized = named.entry.number(), named.entry.resized
            if number is None or resized is None or number + changes[place] < 0:
                raise JobError(
                    f"`size_in` names {named.name!r}, which is no whole number that could change "
                    f"by {changes[place]:+,} with the rows of {key!r}. Correct the name."
                )
            if named.is_written:
                number += changes[place]
                with about(f"The entry {named.name!r}"):
                    made = resized(number)
                yield Rewrite(named.name, named.home, key, made, number)

    def with_new_values(
        self, tensors: list[PlannedTensor], rewrites: list[Rewrite]
    ) -> list[PlannedTensor]:
        steps = {
            name: CopyStep(name, rewrite.replacement.tensors[own])
            for rewrite in rewrites
            for name, own in self._job_names(rewrite.home, rewrite.replacement.tensors).items()
        }
        return [
            replace(tensor, action="rewritten", step=steps[tensor.name])
            if tensor.name in steps
            else tensor
            for tensor in tensors
        ]


def _place(named: _Named) -> object:
    return named.home.source, named.entry.place or named.home.own_name


def _vocabulary(
    name: str, spec: Vocabulary, found: list[_Named]
) -> StoredVocabulary | CollisionVocabulary:
    if spec.num_rows:
        spec = spec.model_copy(
            update={"new": spec.new.model_copy(update={"num_rows": spec.num_rows})}
        )
    named = next((named for named in found if named.table), found[0])
    if named.table:
        if len(found) > 1:
            raise JobError(
                f"The module {named.name!r} must be alone in `stored_in`. Remove the others."
            )
        with about(f"The module {named.name!r}"):
            table = SortedTable(named.table, named.home.source.checkpoint.tensors)
        return CollisionVocabulary(name, spec, named.name, table)
    if not spec.new.gives_tokens:
        raise JobError(
            f"The vocabulary {name!r} has no new tokens. Give `new` a `path` or `tokens`."
        )
    return StoredVocabulary(name, spec, [*map(_opened, found)])


def _opened(named: _Named) -> StoredEntry:
    assert named.entry.token_map is not None
    with about(f"The entry {named.name!r}"):
        return StoredEntry(named.name, named.entry.token_map())
