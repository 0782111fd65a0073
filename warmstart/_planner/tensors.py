"""The tensors of the output, each with the step that makes it."""

from collections.abc import Mapping
from dataclasses import dataclass

from warmstart._core.boxes import Shape
from warmstart._core.tensor import Tensor
from warmstart._engine.execution import Step
from warmstart._engine.steps import CopyStep, RemapStep
from warmstart._fills.constant import Constant
from warmstart._job.binding import Binding, Index, Stack, stack_of
from warmstart._job.report import Action
from warmstart._optimizer_state.averages import averaged_variables
from warmstart._planner.context import JobContext
from warmstart._planner.fills import AttributeTables, InitBuilder
from warmstart._planner.ids import Translator
from warmstart._planner.stacks.fills import build_by_lane
from warmstart._planner.stacks.row_map import row_map_of
from warmstart._planner.vocabularies import AlignedRows


@dataclass(frozen=True)
class PlannedTensor:
    """One tensor of the output."""

    name: str
    sources: tuple[str, ...]
    """Names in the source. The output of the first one's checkpoint gets this tensor."""
    action: Action
    old_shape: Shape | None
    step: Step
    note: str | None = None
    tie: str | None = None
    """The source's first name for its values, unless they are computed."""

    @property
    def values(self) -> tuple[str | None, str | None]:
        """The same for tensors that are tied, and for no others."""
        return self.tie, None if self.tie else self.name


def _growing(index: Index, aligned: Mapping[str, AlignedRows]) -> AlignedRows:
    """Of a stack, the vocabulary that tells whether a fill is needed."""
    parts = (aligned[name] for name in stack_of(index).names)
    return max(parts, key=lambda part: part.row_map.num_missing)


def plan_tensors(
    context: JobContext,
    tensors: Mapping[str, Tensor],
    bindings: Mapping[str, Binding],
    aligned: Mapping[str, AlignedRows],
) -> list[PlannedTensor]:
    # An optimizer may know a tied variable by a name that the job leaves out.
    owners = {tensor.alias_of or name: tensor for name, tensor in tensors.items()}
    grown = {
        name: binding
        for name, binding in bindings.items()
        if name in tensors
        and tensors[name].nbytes
        and any(row_map_of(index, aligned).num_missing for index in binding.vocabularies.values())
    }
    averaged = averaged_variables(grown, {**owners, **tensors})
    steps: dict[str, Step] = {}
    translator, notes = Translator(context, aligned), {}
    tables: AttributeTables = {}
    for name in sorted(tensors, key=averaged.__contains__):  # Variables before their averages.
        tensor, binding = tensors[name], bindings.get(name)
        if (owner := tensor.alias_of or name) in steps:
            continue
        if binding is None:
            steps[owner] = CopyStep(name, tensor)
            continue
        maps = {axis: row_map_of(index, aligned) for axis, index in binding.vocabularies.items()}
        if binding.ids:
            tensor, notes[owner] = translator.view(name, tensor, binding.ids, maps)
        if not maps:
            steps[owner] = CopyStep(name, tensor)
            continue
        if name in averaged and isinstance(variable := steps[averaged[name]], RemapStep):
            steps[owner] = RemapStep(owner, tensor, maps, Constant(0), context.job.seed, variable)
            continue
        vocabularies = {axis: _growing(v, aligned) for axis, v in binding.vocabularies.items()}
        builder = InitBuilder(name, tensor, vocabularies, context, tables, bool(binding.ids))
        match [*binding.vocabularies.values()]:
            case [Stack() as stack]:
                initializer = build_by_lane(builder, binding.init, stack, aligned)
            case _:
                initializer = builder.build(binding.init)
        if any(row_map.num_missing for row_map in maps.values()):
            initializer.check(name, tensor, maps)
            if binding.ids:
                translator.check_fill(name, tensor, binding.ids, initializer)
        steps[owner] = RemapStep(owner, tensor, maps, initializer, context.job.seed)
    for table in filter(None, tables.values()):
        table.file.close()
    return [
        PlannedTensor(
            name,
            (name,),
            "remapped" if name in bindings else "copied",
            tensor.shape,
            steps[tensor.alias_of or name],
            bindings[name].note or notes.get(name) if name in bindings else None,
            tie=tensor.alias_of or name,
        )
        for name, tensor in tensors.items()
    ]
