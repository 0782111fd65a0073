"""What a job makes: its aligned vocabularies and its output tensors, wherever they go."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from warmstart._core.errors import VocabularyError
from warmstart._core.layout import Segment
from warmstart._core.row_map import changes_rows
from warmstart._job.binding import Binding, Stack
from warmstart._job.model import Job
from warmstart._optimizer_state.optax import check_factors
from warmstart._planner.binding import bind
from warmstart._planner.checks.absent_chunks import check_absent_chunks
from warmstart._planner.checks.free_rows import check_free_rows
from warmstart._planner.checks.keyed_tables import check_keyed_tables
from warmstart._planner.checks.left_behind import check_left_behind
from warmstart._planner.checks.stale_entries import check_entries
from warmstart._planner.context import JobContext
from warmstart._planner.layer_names import with_tensor_names
from warmstart._planner.reading_ahead import spans_while_aligning
from warmstart._planner.selection import Selection, select
from warmstart._planner.sources import Sources
from warmstart._planner.stacks.sizes import check_sizes, indexed_axes
from warmstart._planner.stored import Rewrite, Stored
from warmstart._planner.tensors import PlannedTensor, plan_tensors
from warmstart._planner.vocabularies import AlignedRows, align_all, check_followed


@dataclass(frozen=True)
class Expansion:
    """A job's open checkpoints, and all that the job only implies."""

    sources: Sources
    vocabularies: Mapping[str, AlignedRows] = field(default_factory=dict)
    bindings: Mapping[str, Binding] = field(default_factory=dict)
    """They take the place of what the job's own rules say of those tensors."""
    unchanged: Set[str] = frozenset()
    side_files: Mapping[str, Segment] = field(default_factory=dict)
    """By name. With any, the main output is a folder that holds them beside its tensors."""

    def select(self, job: Job) -> Selection:
        stated = select(with_tensor_names(job, self.sources), self.sources)
        implied = {name: b for name, b in self.bindings.items() if name not in stated.bindings}
        bindings = {**implied, **stated.bindings, **self.bindings}
        return replace(stated, bindings=bindings, unchanged=stated.unchanged | self.unchanged)


@dataclass(frozen=True)
class Plan:
    sources: Sources
    vocabularies: dict[str, AlignedRows]
    tensors: list[PlannedTensor]
    excluded: list[str]
    """Source tensors that `include` or `exclude` leaves out."""
    dropped: dict[str, str]
    """Source tensors that the job cannot keep, each with the reason."""
    side_files: Mapping[str, Segment]
    rewrites: Sequence[Rewrite] = ()


def make_plan(context: JobContext, expansion: Expansion) -> Plan:
    job, sources = context.job, expansion.sources
    context.budget.promised = sources.entry_memory(job)
    selection = expansion.select(job)
    stored = Stored(job, sources, selection.bindings)
    selection = stored.selection(selection)
    kept = {name: sources.tensors[name] for name in selection.kept}
    bound = bind(job, sources, selection)
    indexed = indexed_axes(kept, bound.bindings)
    followed = dict.fromkeys(name for binding in bound.bindings.values() for name in binding.names)
    check_followed(job, followed)

    def check(sizes: Mapping[str, Set[int]], moving: Mapping[str, AlignedRows]) -> None:
        stacks = {
            index: {kept[name].shape[axis]}
            for name, binding in bound.tables.items()
            for axis, index in binding.vocabularies.items()
            if isinstance(index, Stack) and not sizes.keys().isdisjoint(index.names)
        }
        any_sizes = {
            name: set(own).union(*(size for s, size in stacks.items() if name in s.names))
            for name, own in sizes.items()
        }
        others = bound.without(check_keyed_tables(kept, bound, any_sizes, stored.keyed))
        doubted = check_entries(context, sources, others, any_sizes, moving, stored.entries)
        check_left_behind(kept, others.without(doubted), dict([*sizes.items(), *stacks.items()]))
        check_absent_chunks(context, sources, kept, bound)

    if context.reads_ahead:
        context.storage.read_ahead(spans_while_aligning(context, kept.values()))
    try:
        own = align_all(context, kept, indexed, stored.vocabularies)
    except VocabularyError:  # The refusal lists what else is known.
        check({name: {axis.size} for name, axis in indexed.items()}, {})
        raise
    aligned = {**expansion.vocabularies, **own}
    check_sizes(kept, bound.bindings, {n: rows.row_map.num_old for n, rows in aligned.items()})
    check_free_rows(job.vocabularies, own, indexed, kept, bound)
    moving = {name: aligned[name] for name in followed if changes_rows(aligned[name].row_map)}
    check({name: rows.old_sizes for name, rows in moving.items()}, moving)

    stored.check_fills(bound.bindings)
    rewrites = stored.rewrites(own, context.budget)
    tensors = stored.with_new_values(plan_tensors(context, kept, bound.bindings, aligned), rewrites)
    check_factors({t.name: (kept[t.name].shape, t.step.shape) for t in tensors}, bound.variable_of)
    dropped: dict[str, str] = {}
    if job.rename:
        from warmstart._planner.renames.rules import apply_renames

        tensors = apply_renames(tensors, job.rename, bound.variable_of, sources)
    if job.rnn:
        from warmstart._planner.recurrent import convert_recurrent

        tensors, dropped = convert_recurrent(job.rnn, tensors, bound.variable_of, sources)
    excluded = [name for name in sources.tensors if name not in kept]
    return Plan(sources, aligned, tensors, excluded, dropped, expansion.side_files, rewrites)
