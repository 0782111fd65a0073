"""RoBERTa and its kin count positions from the padding id, so a new one moves that table too."""

from collections.abc import Mapping

import numpy as np

from warmstart._errors import UnsupportedError
from warmstart._protocols import PADDING
from warmstart._tensor import Ids, Tensor
from warmstart._transplant.folder import Document

MAX_PAD_ID = 4096
"""The table needs a row for every id below the padding id."""
_MOVABLE = (
    "camembert", "data2vec-text", "longformer", "roberta", "roberta-prelayernorm",
    "xlm-roberta", "xlm-roberta-xl", "xmod",
)  # fmt: skip
# These compute their positions, fix the padding id in code, or have further tables.
_FIXED = (
    "altclip", "altclip_text_model", "bridgetower", "bridgetower_text_model", "clap",
    "clap_text_model", "esm", "fsmt", "ibert", "kosmos-2", "kosmos-2.5", "layoutlmv3", "lilt",
    "luke", "m2m_100", "markuplm", "mpnet", "nllb-moe", "seamless_m4t", "seamless_m4t_v2",
    "speech_to_text", "speecht5", "trocr",
)  # fmt: skip


def shift_positions(
    label: str, old: Document, new: Document, tensors: Mapping[str, Tensor]
) -> tuple[str, Ids] | None:
    """The table of positions and its row map, if it moves. `new` then gets its new size."""
    old_pad, new_pad = old.get("pad_token_id", 1), new.get("pad_token_id", 1)
    model_type, count = old.get("model_type"), old.get("max_position_embeddings")
    if old_pad == new_pad or model_type not in _MOVABLE + _FIXED:
        return None
    names = [
        name
        for name, tensor in tensors.items()
        if name.endswith("position_embeddings.weight") and tensor.shape[:1] == (count,)
    ]
    if (
        model_type in _MOVABLE
        and len(names) == 1
        and type(count) is type(old_pad) is type(new_pad) is int
        and 0 <= old_pad < count
        and 0 <= new_pad <= MAX_PAD_ID
    ):
        old_ids = np.arange(old_pad - new_pad, count, dtype=np.int64)
        old_ids[old_ids < 0] = PADDING
        new["max_position_embeddings"] = len(old_ids)
        return names[0], old_ids
    found = "no padding token" if new_pad is None else f"its padding token at id {new_pad}"
    wanted = f"an id of at most {MAX_PAD_ID:,}" if model_type in _MOVABLE else f"id {old_pad}"
    raise UnsupportedError(
        f"{label} ({model_type}) numbers its positions from pad_token_id, which is {old_pad}, but "
        f"the new tokenizer has {found}. Every position would be wrong. Use a tokenizer whose "
        f"padding token has {wanted}."
    )


def state_padding_id(config: Document) -> None:
    """Write out the default on which the positions depend, so that a change to it is seen."""
    if config.get("model_type") in _MOVABLE + _FIXED and "vocab_size" in config:
        config.setdefault("pad_token_id", 1)
