"""The drafted job, and what it leaves to the user."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.entries.tensors import tensor_entries
from warmstart._checkpoints.entries.torchrec import KeyedTable, keyed_tables
from warmstart._checkpoints.model import Checkpoint
from warmstart._core.errors import WarmstartError
from warmstart._core.findings import set_aside
from warmstart._core.phrases import first_few
from warmstart._core.tensor import Tensor
from warmstart._core.urls import name_of
from warmstart._job.binding import AXIS_KEYS, Index
from warmstart._job.model import parse_job
from warmstart._optimizer_state.names import find_clues
from warmstart._planner.binding import bind
from warmstart._planner.checks.left_behind import check_left_behind
from warmstart._planner.checks.stale_sizes import stated_sizes
from warmstart._planner.draft.names import names_of
from warmstart._planner.draft.pairing import Pairing
from warmstart._planner.draft.vocabularies import Found, find_vocabularies
from warmstart._planner.selection import select
from warmstart._planner.sources import Source, Sources


@dataclass(frozen=True)
class Draft:
    entries: Mapping[str, Entry]
    """Without the members of token maps."""
    job: dict[str, Any] | None = None
    """None if no stored vocabulary fits a tensor. `output` and each `new` are placeholders."""
    decide: Sequence[str] = ()


def draft_job(checkpoint: Checkpoint) -> Draft:
    sources = Sources(Source(checkpoint))
    own = {name: entry for name, (_, entry) in sources.entries.items()}
    keyed = [*keyed_tables(checkpoint.tensors)]
    passed_over = {*checkpoint.bookkeeping, *find_clues(checkpoint.tensors, checkpoint.slots)}
    passed_over.update(name for table in keyed for name in (*table.buffers, *table.weights))
    holders = own | {n: e for n, e in _tensor_holders(sources, own) if n not in passed_over}
    tensors = {
        name: tensor
        for name, tensor in checkpoint.tensors.items()
        if name not in passed_over and tensor.alias_of is None and not tensor.dtype.hasobject
    }
    pairing, unpaired = _paired(holders, tensors, checkpoint.labels)
    maps = {name for vocabulary in (*pairing.found, *unpaired) for name in vocabulary.entries}
    listed = {name: entry for name, entry in own.items() if not _lies_in(name, maps)}
    maps = {name for vocabulary in pairing.found for name in vocabulary.entries}
    if maps:
        outside = {name: entry for name, entry in own.items() if not _lies_in(name, maps)}
        sizes = [*stated_sizes(outside, tensors, tensors)][::-1]  # Of two names, the first counts.
        places = {entry.place or name: (name, entry.number()) for name, entry in sizes}
        pairing.pair_sizes({name: n for name, n in reversed(places.values()) if n is not None})
    titles = _titles(pairing.found)
    job = _job(checkpoint, pairing, titles)
    settled = {*pairing.open, *(tensor for name in maps for tensor in holders[name].tensors)}
    decide = [*_open_questions(pairing, titles, unpaired, checkpoint)]
    for table in keyed:
        settled.update(table.buffers, table.weights)
        decide += [_add_keyed(job, table, checkpoint.tensors)] if table.is_sorted else []
    if not job["vocabularies"]:
        return Draft(listed)
    return Draft(listed, job, [*decide, *_doubts(job, sources, settled, titles)])


def _add_keyed(job: dict[str, Any], table: KeyedTable, tensors: Mapping[str, Tensor]) -> str:
    """Returns what is left to decide about a TorchRec collision module."""
    title = _free_title(table.name.rpartition(".")[2], job["vocabularies"])
    size = sum(tensors[table.keys].shape[:1])
    job["vocabularies"][title] = {"stored_in": [table.name], "num_rows": size}
    job["tensors"] += [{"name": name, "rows": title} for name in table.weights]
    rule = f" Add `{{name: TABLE, rows: {title}}}` to `tensors` for each table that it indexes."
    advice = f"Set `num_rows` of {title!r} to the new `zch_size`. Every id is kept."
    return advice if table.weights else advice + rule


def _paired(
    holders: Mapping[str, Entry], tensors: Mapping[str, Tensor], labels: Mapping[str, str]
) -> tuple[Pairing, list[Found]]:
    """Also gives the entries that look like vocabularies, and that no tensor follows."""
    names, unpaired = names_of(tensors, labels), list[Found]()
    found = find_vocabularies(holders, (names[n] for n in names if tensors[n].shape[1:]), labels)
    while True:
        held = {own for v in found for name in v.entries for own in holders[name].tensors}
        pairing = Pairing(found, {n: t for n, t in tensors.items() if n not in held}, names)
        pairing.pair_tables()
        pairing.pair_others()
        in_doubt = {v for choices in (pairing.open | pairing.fused).values() for v in choices}
        if not (idle := [v for v in found if not v.tensors and v not in in_doubt]):
            return pairing, unpaired
        # Without them, the others may be clearer.
        unpaired += [v for v in idle if not holders[v.first].tensors]
        found = [replace(v, size=v.rows, tensors={}) for v in found if v not in idle]


def _tensor_holders(sources: Sources, own: Mapping[str, Entry]) -> Iterator[tuple[str, Entry]]:
    """Only those that some table has room for, since they are read to tell what they are."""
    taken = {*own, *(name for entry in own.values() for name in entry.tensors)}
    tensors = sources.tensors
    heights = {size for t in tensors.values() if t.shape[1:] not in ((), (1,)) for size in t.shape}
    for name, entry in tensor_entries(tensors):
        length = tensors[name].shape[0] if name in tensors else 0
        if name not in taken and any(length <= size <= 2 * length + 4 for size in heights):
            yield name, entry


def _lies_in(name: str, maps: set[str]) -> bool:
    return not maps.isdisjoint(accumulate(name.split(".")[:-1], "{}.{}".format))


def _titles(found: Sequence[Found]) -> dict[Found, str]:
    titles: dict[Found, str] = {}
    for vocabulary in found:
        titles[vocabulary] = _free_title(vocabulary.name.title or "tokens", titles.values())
    return titles


def _free_title(stem: str, taken: Collection[str]) -> str:
    choices = [stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 2))]
    return next(title for title in choices if title not in taken)


def _job(checkpoint: Checkpoint, pairing: Pairing, titles: Mapping[Found, str]) -> dict[str, Any]:
    vocabularies: dict[str, Any] = {}
    rules: dict[str, dict[str, str]] = defaultdict(dict)
    for found, title in titles.items():
        sizes = {"size_in": found.sizes} if found.sizes else {}
        vocabularies[title] = {"stored_in": [*found.entries], **sizes, "new": f"new-{title}.txt"}
        for name, axes in found.tensors.items():
            rules[name] |= {AXIS_KEYS[axis]: title for axis in sorted(axes)}
    hidden = [name for name in pairing.hidden if name not in rules]
    return {
        "source": checkpoint.url,
        "output": f"remapped/{'model' if checkpoint.format == 'tf' else name_of(checkpoint.url)}",
        "vocabularies": vocabularies,
        "tensors": [{"name": name, **keys} for name, keys in rules.items()],
        **({"unchanged": hidden} if hidden else {}),
    }


def _open_questions(
    pairing: Pairing, titles: Mapping[Found, str], unpaired: Sequence[Found], checkpoint: Checkpoint
) -> Iterator[str]:
    groups: dict[tuple[tuple[str, ...], bool], list[str]] = defaultdict(list)
    for name, choices in pairing.open.items():
        groups[tuple(map(titles.__getitem__, choices)), name in checkpoint.tensors].append(name)
    for (choices_named, are_tensors), names in groups.items():
        place = "a rule in `tensors`" if are_tensors else "a place in its `size_in`"
        yield (
            f"{first_few(names)} may belong to {'one of ' * (len(choices_named) > 1)}"
            f"{first_few(choices_named)}. Give each {place}, or list it in `unchanged`."
        )
    for name, parts in pairing.fused.items():
        rule = f"{{name: {json.dumps(name)}, rows: [{', '.join(map(titles.__getitem__, parts))}]}}"
        yield f"If {name!r} has the rows of several in this order, add `{rule}` to `tensors`."
    if names := pairing.by_order:
        yield f"Only order pairs {first_few(names)} with equally long vocabularies. Check it."
    spare: dict[int, list[str]] = defaultdict(list)
    for found, title in titles.items():
        spare[found.spare_rows].append(title)
        for name in (n for n in found.tensors if checkpoint.tensors[n].dtype.kind in "iub"):
            yield f"{name!r} holds integers. Give its rule an `init`, and `ids_of` if they are ids."
        if beside := [v.first for v in unpaired if v.rows in found.counts]:
            yield (
                f"{first_few(beside)} is as long as {title!r}, with other values, and no job "
                "reorders it. If it has one for each token, leave it out with `exclude`."
            )
    for count, names in spare.items():
        if count:
            yield (
                f"The tables of {first_few(names)} have {count:,} more row{'s' * (count > 1)} than "
                f"ids. Give `old` `oov_buckets: {count}` if unknown tokens follow the others, "
                f"`padding: {count}` for spare rows, or the names of reserved ones in `before` or "
                "`after`."
            )


def _doubts(
    keys: Mapping[str, Any], sources: Sources, settled: Set[str], titles: Mapping[Found, str]
) -> list[str]:
    """Those of a run that need no new tokens: whose the optimizer's state is, and what is left."""
    with set_aside() as findings:
        try:
            job = parse_job(keys)
            bound = bind(job, sources, select(job, sources))
        except WarmstartError as error:
            return [str(error)]
        others = [name for name in bound.unaccounted if name not in settled]
        sizes: dict[Index, set[int]] = {
            title: {found.size} for found, title in titles.items() if found.tensors
        }
        check_left_behind(sources.tensors, replace(bound, unaccounted=others), sizes)
    return [str(doubt) for doubt in findings.doubts]
