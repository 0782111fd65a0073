"""Doubts about stored token maps and other values that would still describe the old vocabulary."""

import glob
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice, permutations
from typing import NamedTuple

from warmstart._checkpoints.entries.model import ALPHABET, MAX_FIELDS, Content, Entry, Item, spread
from warmstart._checkpoints.entries.tensors import IDF_WEIGHTS, tensor_entries
from warmstart._core.errors import (
    AmbiguousTensorError,
    LimitError,
    StaleEntryError,
    UnsupportedError,
)
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few, pasted
from warmstart._job.model import Job
from warmstart._planner.binding import Bound
from warmstart._planner.checks.stale_sizes import check_sizes
from warmstart._planner.context import JobContext
from warmstart._planner.sources import Home, Sources
from warmstart._planner.vocabularies import AlignedRows
from warmstart._vocab.stored.entry import opened

_SAMPLE = 200
_MAX_LISTED = 20
_TOO_LARGE = "is too large to look into"
_BY_SHAPE = "with the old size"
_INTEGER = re.compile(rb"-?\d{1,20}")


def check_entries(
    context: JobContext,
    sources: Sources,
    bound: Bound,
    sizes: Mapping[str, Set[int]],
    aligned: Mapping[str, AlignedRows],
    rewritten: Set[str],
) -> set[str]:
    """`sizes` has each vocabulary that moves, aligned or not. Returns the doubted tensors."""
    if not sizes:
        return set()
    unaccounted = set(bound.unaccounted) - sources.slots.keys()
    moved = {n for n, b in bound.bindings.items() if sizes.keys() & b.names}
    _check_overlaps(sources, unaccounted, moved)
    # Only an encoder's classes are rewritten, and it may keep a copy of them.
    encoders = {name for name in rewritten if f"{name}.classes_" in rewritten}
    entries = sources.carried_entries(context.job, rewritten - encoders)
    entries = {name: entry for name, entry in entries.items() if name not in encoders}
    check_sizes(context.job, entries, sources.tensors, bound, aligned)
    entries |= {name: e for name, e in tensor_entries(sources.tensors) if name not in entries}
    heights = {tensor.shape[0] for tensor in sources.tensors.values() if len(tensor.shape) > 1}
    stale: dict[_Kind, dict[str, str]] = defaultdict(dict)
    for name, entry in entries.items():
        if entry.tensors and unaccounted.isdisjoint(entry.tensors):
            continue
        if found := _find_evidence(entry, sizes, aligned, heights):
            vocabulary, evidence = found
            homes = [sources.homes[own].source for own in entry.tensors if own in sources.homes]
            is_needed = any(s.keeps_format and s.checkpoint.needs_every_tensor for s in homes)
            is_needed |= not (entry.is_removable or entry.tensors)
            is_map = vocabulary in context.job.vocabularies and _is_map(name, entry, evidence)
            are_tensors = len(entry.tensors) == 1 or (is_needed and bool(entry.tensors))
            stale[_Kind(vocabulary, are_tensors, is_needed, is_map)][name] = evidence
    for kind, group in stale.items():
        listed = dict([*group.items()][:_MAX_LISTED])
        names = [own for name in listed for own in _names_in_a_job(name, entries[name])]
        doubt(StaleEntryError(_sentence(context.job, kind, listed, names)))
    return {own for group in stale.values() for name in group for own in entries[name].tensors}


class _Kind(NamedTuple):
    """Stale entries of one kind have the same fixes."""

    vocabulary: str
    are_tensors: bool
    are_needed: bool
    are_maps: bool


def _is_map(name: str, entry: Entry, evidence: str) -> bool:
    """Whether `stored_in` could name it. An array of the old size may be one of counts."""
    stored = None if evidence == _TOO_LARGE else opened(name, entry)
    return stored is not None and (stored.types.usual is str or _BY_SHAPE not in evidence)


def _names_in_a_job(name: str, entry: Entry) -> Sequence[str]:
    if not entry.tensors or name in entry.tensors:
        return entry.tensors or [name]
    return [f"{glob.escape(name)}.*"]


def _check_overlaps(sources: Sources, unaccounted: Set[str], moved: Set[str]) -> None:
    """A slice of a remapped table, or the flat buffer that it lies in, keeps the old rows."""
    names = {home: name for name, home in sources.homes.items()}
    stale: dict[str, str] = {}
    for source in sources.all:
        for pair in source.checkpoint.overlaps():
            for table, other in permutations(names[Home(source, own)] for own in pair):
                if table in moved and other in unaccounted:
                    stale[other] = table
    if listed := [*stale][:_MAX_LISTED]:
        doubt(
            AmbiguousTensorError(
                f"{first_few(stale)} and the remapped {stale[listed[0]]!r} share stored values, "
                "which would keep their old order in the first. If the trainer loads them, leave "
                f"them out with {pasted('exclude', listed)}, or name each in `tensors` with a "
                f"vocabulary of its own. If not, add {pasted('unchanged', listed)}."
            )
        )


