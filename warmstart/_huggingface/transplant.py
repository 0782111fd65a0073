"""Work out what a new tokenizer changes in a model: rows, fills and files. Nothing is written."""

import copy
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.errors import UnsupportedError, VocabSizeError
from warmstart._core.fill import Initializer
from warmstart._core.findings import doubt, notice
from warmstart._core.layout import Segment
from warmstart._core.monitor import Monitor
from warmstart._core.phrases import first_few
from warmstart._core.row_map import MISSING
from warmstart._fills.vectors import TokenVectors
from warmstart._huggingface.fills.choosing import token_initializers
from warmstart._huggingface.folder import Document, document_bytes
from warmstart._huggingface.inputs import ModelInputs
from warmstart._huggingface.model.id_order import (
    check_timestamps,
    drop_forced_end,
    state_clip_end,
    timestamp_ids,
)
from warmstart._huggingface.model.positions import shift_positions
from warmstart._huggingface.model.tables import TokenTables, stated_sizes
from warmstart._huggingface.model.token_ids import Renumbering, required_ids, state_default_ids
from warmstart._huggingface.token_rows import TokenRows
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.editing import edit_tokenizer
from warmstart._huggingface.tokenizer.files import read_tokenizer, tokenizer_files
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.specials import state_roles
from warmstart._huggingface.tokenizer.swapping import keeps_every_token, swap_tokenizer
from warmstart._huggingface.tokenizer.template import with_template

_CONFIG = "config.json"
# BART also ships generation_config_for_summarization.json.
_GENERATION_CONFIG = re.compile(r"[^/.]*generation_config[^/]*\.json")


@dataclass(frozen=True)
class Transplant:
    rows: TokenRows
    initializers: Mapping[str, Initializer]
    """For each table, unless the job asks for an ordinary `init`."""
    positions: tuple[list[str], TokenRows] | None
    """The tables of positions that move with the padding id."""
    files: Mapping[str, Segment]
    """The configs and the tokenizer, by their names in the output folder."""


def prepare(model: ModelInputs, tables: TokenTables, monitor: Monitor) -> Transplant:
    folder, num_rows = model.folder, tables.num_rows
    configs = {_CONFIG: copy.deepcopy(model.config)}
    for name in filter(_GENERATION_CONFIG.fullmatch, folder.names()):
        configs[name] = folder.read_document(name) or {}
    monitor.advance("align", 0, 3)
    old = read_tokenizer(folder)
    monitor.advance("align", 1, 3)
    holds_token = _token_rows(old, num_rows)
    change = _change(model, old, configs, tables)
    monitor.advance("align", 2, 3)
    is_extension = not model.request.new or keeps_every_token(old, change)
    new, old_ids = change.tokenizer, _row_map(old, change, holds_token)
    renumbering = Renumbering(old, change, num_rows, len(old_ids))
    state_default_ids(configs[_CONFIG], old, change)
    for name, config in configs.items():
        before = dict(config)
        renumbering.rewrite(config, name)
        state_roles(config, new, model.request.additions)
        check_timestamps(before, config, num_rows, old_ids)
        drop_forced_end(before, config, name)
    state_clip_end(configs[_CONFIG], old, change)
    if "tokenizer_class" in configs[_CONFIG]:
        configs[_CONFIG]["tokenizer_class"] = new.config["tokenizer_class"]
    if len(old_ids) != num_rows:
        _state_size(configs[_CONFIG], num_rows, len(old_ids))
    positions = _positions(model, configs[_CONFIG])
    initializers: Mapping[str, Initializer] = {}
    kind = model.request.init or "fitted"
    if isinstance(kind, str):
        initializers = token_initializers(
            kind,
            tables.found,
            old,
            change,
            np.flatnonzero(holds_token),
            old_ids[: len(new)],
            width=max(
                TokenVectors(model.weights.tensors[n], t.axis).width
                for n, t in tables.found.items()
            ),
            is_extension=is_extension,
            donor=model.donor,
            advance=partial(monitor.advance, "align", 2, 3),
        )
    rows = TokenRows.of(
        folder.storage, old_ids, holds_token, old.tokens, new.tokens[: len(old_ids)]
    )
    report = rows.report
    report.matches = change.count_matches((change.old_ids >= 0) & (change.old_ids < num_rows))
    report.coverage, report.tokens_saved = change.coverage, change.tokens_saved
    monitor.advance("align", 3, 3)
    if model.request.new and 2 * report.num_dropped > report.num_old:
        notice(
            f"The new tokenizer lacks {report.num_dropped:,} of the model's {report.num_old:,} "
            "tokens. Expect to train the model before it is as good as it was."
        )
    files = {name: document_bytes(config) for name, config in configs.items()}
    return Transplant(rows, initializers, positions, files | tokenizer_files(new))


