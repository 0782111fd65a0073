"""From the `init` of a tensor with a stack to its initializer."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import permutations

from warmstart._core.errors import InitError
from warmstart._core.fill import Initializer
from warmstart._core.findings import doubt
from warmstart._core.phrases import first_few
from warmstart._engine.filling import FillInputs
from warmstart._job.binding import Stack
from warmstart._job.inline_tokens import token_bytes
from warmstart._job.tensor_keys import InitOptions
from warmstart._planner.fills import InitBuilder, Portion, are_new_tokens
from warmstart._planner.stacks.lanes import ByLane, Lane, LaneTensor
from warmstart._planner.vocabularies import AlignedRows
from warmstart._vocab.stored.values import is_special

_BLIND_KINDS = ("zeros", "constant", "normal", "truncated_normal", "uniform", "glorot_uniform")
"""These look at no old row and no token, and fill the whole tensor at once."""


def build_by_lane(
    builder: InitBuilder,
    init: InitOptions | Initializer | None,
    stack: Stack,
    aligned: Mapping[str, AlignedRows],
) -> Initializer:
    """`builder` is for the whole tensor, whose only vocabularies are those of `stack`."""
    if init is not None and (not isinstance(init, InitOptions) or init.kind in _BLIND_KINDS):
        return builder.build(init)
    (axis,), times = builder.vocabularies, stack.rows_per_token
    parts = {name: aligned[name] for name in stack.names}
    if len(parts) > 1 and _names_tokens(init):
        _check_apart(builder.name, parts)
    inits = {name: _own_init(init, name, parts) for name in parts}
    added = [0] * len(stack.names)
    if any(step.kind == "values" for step in (init.chain if init else ())):
        added = [int(are_new_tokens(parts[name].row_map).sum()) for name in stack.names]
    lanes, row, place = [], 0, 0
    for number, name in enumerate(stack.names):
        row_map, ahead, behind = parts[name].row_map, added[:number], added[number + 1 :]
        rows, places = (
            range(first, first + times * count)
            for first, count in ((row, row_map.num_old), (place, row_map.num_missing))
        )
        for offset in range(times):
            own = replace(
                builder,
                tensor=LaneTensor(builder.tensor, axis, rows[offset::times]),
                vocabularies={axis: parts[name]},
                portion=Portion(sum(ahead), sum(behind), offset, times, len(parts) > 1),
            )
            inputs = FillInputs(own.name, own.tensor, {axis: row_map}, own.build(inits[name]), 0)
            if inputs.needed:
                lanes.append(Lane(inputs, places[offset::times]))
        row, place = rows.stop, places.stop
    return ByLane(lanes)


def _names_tokens(init: InitOptions | None) -> bool:
    steps = init.chain if init else ()
    return any(step.vocabulary or step.kind in ("weighted", "features") for step in steps)


def _check_apart(tensor: str, parts: Mapping[str, AlignedRows]) -> None:
    """User 7 must not get the row that is meant for item 7."""
    for name, other in permutations(parts, 2):
        sample = [token for token in next(parts[name].token_blocks(), ()) if token]
        sample = [token for token in sample if not is_special(token_bytes(token))]
        rows = parts[other].new_rows_of(sample)
        if shared := [token for token, row in zip(sample, rows, strict=True) if row >= 0]:
            doubt(
                InitError(
                    f"The fill of {tensor!r} goes by tokens, but {name!r} and {other!r} both have "
                    f"{first_few(shared, 3)}, so it is unclear whose are meant. Spell them apart, "
                    "as with a prefix, or give `values` a row for each new token and no "
                    "`vocabulary`."
                )
            )
            return


def _own_init(
    init: InitOptions | None, name: str, parts: Mapping[str, AlignedRows]
) -> InitOptions | None:
    """Without the `weights` that are for the tokens of the other vocabularies."""
    if init is None or len(parts) == 1:
        return init
    weights = init.weights
    if weights:
        known = {other: parts[other].new_rows_of(weights) >= 0 for other in parts}
        weights = {
            token: terms
            for at, (token, terms) in enumerate(weights.items())
            if known[name][at] or not any(found[at] for found in known.values())
        }
    fallback = _own_init(init.fallback, name, parts)
    return init.model_copy(update={"weights": weights, "fallback": fallback})
