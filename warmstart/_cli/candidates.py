"""Which tensor `remap` means, when the user names none."""

import shlex
from collections.abc import Mapping

from warmstart._checkpoints.model import Checkpoint
from warmstart._checkpoints.registry import read_checkpoint
from warmstart._cli.text import printable, shape_text
from warmstart._core.boxes import Shape
from warmstart._core.errors import AmbiguousTensorError, VocabSizeError
from warmstart._core.findings import set_aside
from warmstart._core.sizes import MIB
from warmstart._job.model import Job
from warmstart._job.settings import Settings
from warmstart._job.vocabulary_keys import Vocabulary
from warmstart._optimizer_state.names import find_clues
from warmstart._planner.context import JobContext, job_context
from warmstart._planner.sources import matching
from warmstart._vocab.align import minimum_memory
from warmstart._vocab.batches.workspace import MINIMUM_MEMORY, Workspace
from warmstart._vocab.changes.stable import fitted_old_side
from warmstart._vocab.needs import memory_for_vocabularies
from warmstart._vocab.sides.reserved import IndexedAxis, old_side
from warmstart._vocab.sides.token_list import TokenList, read_token_list

_MAX_LISTED = 10
_LEAST_TO_MOVE = 16 * MIB


def only_fitting_tensor(job: Job, vocabulary: str, axis: int, settings: Settings) -> str:
    """The one tensor whose `axis` has the old vocabulary's rows. Else refuse, listing choices."""
    with job_context(job, settings) as context, set_aside():  # The job itself reports the doubts.
        job = context.job
        assert job.source is not None
        shapes = _variables(read_checkpoint(context.storage, job.source))
        stated = {name for pattern in job.unchanged for name in matching(pattern, shapes)}
        shapes = {name: shape for name, shape in shapes.items() if name not in stated}
        sizes = {name: shape[axis] for name, shape in shapes.items() if len(shape) > axis}
        if len(sizes) == 1:
            # The job itself will tell whether it fits, so the vocabulary is read only once.
            return next(iter(sizes))
        spec = job.vocabularies[vocabulary]
        tokens = _read_old(context, spec)
        fitting_sizes = {size for size in set(sizes.values()) if _fits(spec, tokens, size)}
        if not fitting_sizes:
            raise _none_fits(job.source, shapes, axis, old_side(tokens, None).num_rows)
    fitting = {name: shapes[name] for name, size in sizes.items() if size in fitting_sizes}
    if len(fitting) == 1:
        return next(iter(fitting))
    flags = " ".join(f"--tensor {printable(shlex.quote(n))}" for n in list(fitting)[:_MAX_LISTED])
    raise AmbiguousTensorError(
        f"{len(fitting):,} tensors of {job.source} fit the old vocabulary: {_listed(fitting)}. "
        f"Name each one that it indexes, as in: {flags}"
    )


def _variables(checkpoint: Checkpoint) -> dict[str, Shape]:
    """Tied tensors count once, and optimizer slots follow their variable."""
    passed_over = {*checkpoint.bookkeeping, *find_clues(checkpoint.tensors, checkpoint.slots)}
    return {
        name: tensor.shape
        for name, tensor in checkpoint.tensors.items()
        if name not in passed_over and tensor.alias_of is None and tensor.dtype.kind != "O"
    }


def _read_old(context: JobContext, spec: Vocabulary) -> TokenList:
    budget, storage, scratch = context.budget, context.storage, context.scratch
    needed, memory = minimum_memory(spec, storage), budget.available()

    def enough() -> int:
        return budget.limit - memory + memory_for_vocabularies([spec], storage, _LEAST_TO_MOVE)

    if memory < needed:
        raise budget.refusal(enough(), "to read the vocabulary")
    free = memory - needed + MINIMUM_MEMORY
    space = Workspace(storage, scratch, context.monitor, free, 1, budget.limit - free, enough)
    return read_token_list(spec.old, "--old-vocab", space)


def _fits(spec: Vocabulary, tokens: TokenList, size: int) -> bool:
    try:
        fitted_old_side(spec, tokens, IndexedAxis("", 0, size))
    except VocabSizeError:
        return False
    return True


def _none_fits(source: str, shapes: Mapping[str, Shape], axis: int, rows: int) -> VocabSizeError:
    facts = f"The old vocabulary stands for {rows:,} rows, but no tensor of {source} has that size"
    facts += f" on axis {axis}."
    eligible = [name for name, shape in shapes.items() if len(shape) > axis]
    closest = sorted(eligible, key=lambda name: abs(shapes[name][axis] - rows))[:3]
    if closest:
        facts += f" The closest: {_listed({name: shapes[name] for name in closest})}."
    other = 1 - axis
    if across := {n: shape for n, shape in shapes.items() if shape[other : other + 1] == (rows,)}:
        facts += f" With --axis {other} it would fit {_listed(across)}."
    return VocabSizeError(
        f"{facts} Check that it is the vocabulary that the checkpoint was trained with, or name "
        "the tensor with --tensor to see which reserved rows or padding would make them agree."
    )


def _listed(shapes: Mapping[str, Shape]) -> str:
    shown = [f"{name!r} {shape_text(shapes[name])}" for name in list(shapes)[:_MAX_LISTED]]
    rest = len(shapes) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")