def _token_rows(old: Tokenizer, num_rows: int) -> NDArray[np.bool_]:
    """Which rows have a token. Added tokens that the table never grew for count as new."""
    if any(token is not None and token not in old.added for token in old.tokens[num_rows:]):
        raise VocabSizeError(
            f"The tokenizer of {old.label} has {len(old):,} tokens, but the model has only "
            f"{num_rows:,} rows. Put the tokenizer that it was trained with into its folder."
        )
    holds_token = np.zeros(num_rows, np.bool_)
    holds_token[: len(old)] = [token is not None for token in old.tokens[:num_rows]]
    # Padding is a few hundred rows at most. Far more suggests another model's tokenizer.
    if 2 * holds_token.sum() < num_rows - 1024 or not holds_token.any():
        raise VocabSizeError(
            f"The tokenizer of {old.label} has only {holds_token.sum():,} tokens for the model's "
            f"{num_rows:,} rows. Put the tokenizer that it was trained with into its folder."
        )
    return holds_token


def _change(
    model: ModelInputs,
    old: Tokenizer,
    configs: Mapping[str, Document],
    tables: TokenTables,
) -> Change:
    num_rows = tables.num_rows
    required = [pair for config in configs.values() for pair in required_ids(config, num_rows)]
    if model.new_tokenizer:
        new = read_tokenizer(*model.new_tokenizer, like=old)
        new = with_template(new, model.request.chat_template, model.folder)
        return swap_tokenizer(old, new, model.config, required)
    needed = [id_ for _, id_ in required]
    needed += [id_ for config in configs.values() for id_ in timestamp_ids(config, num_rows)]
    return edit_tokenizer(old, model, tables, needed)


def _row_map(old: Tokenizer, change: Change, holds_token: NDArray[np.bool_]) -> Ids:
    """Spare rows stay only while every token keeps its id: they take a share of the softmax."""
    num_rows = len(holds_token)
    if change.tokenizer.tokens == old.tokens and (change.old_ids[:num_rows] >= 0).all():
        # Not even a token that had no row gets one: the model's own tokenizer changes nothing.
        change = replace(change, old_ids=change.old_ids[:num_rows])
    old_ids = np.where(change.old_ids < num_rows, change.old_ids, MISSING)
    token_rows = np.flatnonzero(holds_token)
    if token_rows[-1] >= len(old_ids) or (old_ids[token_rows] != token_rows).any():
        return old_ids
    old_ids = np.append(old_ids, np.arange(len(old_ids), num_rows))
    gaps = [id_ for id_, token in enumerate(change.tokenizer.tokens[:num_rows]) if token is None]
    old_ids[gaps] = gaps
    return old_ids


def _state_size(config: Document, old_size: int, size: int) -> None:
    """A config may leave out a size that is its class's default, and the new one is not."""
    if isinstance(config.get("text_config"), dict):
        config["text_config"].setdefault("vocab_size", size)
    elif not stated_sizes(config):
        config["vocab_size"] = size
        if fields := [key for key, value in config.items() if value == old_size]:
            doubt(
                UnsupportedError(
                    f"{_CONFIG} has no `vocab_size`, but {first_few(fields)} of {old_size:,}, the "
                    f"old number of rows. In a copy of the model, add `vocab_size: {old_size}`. "
                    f"If that field counts the tokens, set it to {size} in the output."
                )
            )


def _positions(model: ModelInputs, config: Document) -> tuple[list[str], TokenRows] | None:
    tensors = model.weights.tensors
    if shifted := shift_positions(model.folder.label, model.config, config, tensors):
        names, old_ids = shifted
        old = [str(row) for row in range(tensors[names[0]].shape[0])]
        new = [old[row] if row >= 0 else None for row in old_ids]
        return names, TokenRows.of(model.folder.storage, old_ids, np.ones(len(old), bool), old, new)
    return None
