"""Laying a plan out in files: each checkpoint in its format, and the saved vocabularies."""

import math
from dataclasses import dataclass, replace

from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.registry import format_named
from warmstart._core.errors import JobError, OutputFormatError, RenameError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile
from warmstart._core.sizes import MIB
from warmstart._core.urls import child
from warmstart._engine.execution import Step
from warmstart._engine.steps import RemapStep
from warmstart._job.model import Job
from warmstart._planner.context import JobContext
from warmstart._planner.plan import Plan
from warmstart._planner.sources import Source
from warmstart._planner.tensors import PlannedTensor
from warmstart._vocab.aligned import Aligned

_LARGEST_CHUNK = 32 * MIB


@dataclass(frozen=True)
class Output:
    """One checkpoint to write, or one saved file, which has no tensors."""

    url: str
    layout: Layout
    tensors: dict[str, PlannedTensor] | None
    """By their names in this output."""

    @property
    def steps(self) -> list[Step]:
        """In the order of writing."""
        names = (*self.layout.chunked, *self.layout.packed_tensors)
        return [self.tensors[name].step for name in names] if self.tensors else []


def lay_out(context: JobContext, plan: Plan) -> list[Output]:
    """The job's outputs in the order of publishing: the main one last."""
    job = context.job
    if job.output:
        check_order_is_kept(job, plan)
    outputs = []
    for name, vocabulary in job.vocabularies.items():
        aligned = plan.vocabularies[name]
        assert isinstance(aligned, Aligned)
        if vocabulary.save_vocab:
            outputs.append(_saved(aligned.vocab_file(vocabulary.save_vocab)))
        if vocabulary.save_map:
            outputs.append(_saved(aligned.map_file(vocabulary.save_map)))
    if job.output:
        outputs += [_checkpoint(context, plan, s) for s in plan.sources.in_publishing_order]
    context.budget.promised = 0  # The layouts now hold what it was kept for.
    return outputs


def check_order_is_kept(job: Job, plan: Plan) -> None:
    """Rows that are not in the order of `new` are of no use without a record of theirs."""
    for name, vocabulary in job.vocabularies.items():
        aligned = plan.vocabularies[name]
        assert isinstance(aligned, Aligned)
        is_stored = any(r.vocabulary == name and r.number is None for r in plan.rewrites)
        if aligned.reordered and not (vocabulary.save_vocab or is_stored):
            cause = f"mode {vocabulary.mode}" if vocabulary.mode != "replace" else "`stored_in`"
            raise JobError(
                f"With {cause}, the output's rows of {name!r} are in another order than the "
                "`new` vocabulary, which would fit in size and be wrong. Set `save_vocab` "
                "(--save-vocab), and train with that file."
            )
        if vocabulary.keep_absent and not vocabulary.save_vocab:
            raise JobError(
                f"`keep_absent` of {name!r} needs `save_vocab`, which holds the count of each "
                "token's absences. Give it a .csv or .parquet file, and make that the next `old`."
            )


def _saved(file: PackedFile) -> Output:
    return Output(file.url, Layout((file.url,), False, [file]), None)


def _checkpoint(context: JobContext, plan: Plan, source: Source) -> Output:
    sources, checkpoint, url = plan.sources, source.checkpoint, source.output
    if url is None or source.format is None:
        raise JobError(f"The companion {checkpoint.url} has no `output`. Give it one.")
    planned = _tensors_of(plan, source)
    first_names = {tensor.values: name for name, tensor in reversed(planned.items())}
    tensors = [
        OutputTensor(
            name,
            tensor.step.shape,
            tensor.step.dtype,
            tuple(sources.homes[origin].own_name for origin in tensor.sources),
            alias_of=None if first_names[tensor.values] == name else first_names[tensor.values],
            copied=tensor.action in ("copied", "renamed"),
        )
        for name, tensor in planned.items()
    ]
    side_files = plan.side_files if source is sources.main else {}
    request = OutputRequest(
        context.storage,
        url,
        tensors,
        checkpoint,
        _chunk_bytes(context, tensors),
        context.unrecorded_storage(),
        excluded=sources.own_names(sources.excluded_entries(context.job), source),
        unchanged=sources.own_names(sources.unchanged_entries(context.job), source),
        replacements={
            r.home.own_name: r.replacement for r in plan.rewrites if r.home.source is source
        },
        row_maps={
            sources.homes[tensor.sources[0]].own_name: tensor.step.maps[0]
            for tensor in planned.values()
            if isinstance(tensor.step, RemapStep) and 0 in tensor.step.maps
        },
        as_folder=bool(side_files),
    )
    layout = format_named(source.format).lay_out(request)
    beside = [PackedFile(child(url, name), [content]) for name, content in side_files.items()]
    if context.settings.dask and layout.packed_tensors:
        raise OutputFormatError(
            f"{url} would be a {source.format} file, which several machines cannot write at once. "
            "Write zarr (an output ending in .zarr), dcp or orbax, or run without --dask."
        )
    if not source.keeps_format and checkpoint.losses:
        notice(f"The {source.format} output leaves out {', '.join(checkpoint.losses)}.")
    return Output(url, replace(layout, files=[*layout.files, *beside]), planned)


def _tensors_of(plan: Plan, source: Source) -> dict[str, PlannedTensor]:
    found: dict[str, PlannedTensor] = {}
    for tensor in plan.tensors:
        origin = tensor.sources[0]
        if plan.sources.homes[origin].source is not source:
            continue
        if source.keeps_format or not plan.sources.is_bookkeeping(origin):
            name = plan.sources.output_name(tensor.name, origin)
            if found.setdefault(name, tensor) is not tensor:
                raise RenameError(
                    f"Two tensors of {source.output} would be called {name!r}. Rename one."
                )
    return found


def _chunk_bytes(context: JobContext, tensors: list[OutputTensor]) -> int:
    """A power of two, so that a run with slightly other memory in use cuts the same chunks."""
    size = min(_LARGEST_CHUNK, context.budget.available() // 16)
    if rows := context.job.max_rows_in_memory:
        widest = max((math.prod(t.shape[1:]) * t.dtype.itemsize for t in tensors), default=0)
        size = min(size, max(MIB, rows * widest))
    return 1 << max(16, max(1, size).bit_length() - 1)
