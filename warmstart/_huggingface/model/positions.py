"""RoBERTa and its kin count positions from the padding id, so a new one moves that table too."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError
from warmstart._core.row_map import PADDING
from warmstart._core.tensor import Tensor
from warmstart._huggingface.folder import Document
from warmstart._huggingface.known import ModelType
from warmstart._huggingface.model.architecture import Architecture, Part, field_at, value_at

MAX_PAD_ID = 4096
"""The table needs a row for every id below the padding id."""
_PAD, _COUNT = "pad_token_id", "max_position_embeddings"
_LEARNED = "use_learned_position_embeddings"
"""An option of TrOCR, without which it computes its positions."""


def shift_positions(
    label: str, architecture: Architecture, new: Document, tensors: Mapping[str, Tensor]
) -> tuple[list[str], Ids] | None:
    """The tables of positions and their row map, if they move. `new` then gets their new size."""
    old = architecture.config
    parts = architecture.with_trait("positions_follow_padding", "fixed_padding")
    computing = [p for p in architecture.parts if value_at(old, p.path + _LEARNED) is False]
    if not architecture.is_known and not parts and _looks_shifted(old):
        computing = architecture.parts[:1]
    parts += [replace(part, facts=ModelType(traits=["fixed_padding"])) for part in computing]
    shifted = [part for part in parts if _is_shifted(part, old, new)]
    if not shifted:
        return None
    shifts = [
        (value_at(old, path + _PAD), value_at(new, path + _PAD), value_at(old, path + _COUNT))
        for path in (part.text_path for part in shifted)
    ]
    old_pad, new_pad, count = shifts[0]
    names = [
        name
        for name, tensor in tensors.items()
        if name.endswith("position_embeddings.weight") and tensor.shape[:1] == (count,)
    ]
    wanted = f"id {old_pad}"
    if (
        not any("fixed_padding" in part.facts.traits for part in shifted)
        and shifts.count(shifts[0]) == len(shifts) == len(names)
        and type(count) is int
        and type(old_pad) is int
        and 0 <= old_pad < count
    ):
        wanted = f"an id of at most {MAX_PAD_ID:,}"
        if type(new_pad) is int and 0 <= new_pad <= MAX_PAD_ID:
            old_ids = np.arange(old_pad - new_pad, count, dtype=np.int64)
            old_ids[old_ids < 0] = PADDING
            for part in shifted:
                (field_at(new, part.text_path)[0] or {})[_COUNT] = len(old_ids)
            return names, old_ids
    raise UnsupportedError(
        f"{label} ({shifted[0].name}) numbers its positions from pad_token_id, which is {old_pad}, "
        f"but would be {'null' if new_pad is None else new_pad} with the new tokenizer. Its "
        f"positions would be wrong. Use a tokenizer that has a padding token with {wanted}."
    )


def _looks_shifted(config: Document) -> bool:
    """Whether it has a round number of positions behind its padding id, as 514 are behind 1."""
    pad, count = config.get(_PAD), config.get(_COUNT)
    return type(pad) is int and type(count) is int and count > pad and (count - pad) % 64 == 1


def _is_shifted(part: Part, old: Document, new: Document) -> bool:
    before, after = (value_at(config, part.text_path + _PAD) for config in (old, new))
    # XGLM only zeroes the padding id's position, and its first is 2.
    return before != after and not (
        part.name == "xglm" and all(id_ in (None, 0, 1) for id_ in (before, after))
    )
