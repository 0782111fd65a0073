"""Work out what a new tokenizer changes in a model: rows, fills and files. Nothing is written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from warmstart._core.arrays import Ids
from warmstart._core.errors import VocabSizeError
from warmstart._core.fill import Initializer
from warmstart._core.findings import notice
from warmstart._core.layout import Segment
from warmstart._core.monitor import Monitor
from warmstart._core.row_map import MISSING, PADDING
from warmstart._fills.vectors import TokenVectors
from warmstart._huggingface.fills.choosing import token_initializers
from warmstart._huggingface.folder import Document, document_bytes
from warmstart._huggingface.inputs import ModelInputs
from warmstart._huggingface.model.configs import Configs
from warmstart._huggingface.model.id_order import find_tail, keep_last, with_timestamps
from warmstart._huggingface.model.positions import shift_positions
from warmstart._huggingface.model.tables import TokenTables
from warmstart._huggingface.model.token_ids import CONFIG
from warmstart._huggingface.token_rows import TokenRows
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.editing import edit_tokenizer
from warmstart._huggingface.tokenizer.example import example_of
from warmstart._huggingface.tokenizer.files import read_tokenizer, tokenizer_files
from warmstart._huggingface.tokenizer.model import Tokenizer
from warmstart._huggingface.tokenizer.specials import state_roles
from warmstart._huggingface.tokenizer.swapping import keeps_every_token, swap_tokenizer
from warmstart._huggingface.tokenizer.template import with_template


@dataclass(frozen=True)
class Transplant:
    rows: Mapping[int, TokenRows]
    """For each number of old rows that a table has."""
    initializers: Mapping[str, Initializer]
    """For each table, unless the job asks for an ordinary `init`."""
    positions: tuple[list[str], TokenRows] | None
    """The tables of positions that move with the padding id."""
    files: Mapping[str, Segment]
    """The configs and the tokenizer, by their names in the output folder."""


def prepare(model: ModelInputs, tables: TokenTables, monitor: Monitor) -> Transplant:
    folder, architecture, num_rows = model.folder, model.architecture, tables.num_rows
    configs = Configs.read(folder, architecture, num_rows, model.unchanged_fields)
    monitor.advance("align", 0, 3)
    old = with_timestamps(read_tokenizer(folder), configs.documents.values(), num_rows)
    monitor.advance("align", 1, 3)
    tail = find_tail(architecture, configs.documents.values(), old, tables)
    holds_token = _token_rows(old, tail.stop)
    needed = configs.needed_ids(old, is_swap=bool(model.new_tokenizer))
    change = _change(model, old, tables, [*needed, *range(tail.start, min(tail.stop, len(old)))])
    change = keep_last(old, change, tail, configs.documents.values())
    monitor.advance("align", 2, 3)
    is_extension = not model.request.new or keeps_every_token(old, change)
    new, old_ids = change.tokenizer, _row_map(old, change, holds_token, tail)
    is_swap = bool(model.new_tokenizer) and new.tokens != old.tokens
    documents = configs.rewritten(old, change, tail, old_ids, is_swap=is_swap)
    for document in documents.values():
        state_roles(document, new, model.request.additions)
    positions = _positions(model, documents[CONFIG])
    architecture.without_defaults(documents[CONFIG])
    sizes = sorted({num_rows, *(table.num_rows for table in tables.found.values())})
    initializers: Mapping[str, Initializer] = {}
    kind = model.request.init or "fitted"
    if isinstance(kind, str):
        initializers = token_initializers(
            kind,
            tables.found,
            old,
            change,
            np.flatnonzero(holds_token[: sizes[0]]),
            np.where(old_ids < sizes[0], old_ids, PADDING)[: len(new)],
            width=max(
                TokenVectors(model.weights.tensors[n], t.axis).width
                for n, t in tables.found.items()
            ),
            is_extension=is_extension,
            donor=model.donor,
            advance=partial(monitor.advance, "align", 2, 3),
        )
    rows = {}
    for size in sizes:
        own = old_ids[: size + len(old_ids) - tail.stop]
        names = new.tokens[: len(own)]
        rows[size] = TokenRows.of(folder.storage, own, holds_token[:size], old.tokens, names)
    report = rows[num_rows].report
    heirs = change.heirs(old)[:num_rows]
    report.matches = change.count_matches(np.isin(np.arange(len(new)), heirs))
    report.coverage, report.tokens_saved = change.coverage, change.tokens_saved
    report.example = example_of(old, change)
    monitor.advance("align", 3, 3)
    if model.request.new and 2 * report.num_dropped > report.num_old:
        notice(
            f"The new tokenizer lacks {report.num_dropped:,} of the model's {report.num_old:,} "
            "tokens. Expect to train the model before it is as good as it was."
        )
    files = {name: document_bytes(config) for name, config in documents.items()}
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


def _change(model: ModelInputs, old: Tokenizer, tables: TokenTables, needed: list[int]) -> Change:
    if model.new_tokenizer:
        new = read_tokenizer(*model.new_tokenizer, like=old)
        new = with_template(new, model.request.chat_template, model.folder)
        return swap_tokenizer(old, new, model.config, needed)
    return edit_tokenizer(old, model, tables, needed)


def _row_map(old: Tokenizer, change: Change, holds_token: NDArray[np.bool_], tail: range) -> Ids:
    """Of the longest table."""
    if tail and tail.start < len(old):
        ahead = np.where(change.old_ids < tail.stop, change.old_ids, MISSING)
        return np.append(ahead, np.arange(len(old), tail.stop))
    ahead = _plain_row_map(old, change, holds_token[: tail.start])
    return np.append(ahead, np.arange(tail.start, tail.stop))


def _plain_row_map(old: Tokenizer, change: Change, holds_token: NDArray[np.bool_]) -> Ids:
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


def _positions(model: ModelInputs, config: Document) -> tuple[list[str], TokenRows] | None:
    tensors = model.weights.tensors
    if shifted := shift_positions(model.folder.label, model.architecture, config, tensors):
        names, old_ids = shifted
        old = [str(row) for row in range(tensors[names[0]].shape[0])]
        new = [old[row] if row >= 0 else None for row in old_ids]
        return names, TokenRows.of(model.folder.storage, old_ids, np.ones(len(old), bool), old, new)
    return None
