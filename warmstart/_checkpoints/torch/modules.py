"""Keep the attributes of a whole pickled module true to its new weights."""

from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.pickles.nodes import entries_of
from warmstart._checkpoints.torch.placement import prefix_of
from warmstart._checkpoints.torch.tree import Branch
from warmstart._core.boxes import Shape
from warmstart._core.errors import StaleEntryError
from warmstart._core.findings import doubt
from warmstart._core.phrases import pasted
from warmstart._core.row_map import RowMap

_SIZE_AXES = {
    **dict.fromkeys(("num_embeddings", "out_features", "out_channels", "num_features"), 0),
    **dict.fromkeys(("embedding_dim", "in_features", "in_channels", "input_size"), 1),
    "num_parameters": 0,
}
WEIGHTS = (
    "parametrizations.weight.original", "parametrizations.weight.original1",
    "weight", "weight_v", "weight_orig", "weight_ih", "weight_ih_l0",
)  # fmt: skip
"""A module's weight, what stands for it once it is normalised or pruned, and a recurrent one's."""


def follows_weight(key: object, tables: Iterable[Iterable[str]]) -> bool:
    """Whether this attribute is kept true. `tables` are those of the module's own members."""
    is_followed = key in _SIZE_AXES or key == "padding_idx"
    return is_followed and not {*WEIGHTS, "parametrizations"}.isdisjoint(chain(*tables))


def resize_modules(branches: Sequence[Branch], request: OutputRequest) -> None:
    """Change the copies of the modules' attributes."""
    shapes = {tensor.sources[0]: tensor.shape for tensor in request.tensors if tensor.sources}
    for branch in branches:
        prefix = prefix_of(branch.keys)
        weight = next((prefix + own for own in WEIGHTS if prefix + own in shapes), None)
        if weight is None or "_parameters" not in (attributes := entries_of(branch.copy)):
            continue
        both = request.source.tensors[weight].shape, shapes[weight]
        row_map = request.row_maps.get(weight)
        changes = changed_attributes(attributes, prefix, both, row_map, request.unchanged)
        branch.copy.set_pairs(
            (key, changes.get(key, value) if isinstance(key, str) else value)
            for key, value in branch.copy.pairs
        )


def changed_attributes(
    attributes: Mapping[str, Any],
    prefix: str,
    shapes: tuple[Shape, Shape],
    row_map: RowMap | None,
    unchanged: Container[str],
) -> dict[str, object]:
    """Of a module whose `weight` goes from one shape to another."""
    weight, sizes = f"{prefix}weight", [*zip(*shapes, strict=False)][:2]
    if attributes.get("transposed") is True:  # Such a convolution has its inputs first.
        sizes.reverse()
    changes: dict[str, object] = {
        key: sizes[axis][1]
        for key, axis in _SIZE_AXES.items()
        if axis < len(sizes) and attributes.get(key) == sizes[axis][0]
    }
    if attributes.get("normalized_shape") == shapes[0]:
        changes["normalized_shape"] = shapes[1]
    padding = attributes.get("padding_idx")
    if row_map and type(padding) is int and 0 <= padding < row_map.num_old:
        _, rows = row_map.pairs(padding, padding + 1)
        if len(rows):
            changes["padding_idx"] = int(rows.min())
        elif f"{prefix}padding_idx" not in unchanged:
            doubt(
                StaleEntryError(
                    f"Row {padding} of {weight!r} is its module's `padding_idx`, which is "
                    "never trained, and the new vocabulary lacks that row's token. Add the "
                    f"token to `new`. If row {padding} is the new padding row too, add "
                    f"{pasted('unchanged', [f'{prefix}padding_idx'])}."
                )
            )
    return changes