def _sentence(job: Job, kind: _Kind, evidence: Mapping[str, str], names: Sequence[str]) -> str:
    vocabulary = kind.vocabulary
    it = "it" if len(evidence) == 1 else "them"
    found = "; ".join(f"{name!r} {text}" for name, text in evidence.items())
    rebuild = f"leave {it} out with {pasted('exclude', names)} and build {it} from the new tokens"
    remap = (
        f"name {it} in `tensors` with `rows: {vocabulary}` and `init: {{kind: values, path: "
        "FILE}`, where FILE has a number for each added token only: the others keep their old "
        "ones"
    )
    fixes = [rebuild] * (not kind.are_needed) + [remap] * kind.are_tensors
    if kind.are_maps:
        stored_in = pasted("stored_in", [*job.vocabularies[vocabulary].stored_in, *evidence])
        fixes = [f"give the vocabulary {stored_in}, which rewrites {it}"]
        fixes += [rebuild] * (not kind.are_needed)
    fix = "; or ".join(fixes) or f"save {it} as a tensor, which a rule in `tensors` can remap"
    return (
        f"The output would still describe the old tokens of {vocabulary!r}: {found}. If that "
        f"vocabulary is what the trainer reads from {it}, {fix}. If not, add "
        f"{pasted('unchanged', names)}."
    )


def _find_evidence(
    entry: Entry,
    sizes: Mapping[str, Set[int]],
    aligned: Mapping[str, AlignedRows],
    heights: Set[int],
) -> tuple[str, str] | None:
    try:
        with suppress(UnsupportedError):  # What cannot be read cannot be written either.
            for sample in (_Sample(content, heights) for content in entry.contents()):
                # Sizes may agree by chance, so tokens say best whose it is.
                by_tokens = ((name, sample.has_tokens(rows)) for name, rows in aligned.items())
                by_rows = ((name, sample.has_rows(own - {1})) for name, own in sizes.items())
                for vocabulary, evidence in chain(by_tokens, by_rows):
                    if evidence:
                        return vocabulary, evidence
    except LimitError:
        return next(iter(sizes)), _TOO_LARGE
    return None


class _Sample:
    def __init__(self, content: Content, heights: Set[int]) -> None:
        """`heights` are those of all the checkpoint's tables."""
        self._content, self._length, self._heights = content, content.length, heights
        self._described = f"has a {content.kind} of {content.length:,}".replace("a a", "an a")

    @cached_property
    def _columns(self) -> list[Item]:
        """The members, or the keys and the values."""
        items = self._content.pick(spread(self._length, _SAMPLE))
        return list(zip(*items, strict=False))

    def _fields(self) -> Iterator[Sequence[object]]:
        """Each field of the members that are records, unless it only counts them."""
        fields: dict[object, list[object]] = defaultdict(list)
        for member in self._columns[-1] if self._columns else ():
            if isinstance(member, list | tuple | dict):
                pairs = member.items() if isinstance(member, dict) else enumerate(member)
                for key, value in islice(pairs, MAX_FIELDS):
                    fields[key].append(value)
        for values in fields.values():
            numbers = [value for value in values if type(value) is int]
            if not numbers or numbers[-1] - numbers[0] != self._length - 1:
                yield values

    def has_tokens(self, rows: AlignedRows) -> str | None:
        sizes = rows.old_sizes
        if not min(sizes) / 2 < self._length < 2 * max(sizes):
            return None
        if self._content.kind == ALPHABET and not self._is_near(sizes):
            return None
        for column in chain(self._columns, self._fields()):
            tokens = [*{token for token in map(_token, column) if token is not None}]
            if all(map(_INTEGER.fullmatch, tokens)) and not self._may_be_ids(tokens, sizes):
                continue
            share = (rows.old_rows_of(tokens) >= 0).sum() / len(self._columns[0])
            if share > 0.5 and share * self._length > min(sizes) / 2:
                return f"{self._described}, mostly old tokens"
        return None

    def _may_be_ids(self, tokens: Sequence[bytes], sizes: Set[int]) -> bool:
        """Integers are tokens of many a vocabulary, so their number must fit well too."""
        if self._length in sizes:
            return bool(tokens)
        numbers = sorted(map(int, tokens))
        are_positions = numbers[:1] == [0] and numbers[-1] == self._length - 1
        return len(tokens) > 2 and self._is_near(sizes) and not are_positions

    def _is_near(self, sizes: Set[int]) -> bool:
        """To within two; or a tenth, unless another table has just that many rows."""
        is_anothers = not self._heights.isdisjoint(range(self._length, self._length + 3))
        return any(abs(self._length - n) <= max(2, 0 if is_anothers else n // 10) for n in sizes)

    def has_rows(self, sizes: Set[int]) -> str | None:
        content = self._content
        if not sizes.isdisjoint(content.shape):
            return f"has an array of the shape {list(content.shape)}, {_BY_SHAPE}"
        if content.kind == IDF_WEIGHTS and self._is_near(sizes):
            return f"{self._described}, which replace the new layer's own when they are loaded"
        is_mapping = content.kind != "list" and self._length > 1 and self._is_near(sizes)
        if is_mapping and len(self._columns) == 2 and any(self._numberings(sizes)):
            return f"{self._described} that maps onto the old rows"
        return None

    def _numberings(self, sizes: Set[int]) -> Iterator[bool]:
        keys, values = self._columns
        names_rows = len({_token(value) for value in values} - {None}) == len(values)
        for column in (values, keys) if names_rows else (values,):
            tokens = [_token(v) if type(v) is int or column is keys else None for v in column]
            ids = {int(token) for token in tokens if token and _INTEGER.fullmatch(token)}
            if len(ids) == len(column) and min(ids) >= 0 and max(ids) < max(sizes):
                yield self._length in sizes or max(ids) + 1 in sizes


def _token(value: object) -> bytes | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # What a data frame's column with a missing value makes of ids.
    if type(value) is int and abs(value) < 1 << 64:
        return b"%d" % value
    if isinstance(value, str):
        return value.encode("utf-8", "surrogatepass")
    return value if isinstance(value, bytes) else None
