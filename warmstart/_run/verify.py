"""Checking a published output: its checksums, and its copied rows against the source.

The second check shares no code with the engine. It gives each new row and column a random odd
weight and each old one the sum of the weights that it feeds, and compares the weighted sums of
the two tensors' bits modulo 2**64. That takes one pass over each, in any order of rows.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from warmstart._checkpoints.model import Checkpoint
from warmstart._core.arrays import Ids, part_of
from warmstart._core.boxes import contiguous_shape, grid, whole
from warmstart._core.errors import (
    BudgetError,
    CancelledError,
    InputChangedError,
    ListedProblem,
    MissingExtraError,
    MissingFileError,
    StorageError,
    VerificationError,
    WarmstartError,
)
from warmstart._core.findings import Findings, doubt, notice, set_aside
from warmstart._core.row_map import RowMap
from warmstart._core.tensor import Tensor
from warmstart._core.urls import resolve
from warmstart._engine.steps import CopyStep, RemapStep
from warmstart._job.model import parse_job
from warmstart._job.settings import Settings
from warmstart._planner.context import JobContext, job_context
from warmstart._planner.outputs import lay_out
from warmstart._planner.plan import Plan, make_plan
from warmstart._run.checksums import RUN_AGAIN, check_checksums, read_blocks
from warmstart._run.job import expand
from warmstart._run.manifest import COPIES_GROWN_BUCKETS, Manifest, output_of, read_manifest
from warmstart._run.provenance import changed_input, new_input
from warmstart._run.reuse import gives_the_same
from warmstart._storage.router import Router

Multipliers = NDArray[np.uint64]
_PIECE_ELEMENTS = 1 << 17
_CANNOT_CHECK = (BudgetError, CancelledError, InputChangedError, MissingExtraError, StorageError)


@dataclass(frozen=True)
class Verification:
    output: str
    num_tensors: int
    num_files: int
    compared_with_source: bool
    seconds: float
    doubts: list[ListedProblem]
    """Why this release would refuse the job."""
    warnings: list[str]


def verify(url: str, settings: Settings) -> Verification:
    """Raise `VerificationError` unless the output at `url` is what its job should have written."""
    started = time.monotonic()
    storage = Router(settings.roots)
    output = output_of(resolve(url, settings.base))
    manifest = read_manifest(storage, output)
    if manifest is None:
        if not (
            storage.find(output) or storage.is_folder(output) or storage.find(f"{output}.index")
        ):
            raise MissingFileError(f"The output {output} does not exist. Check the path.")
        raise VerificationError(
            f"{output} has no manifest (warmstart.json), so it is not the finished output of a "
            "job. Keep the manifest with the output, or run the job again. A companion or a saved "
            "vocabulary is verified with the job's main output."
        )
    with set_aside():
        checkpoints = check_checksums(storage, output, manifest, settings.monitor)
    with set_aside() as findings:
        compared = False
        if changed := changed_input(storage, manifest):
            _notice_changed(changed)
        else:
            compared = _check_job(manifest, checkpoints, settings)
    return Verification(
        output=output,
        num_tensors=sum(len(record.tensors) for record in manifest.checkpoints),
        num_files=len(manifest.files),
        compared_with_source=compared,
        seconds=round(time.monotonic() - started, 3),
        doubts=[problem for error in findings.doubts for problem in error.problems],
        warnings=findings.notices,
    )


def _notice_changed(url: str) -> None:
    notice(
        f"Only checksums were checked, not rows against the source: {url} is gone, new or has "
        "changed since the job ran."
    )


def _check_job(manifest: Manifest, checkpoints: list[Checkpoint], settings: Settings) -> bool:
    """Plan the job again, and hand on its doubts. Returns whether rows were compared."""
    job = parse_job({**manifest.job, "dry_run": True})
    plan = changed = None
    # The budget was for the process that ran the job, which may have started smaller.
    with job_context(job, replace(settings, whole_process=False)) as context:
        with set_aside() as found:
            try:
                plan = make_plan(context, expand(context))
                if not manifest.is_of_this_release:
                    _check_new_rows(context, plan, manifest, found)
            except _CANNOT_CHECK:
                raise
            except WarmstartError as error:  # Another release may have run what this refuses.
                found.doubts.append(error)
        if plan and not (changed := new_input(context, plan, manifest)) and checkpoints:
            _compare_with_source(context, plan, manifest, checkpoints)
    if changed:
        _notice_changed(changed)
    else:
        Findings(found.doubts).hand_on()
    return bool(plan and checkpoints and not changed)


def _check_new_rows(context: JobContext, plan: Plan, manifest: Manifest, found: Findings) -> None:
    outputs = lay_out(context, plan)
    if not found.doubts and not gives_the_same(context, plan, outputs, manifest):
        doubt(
            VerificationError(
                f"warmstart {manifest.warmstart_version} wrote it, and this release would give it "
                f"other values. CHANGELOG.md lists what was fixed. {RUN_AGAIN}"
            )
        )


def _compare_with_source(
    context: JobContext, plan: Plan, manifest: Manifest, checkpoints: list[Checkpoint]
) -> None:
    outputs = dict(zip(plan.sources.in_publishing_order, checkpoints, strict=False))
    done, total = 0, 2 * manifest.report.bytes_written

    def advance(size: int) -> None:
        nonlocal done
        done += size
        context.monitor.advance("verify", min(done, total), total)

    for tensor in plan.tensors:
        step = tensor.step
        if not isinstance(step, CopyStep | RemapStep) or step.dtype.hasobject:
            continue
        home, _ = plan.sources.homes[tensor.sources[0]]
        name = plan.sources.output_name(tensor.name, tensor.sources[0])
        if name not in outputs[home].tensors and plan.sources.is_bookkeeping(tensor.sources[0]):
            continue
        maps = step.maps if isinstance(step, RemapStep) else {}
        filled = {axis: _filled_then(manifest, row_map) for axis, row_map in maps.items()}
        new = outputs[home].tensors.get(name)
        if (
            new is None
            or new.shape != step.shape
            or not _agree(step.source, new, maps, filled, advance)
        ):
            raise VerificationError(
                f"The copied values of {name!r} in {outputs[home].url} are not those that "
                f"the job takes from {home.checkpoint.url}. {RUN_AGAIN}"
            )


def _filled_then(manifest: Manifest, row_map: RowMap) -> range:
    """The new rows that this release copies, and that the manifest's revision filled."""
    were_filled = row_map.fan_out > 1 and manifest.revision < COPIES_GROWN_BUCKETS
    return row_map.new_buckets if were_filled else range(0)


