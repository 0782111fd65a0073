"""What a transplanted base changes in an adapter: its tensors, its config and its tokenizer."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from warmstart._checkpoints.model import Checkpoint
from warmstart._checkpoints.registry import read_checkpoint
from warmstart._checkpoints.safetensors.header import Shard
from warmstart._checkpoints.safetensors.reading import SafetensorsExtras
from warmstart._core.arrays import Ids
from warmstart._core.errors import ModelError, UnsupportedError, VocabSizeError
from warmstart._core.findings import doubt
from warmstart._core.layout import Segment
from warmstart._core.row_map import MISSING
from warmstart._core.sizes import MIB
from warmstart._core.tensor import Tensor
from warmstart._core.urls import child
from warmstart._huggingface.adapter.bases import (
    BASE_KEY,
    Base,
    check_descent,
    has_own_tokenizer,
    open_new_base,
    open_old_base,
)
from warmstart._huggingface.adapter.tensors import find_token_parts, new_rows, split_name
from warmstart._huggingface.adapter.tokens import match_tokens, with_own_settings
from warmstart._huggingface.adapter.trainable import follow_trainable
from warmstart._huggingface.classifier.heads import find_heads
from warmstart._huggingface.folder import Document, Folder, document_bytes
from warmstart._huggingface.inputs import only_new
from warmstart._huggingface.model.tables import stated_sizes
from warmstart._huggingface.token_rows import TokenRows
from warmstart._huggingface.tokenizer.example import example_of
from warmstart._huggingface.tokenizer.files import (
    read_tokenizer,
    reading_memory,
    tokenizer_files,
)
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._job.binding import Binding
from warmstart._job.huggingface_keys import TOKENIZER_VOCABULARY
from warmstart._planner.context import JobContext
from warmstart._planner.plan import Expansion
from warmstart._planner.selection import select
from warmstart._planner.sources import Sources

ADAPTER_CONFIG = "adapter_config.json"
_SAFETENSORS, _TORCH = "adapter_model.safetensors", "adapter_model.bin"
_PHRASES = ("alora_invocation_tokens", "cpt_token_ids")
_MODEL_CONFIG = re.compile(r"(generation_)?config\.json")
_MOVING_BYTES = 32 * MIB


def open_adapter(folder: Folder) -> Checkpoint:
    if folder.find(_SAFETENSORS):
        return read_checkpoint(folder.storage, child(folder.url, _SAFETENSORS))
    if not folder.find(_TORCH):
        raise ModelError(
            f"{folder.label} has {ADAPTER_CONFIG}, but neither {_SAFETENSORS} nor {_TORCH}. Save "
            "the adapter into it with `save_pretrained`, or remove that config."
        )
    # PEFT looks for the output under this name.
    output = SafetensorsExtras({_SAFETENSORS: Shard({}, {"format": "pt"}, {})}, {})
    return replace(read_checkpoint(folder.storage, child(folder.url, _TORCH)), extras=output)


def expand_adapter(context: JobContext, folder: Folder, sources: Sources) -> Expansion:
    assert sources.main
    location = only_new(
        context.job,
        f"{folder.label} holds an adapter, whose tokens and labels are its base model's",
        "For other labels, merge it first with PEFT's `merge_and_unload`. For other tokens, "
        "transplant the base model, and name that output",
    )
    config = folder.read_document(ADAPTER_CONFIG) or {}
    base, old_base = open_new_base(context, location), open_old_base(context, folder, config)
    own = folder if has_own_tokenizer(folder) else None
    reading = sum(reading_memory(each) for each in (own, old_base, base.folder) if each)
    folder.budget.require(reading, "to hold the tokenizers", later=lambda: reading + _MOVING_BYTES)
    origin = read_tokenizer(old_base) if old_base else None
    old = read_tokenizer(own) if own else origin
    assert old
    new = read_tokenizer(base.folder)
    change = match_tokens(old, origin, new, base)

    selection = select(context.job, sources)
    settled = {*selection.unchanged, *selection.bindings}
    tensors = sources.main.checkpoint.tensors
    open_ = {
        name: t for name, t in tensors.items() if name in selection.kept and name not in settled
    }
    parts, unrelated = find_token_parts(open_, config, base, len(old))
    sizes = {name: tensors[name].shape[part.axis] for name, part in parts.items()}
    num_rows = _count_rows(old, own, old_base, sizes) or len(old)
    old_ids = _row_map(old, new, change.old_ids, num_rows, base.num_rows)
    if old_base:
        check_descent(old_base, base, old_ids)
        _check_labels(old_base, base, tensors)
    holds_token = np.zeros(num_rows, np.bool_)
    holds_token[: len(old)] = [token is not None for token in old.tokens[:num_rows]]
    rows = TokenRows.of(
        folder.storage, old_ids, holds_token, old.tokens, new.tokens[: len(old_ids)]
    )
    rows.report.matches = change.count_matches((change.old_ids >= 0) & (change.old_ids < num_rows))
    rows.report.example = example_of(old, change)

    vocabularies, bindings = follow_trainable(folder, config, open_, rows)
    missing = np.flatnonzero(old_ids == MISSING)
    for name, part in parts.items():
        bindings[name] = Binding(
            {part.axis: TOKENIZER_VOCABULARY},
            new_rows(part, base, missing),
            note=f"follows {part.table} of the base",
            free_axes=frozenset({1 - part.axis}),
        )
    _point_at(config, location, changes=old.tokens != new.tokens)
    files: dict[str, Segment] = {ADAPTER_CONFIG: document_bytes(config)}
    if own:
        files |= tokenizer_files(with_own_settings(old, origin, new))
    # A model's configs beside the adapter are copies of the old base's.
    for name in filter(_MODEL_CONFIG.fullmatch, folder.names()):
        files[name] = base.folder.read(name) or b"{}\n"
    vocabularies = {TOKENIZER_VOCABULARY: rows, **vocabularies}
    return Expansion(sources, vocabularies, bindings, unrelated - bindings.keys(), files)


def _count_rows(
    old: Tokenizer, own: Folder | None, old_base: Folder | None, sizes: Mapping[str, int]
) -> int | None:
    """The size of the table that the adapter was trained with, if anything tells."""
    stated = stated_sizes(old_base.read_document("config.json") or {}) if old_base else []
    for name, size in sizes.items():
        lacks_rows = any(t is not None and t not in old.added for t in old.tokens[size:])
        # An adapter that resized the table has tokens of its own, which only its tokenizer knows.
        is_resized = not own and size not in (*stated, len(old))
        if lacks_rows or is_resized or 2 * len(old) < size - 1024:
            raise VocabSizeError(
                f"The tokenizer of {old.label} has {len(old):,} tokens, but the adapter's {name!r} "
                f"is for {size:,}. Save the tokenizer that the adapter was trained with into its "
                "folder. If that tensor has nothing to do with tokens, list it in `unchanged`."
            )
    return next(iter(sizes.values()), None)


def _row_map(old: Tokenizer, new: Tokenizer, matched: Ids, old_rows: int, new_rows: int) -> Ids:
    old_ids = np.full(new_rows, MISSING, np.int64)
    old_ids[: len(matched)] = np.where(matched < old_rows, matched, MISSING)[:new_rows]
    spare = np.arange(max(len(old), len(new)), min(old_rows, new_rows))
    old_ids[spare] = spare
    return old_ids


def _check_labels(old: Folder, new: Base, tensors: Mapping[str, Tensor]) -> None:
    before = (old.read_document("config.json") or {}).get("id2label")
    modules = {f"{split_name(name)[0]}.weight": t for name, t in tensors.items() if t.shape[1:]}
    if before != new.config.get("id2label") and (heads := find_heads(modules, new.config)):
        doubt(
            UnsupportedError(
                f"{new.folder.label} has other labels than {old.label}, and the adapter has its "
                f"own {min(heads)!r}. Transplant the base without `labels`, or merge the adapter "
                "with PEFT's `merge_and_unload` and change the result."
            )
        )


def _point_at(config: Document, location: str, *, changes: bool) -> None:
    config |= {BASE_KEY: location, "revision": None}
    if config.get("tokenizer_name_or_path"):
        config["tokenizer_name_or_path"] = location
    for key in (key for key in _PHRASES if changes and config.get(key)):
        doubt(
            UnsupportedError(
                f"`{key}` in {ADAPTER_CONFIG} is a text as the old tokenizer splits it. Set it to "
                "null in a copy of the adapter, and in the output to the new ids of that text."
            )
        )
