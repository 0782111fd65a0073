"""What a job makes: its aligned vocabularies and its output tensors, wherever they go."""

from dataclasses import dataclass

from warmstart._checkpoints.registry import read_checkpoint
from warmstart._planner.binding import bind
from warmstart._planner.context import JobContext
from warmstart._planner.entries import Entry, make_entries
from warmstart._planner.selection import select
from warmstart._planner.sources import Sources
from warmstart._planner.vocabularies import align_all, indexed_axes
from warmstart._vocab.aligned import Aligned


@dataclass(frozen=True)
class Plan:
    sources: Sources
    vocabularies: dict[str, Aligned]
    entries: list[Entry]
    excluded: list[str]
    """Source tensors that `include` or `exclude` leaves out."""
    warnings: list[str]


def read_sources(context: JobContext) -> Sources:
    job = context.job
    urls = [job.source, *(companion.source for companion in job.companions)] if job.source else []
    return Sources.of([read_checkpoint(context.storage, url) for url in urls])


def make_plan(context: JobContext, sources: Sources) -> Plan:
    job = context.job
    warnings = [warning for checkpoint in sources.checkpoints for warning in checkpoint.warnings]
    selection = select(job, sources, warnings)
    tensors = {name: sources.tensors[name] for name in selection.kept}
    bound = bind(job, sources, selection, {}, warnings)
    aligned = align_all(context, tensors, indexed_axes(tensors, bound.bindings), warnings)
    entries = make_entries(context, tensors, bound.bindings, aligned, warnings)
    excluded = [name for name in sources.tensors if name not in tensors]
    return Plan(sources, aligned, entries, excluded, warnings)