def _scramble(positions: Ids, salt: int) -> Multipliers:
    """Odd numbers that look random: the last step of the SplitMix64 generator."""
    words = (positions.astype(np.uint64) + np.uint64(salt << 48)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ words >> np.uint64(shift)) * np.uint64(factor)
    words ^= words >> np.uint64(31)
    return np.asarray(words | np.uint64(1))


def _agree(
    old: Tensor,
    new: Tensor,
    maps: Mapping[int, RowMap],
    left_out: Mapping[int, range],
    advance: Callable[[int], None],
) -> bool:
    def weights_of(axis: int, new_ids: Ids) -> Multipliers:
        weights = _scramble(new_ids, axis)
        if rows := left_out.get(axis):
            weights[(new_ids >= rows.start) & (new_ids < rows.stop)] = 0
        return weights

    def new_weights(axis: int, part: slice) -> Multipliers:
        weights = weights_of(axis, np.arange(part.start, part.stop))
        if axis in maps:
            weights[maps[axis].old_ids(part.start, part.stop) < 0] = 0
        return weights

    def old_weights(axis: int, part: slice) -> Multipliers:
        if axis not in maps:
            return new_weights(axis, part)
        old_ids, new_ids = maps[axis].pairs(part.start, part.stop)
        weights = np.zeros(part.stop - part.start, np.uint64)
        np.add.at(weights, old_ids - part.start, weights_of(axis, new_ids))
        return weights

    return _weighted_sum(old, old_weights, advance) == _weighted_sum(new, new_weights, advance)


def _weighted_sum(
    tensor: Tensor, weights: Callable[[int, slice], Multipliers], advance: Callable[[int], None]
) -> int:
    # Words of at most 32 bits, so that no high bit can vanish in the product.
    word = np.dtype(f"u{min(4, tensor.dtype.itemsize)}")
    total = 0
    for box, block in read_blocks(tensor):
        for part in grid(whole(block.shape), contiguous_shape(block.shape, _PIECE_ELEMENTS)):
            piece = part_of(block, part)
            sums = piece.reshape(-1).view(word).astype(np.uint64).reshape(*piece.shape, -1)
            if sums.shape[-1] > 1:
                sums = sums @ _scramble(np.arange(sums.shape[-1]), piece.ndim)
            sums = sums.reshape(piece.shape)
            for axis in reversed(range(piece.ndim)):
                first = box[axis].start
                sums = sums @ weights(
                    axis, slice(first + part[axis].start, first + part[axis].stop)
                )
            total += int(sums)
        advance(block.nbytes)
    return total % (1 << 64)
