"""Change a model's own tokenizer: trim it, then extend it, then add to it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from warmstart._core.errors import UnsupportedError, VocabularyError
from warmstart._core.findings import doubt, notice
from warmstart._core.row_map import MISSING
from warmstart._huggingface.corpus.counting import Scan
from warmstart._huggingface.inputs import ModelInputs
from warmstart._huggingface.model.tables import TokenTables
from warmstart._huggingface.tokenizer.adding import add_tokens, ids_of_text, with_added
from warmstart._huggingface.tokenizer.alignment import Change
from warmstart._huggingface.tokenizer.extending import extend_tokenizer
from warmstart._huggingface.tokenizer.framing import Frame
from warmstart._huggingface.tokenizer.listed import listed_tokens, tokens_to_add
from warmstart._huggingface.tokenizer.model import KINDRED_ROLE, Tokenizer
from warmstart._huggingface.tokenizer.retaining import corpus_ids
from warmstart._huggingface.tokenizer.specials import make_special
from warmstart._huggingface.tokenizer.template import notice_split_marks, with_template
from warmstart._huggingface.tokenizer.trimming import completed, essential_ids, listed_ids, trimmed
from warmstart._job.huggingface_keys import AddedToken, Corpus
from warmstart._job.tensor_keys import InitOptions


def edit_tokenizer(
    old: Tokenizer, model: ModelInputs, tables: TokenTables, needed: Iterable[int]
) -> Change:
    """`needed` are the ids that the model's configs cannot do without."""
    request, num_rows = model.request, tables.num_rows
    entries = tokens_to_add(request, model.folder)
    origins = _origins(old, entries, num_rows)
    new, coverage = with_template(old, request.chat_template, model.folder), None
    old_ids = list(range(len(old)))
    scans = {
        key: Scan(files, model.later_memory(tables.found)) for key, files in model.corpora.items()
    }
    if request.retain:
        # A token to add that would be dropped stays instead, with its row and its merges.
        asked = (id_ for entry in entries for id_ in ids_of_text(old, entry.token))
        essential = essential_ids(new, [*needed, *asked])
        if isinstance(request.retain, Corpus):
            kept, coverage = corpus_ids(new, scans["retain"], essential, request.retain.num_tokens)
        else:
            listed = listed_ids(new, listed_tokens(request.retain, model.folder))
            kept = completed(new, [*essential, *listed])
        old_ids = sorted(kept)
        new = trimmed(new, old_ids)
    extension = None
    if request.extend and request.extend.num_tokens:
        later = [e.token for e in entries if e.special or e.role or not ids_of_text(new, e.token)]
        extension = extend_tokenizer(new, scans["extend"], request.extend.num_tokens, later)
        new = extension.tokenizer
        # A token that was dropped and is learned again has a trained row.
        old_ids += [old.vocabulary.get(t or "", MISSING) for t in new.tokens[len(old_ids) :]]
    new = _with_entries(new, entries)
    if request.chat_template:
        notice_split_marks(new)
    old_ids += [MISSING] * (len(new) - len(old_ids))
    ids = np.where([token is None for token in new.tokens], MISSING, old_ids)
    like = {}
    for token, origin in origins.items():
        id_ = new.added.get(token)
        if id_ is not None and not 0 <= ids[id_] < num_rows:
            like[token] = origin
        elif any(entry.like for entry in entries if entry.token == token):
            notice(f"{token!r} has a trained row already, and keeps it in spite of `like`.")
    _check_frame(old, new, lambda id_: like.get(new.tokens[id_] or "", int(ids[id_])))
    if isinstance(request.init, InitOptions):  # An ordinary fill knows nothing of `like`.
        ids[[new.added[token] for token in like]] = list(like.values())
    return replace(
        Change.within_tokenizer(new, ids),
        like=like,
        rates=extension.rates if extension else {},
        coverage=coverage,
        tokens_saved=extension.tokens_saved if extension else None,
    )


def _check_frame(old: Tokenizer, new: Tokenizer, row_of: Callable[[int], int]) -> None:
    """A token that takes over a role takes its place around the text, so it needs its row too."""
    before, after = Frame.of(old), Frame.of(new)
    if after.moved(row_of) != before:
        was, now = (" ".join(f.around(["TEXT"], t)) for f, t in ((before, old), (after, new)))
        doubt(
            UnsupportedError(
                f"The model was trained on `{was}`. With the new roles it would get `{now}`, and "
                "so another row in that place. Give the role to a new token, without `like`, or "
                "add the token without a role."
            )
        )


def _with_entries(tokenizer: Tokenizer, entries: Sequence[AddedToken]) -> Tokenizer:
    """Plain and special tokens take their ids in the order of the list."""
    specials = [entry for entry in entries if entry.special or entry.role]
    texts = {entry.token for entry in specials}
    for is_special, run in groupby(dict.fromkeys(e.token for e in entries), texts.__contains__):
        tokens = list(run)
        if is_special:
            fresh = [token for token in tokens if tokenizer.id_of(token) is None]
            tokenizer = with_added(tokenizer, fresh, special=True)
        else:
            tokenizer = add_tokens(tokenizer, tokens)
    return make_special(tokenizer, specials) if specials else tokenizer


def _origins(old: Tokenizer, entries: Sequence[AddedToken], num_rows: int) -> dict[str, int]:
    """The old row that a token starts from: the one that it is `like`, else that of its role."""
    origins = {}
    ends = {old.roles.get(role) for role in KINDRED_ROLE}
    for entry in sorted((e for e in entries if e.role), key=lambda e: e.role in KINDRED_ROLE):
        id_ = old.id_of_role(entry.role or "")
        # An end of text that stands in for `unk` or `pad` was trained as an end of text only.
        if id_ is not None and id_ < num_rows and (entry.role in KINDRED_ROLE or id_ not in ends):
            origins[entry.token] = id_
    for entry in entries:
        if entry.like is not None:
            found = [id_ for id_ in ids_of_text(old, entry.like) if id_ < num_rows]
            if not found:
                raise VocabularyError(
                    f"{entry.token!r} is to start like {entry.like!r}, which is not one token of "
                    f"{old.label}. Name one as its `tokenize` gives it, or remove `like`."
                )
            origins[entry.token] = found[0]
    return origins
