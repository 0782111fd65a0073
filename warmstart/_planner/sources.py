"""A job's checkpoints as one set of tensors and entries."""

import copy
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.model import Checkpoint, Slot
from warmstart._checkpoints.registry import output_format, read_checkpoint
from warmstart._core.errors import JobError
from warmstart._core.storage import Storage
from warmstart._core.tensor import Tensor
from warmstart._core.urls import name_of
from warmstart._job.model import Job


def matching(pattern: str, names: Collection[str]) -> list[str]:
    """The name itself if there is one, else what it matches as a glob."""
    return [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]


@dataclass(frozen=True, eq=False)
class Source:
    """A checkpoint that is open, and what becomes of it."""

    checkpoint: Checkpoint
    output: str | None = None
    format: str | None = None
    """The output's. None if the job only gives arrays."""

    @classmethod
    def of(
        cls, job: Job, checkpoint: Checkpoint, output: str | None, stated: str | None = None
    ) -> Self:
        if not (job.output or job.dry_run):
            return cls(checkpoint)
        return cls(checkpoint, output, output_format(output or "", stated, checkpoint))

    @property
    def keeps_format(self) -> bool:
        return self.format == self.checkpoint.format

    @property
    def keeps_entries(self) -> bool:
        return self.keeps_format and (self.output or "").endswith(self.checkpoint.entries_suffix)


class Home(NamedTuple):
    source: Source
    own_name: str


def open_companions(job: Job, storage: Storage) -> list[Source]:
    return [Source.of(job, read_checkpoint(storage, c.source), c.output) for c in job.companions]


class Sources:
    """A companion's tensor or entry whose name is taken is called `FILE:NAME`."""

    def __init__(self, main: Source | None = None, companions: Sequence[Source] = ()) -> None:
        self.main, self.companions = main, companions
        self.all = [main, *companions] if main else []
        self.tensors: dict[str, Tensor] = {}
        self.slots: dict[str, Slot] = {}
        self.state_dicts: list[list[str]] = []
        self.homes: dict[str, Home] = {}
        for source in self.all:
            self._add(source)

    @classmethod
    def open(cls, job: Job, storage: Storage) -> Self:
        if job.source is None:
            return cls()
        main = Source.of(job, read_checkpoint(storage, job.source), job.output, job.format)
        return cls(main, open_companions(job, storage))

    @property
    def in_publishing_order(self) -> list[Source]:
        return [*self.companions, self.main] if self.main else []

    @cached_property
    def entries(self) -> dict[str, tuple[Home, Entry]]:
        entries: dict[str, tuple[Home, Entry]] = {}
        for source in self.all:
            for own, entry in source.checkpoint.entries().items():
                taken = own in entries or own in self.tensors
                entries[_with_file(source, own) if taken else own] = Home(source, own), entry
        return entries

    def excluded_entries(self, job: Job) -> list[str]:
        """Only those that it spells out: a pattern is for tensors."""
        named = [name for name in job.exclude if name not in self.tensors and name in self.entries]
        return [name for name in named if self.entries[name][1].can_be_left_out]

    def unchanged_entries(self, job: Job) -> list[str]:
        patterns = [pattern for pattern in job.unchanged if pattern not in self.tensors]
        return [name for pattern in patterns for name in matching(pattern, self.entries)]

    def own_names(self, entries: Iterable[str], source: Source) -> set[str]:
        """What `source` calls those of the entries that it holds."""
        homes = (self.entries[name][0] for name in entries)
        return {home.own_name for home in homes if home.source is source}

    def carried_entries(self, job: Job, rewritten: Iterable[str] = ()) -> dict[str, Entry]:
        """Those that an output will hold, unless the job speaks of them or of what holds them."""
        stated = [*self.excluded_entries(job), *self.unchanged_entries(job), *rewritten]
        settled = {s: self.own_names(stated, s) for s in self.all if s.keeps_entries}
        return {
            name: entry
            for name, ((source, own), entry) in (self.entries.items() if settled else ())
            if source in settled
            and entry.within not in settled[source]
            and settled[source].isdisjoint(accumulate(own.split("."), "{}.{}".format))
        }

    def entry_memory(self, job: Job) -> int:
        """The most that looking into the entries, or writing them again, will take."""
        writing = sum(s.checkpoint.writing_memory for s in self.all if s.keeps_entries)
        looked_into = self.carried_entries(job).values() if job.vocabularies else ()
        return max([writing, *(entry.memory() for entry in looked_into)])

    def is_bookkeeping(self, name: str) -> bool:
        source, own_name = self.homes[name]
        return own_name in source.checkpoint.bookkeeping

    def output_name(self, name: str, origin: str) -> str:
        """`name` as the output that gets the tensor `origin` spells it: without a `FILE:` part."""
        return name.removeprefix(origin.removesuffix(self.homes[origin].own_name))

    def _add(self, source: Source) -> None:
        checkpoint = source.checkpoint
        names = {n: _with_file(source, n) if n in self.tensors else n for n in checkpoint.tensors}
        is_repeated = any(
            s.checkpoint.url == checkpoint.url for s in self.all[: self.all.index(source)]
        )
        if is_repeated or not self.tensors.keys().isdisjoint(names.values()):
            raise JobError(
                f"The companion {checkpoint.url} repeats another checkpoint of the job, or its "
                "file name and tensor names. List each once, under a name of its own."
            )
        for own, tensor in checkpoint.tensors.items():
            if tensor.alias_of is not None and names[tensor.alias_of] != tensor.alias_of:
                tensor = copy.copy(tensor)
                tensor.alias_of = names[tensor.alias_of or ""]
            self.tensors[names[own]] = tensor
            self.homes[names[own]] = Home(source, own)
        self.state_dicts += [[names[own] for own in model] for model in checkpoint.state_dicts]
        for own, slot in checkpoint.slots.items():
            variable = slot.variable and names.get(slot.variable, slot.variable)
            self.slots[names[own]] = replace(slot, variable=variable)


def _with_file(source: Source, name: str) -> str:
    return f"{name_of(source.checkpoint.url)}:{name}"
