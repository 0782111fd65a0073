"""Make the tokenizer that a job asks for, fit for the model that will use it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

import numpy as np

from warmstart._core.errors import OverlapError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._core.row_map import MISSING
from warmstart._huggingface.folder import Document
from warmstart._huggingface.known import model_type, tokenizer_class
from warmstart._huggingface.tokenizer.adding import with_added
from warmstart._huggingface.tokenizer.alignment import Change, align
from warmstart._huggingface.tokenizer.classes import (
    GENERIC_CLASS,
    pin_class,
    splits_as_file,
    without_code,
)
from warmstart._huggingface.tokenizer.files import SPECIAL_LISTS
from warmstart._huggingface.tokenizer.framing import Frame, with_frame
from warmstart._huggingface.tokenizer.model import KINDRED_ROLE, Tokenizer, content_of

MIN_OVERLAP = 0.01
# Settings of a tokenizer that really describe the model that it came with.
_MODELS_OWN = (
    "model_max_length", "processor_class", "padding_side", "truncation_side", "add_bos_token",
    "add_eos_token",
)  # fmt: skip


def swap_tokenizer(
    old: Tokenizer, new: Tokenizer, model: Document, needed: Iterable[int]
) -> Change:
    """`needed` are the old ids whose rows the model cannot do without."""
    frame, own_frame = Frame.of(old), Frame.of(new)
    heirs = _frame_heirs(old, new, frame, own_frame)
    lacking = [id_ for id_ in frame.ids if id_ not in heirs]
    new = _with_tokens(old, new, lacking)
    heirs |= {id_: new.added[old.tokens[id_] or ""] for id_ in lacking}
    # Models look for the ends of a text by role, so those roles stay with the frame.
    roles = {role: heirs.get(old.roles.get(role, -1)) for role in KINDRED_ROLE}
    named = {
        f"{role}_token": new.tokens[id_]
        for role, id_ in roles.items()
        if id_ is not None and id_ != new.id_of_role(role)
    }
    change = align(old, replace(new, config=new.config | named), {n: o for o, n in heirs.items()})
    _check_overlap(old, change)
    change = _keep_rows(old, change, needed)
    tokenizer = change.tokenizer
    frame = frame.moved(heirs.__getitem__)
    if is_reframed := frame != own_frame:
        tokenizer = with_frame(tokenizer, frame)
        before, after = (" ".join(f.around(["TEXT"], tokenizer)) for f in (own_frame, frame))
        if before != after:
            notice(f"A text is encoded as `{after}`, as the model expects, and not as `{before}`.")
    tokenizer = _with_settings(old, without_code(tokenizer), model, is_reframed=is_reframed)
    tokenizer = _with_template(old, tokenizer, is_extension=keeps_every_token(old, change))
    return replace(change, tokenizer=pin_class(tokenizer, model))


def keeps_every_token(old: Tokenizer, change: Change) -> bool:
    is_kept = np.zeros(len(old), np.bool_)
    is_kept[change.old_ids[change.old_ids != MISSING]] = True
    return all(old.tokens[id_] is None for id_ in np.flatnonzero(~is_kept).tolist())


def _frame_heirs(old: Tokenizer, new: Tokenizer, frame: Frame, own_frame: Frame) -> dict[int, int]:
    """Old id -> new id: its namesake, else the token with its role in the new one's own frame."""
    heirs = {id_: heir for id_ in frame.ids if (heir := new.id_of(old.tokens[id_])) is not None}
    for role in KINDRED_ROLE:
        old_id, heir = old.roles.get(role, -1), new.id_of_role(role)
        if old_id in frame.ids and heir in own_frame.ids and heir not in heirs.values():
            heirs.setdefault(old_id, heir)
    return heirs


def _with_tokens(old: Tokenizer, new: Tokenizer, old_ids: Collection[int]) -> Tokenizer:
    """Append old tokens, with their flags and with the roles that no new token has."""
    if not old_ids:
        return new
    tokens = [old.tokens[id_] or "" for id_ in old_ids]
    notice(
        f"The model needs {first_few(tokens)}, which {new.label} lacks, so the tokenizer gains "
        f"{'them, with their trained rows' if tokens[1:] else 'it, with its trained row'}."
    )
    vacant: Document = {
        f"{role}_token": old.tokens[id_]
        for role, id_ in old.roles.items()
        if id_ in old_ids and role not in new.roles
    }
    vacant |= {k: t for k, t in old.config.items() if t in tokens and k not in new.config}
    for key in SPECIAL_LISTS:
        if isinstance(listed := old.config.get(key), list):
            own = next((k for k in SPECIAL_LISTS if isinstance(new.config.get(k), list)), key)
            more = [token for token in map(content_of, listed) if token in tokens]
            vacant[own] = [*(vacant.get(own) or new.config.get(own) or ()), *more]
    new = with_added(new, tokens, special=True)
    flags = {entry["content"]: entry for entry in old.document["added_tokens"]}
    for entry in new.document["added_tokens"][-len(tokens) :]:
        entry |= flags.get(entry["content"], {}) | {"id": entry["id"]}
    return replace(new, config=new.config | vacant)


def _keep_rows(old: Tokenizer, change: Change, needed: Iterable[int]) -> Change:
    new, kept = change.tokenizer, set(change.old_ids.tolist())
    # A token that only pads or masks has no place beside the new tokenizer's own.
    needed = {*needed} - {old.roles.get(role) for role in ("pad", "mask") if role in new.roles}
    # An ordinary token that is gone cannot come back as an added one: it would cut up words.
    lacking = [
        id_
        for id_ in sorted(needed - kept)
        if id_ in old.literals and new.id_of(old.tokens[id_]) is None
    ]
    appended = range(len(new), len(new) + len(lacking))
    old_ids = np.append(change.old_ids, np.array(lacking, np.int64))
    new = _with_tokens(old, new, lacking)
    return replace(change, tokenizer=new, old_ids=old_ids, by_name=change.by_name | {*appended})


def _check_overlap(old: Tokenizer, change: Change) -> None:
    new = change.tokenizer
    smaller = min(len(old), len(new))
    shared = change.count_matches(change.old_ids != MISSING)["bytes"]
    if shared < MIN_OVERLAP * smaller:
        raise OverlapError(
            f"Only {shared:,} of {smaller:,} tokens are in both {old.label} and "
            f"{new.label}, so next to nothing of the model would survive. Check the tokenizer."
        )


def _splits_alike(old: Tokenizer, new: Tokenizer) -> bool:
    def splitting(tokenizer: Tokenizer) -> list[object]:
        document = tokenizer.document
        merges_all = not document["model"].get("ignore_merges")
        steps = [document.get("normalizer"), document.get("pre_tokenizer")]
        return [*steps, tokenizer.kind, tokenizer.spelling, merges_all]

    return splitting(old) == splitting(new)


def _with_settings(
    old: Tokenizer, new: Tokenizer, model: Document, *, is_reframed: bool
) -> Tokenizer:
    config = {key: value for key, value in new.config.items() if key not in _MODELS_OWN}
    config |= {key: old.config[key] for key in _MODELS_OWN if key in old.config}
    name, old_name = config["tokenizer_class"], old.config["tokenizer_class"]
    known, old_known = tokenizer_class(name), tokenizer_class(old_name)
    if is_reframed and known and known.frames:
        name = GENERIC_CLASS
    # The model's own class may do more than its file, as Whisper's does with languages.
    is_forced = model_type(model.get("model_type")).forces_tokenizer
    is_free = name == GENERIC_CLASS and _splits_alike(old, new) and splits_as_file(old_name, new)
    if is_free and old_known and (old_known.frames or is_forced):
        name = old_name
        for role in old_known.roles:
            id_ = new.id_of_role(role)
            config[f"{role}_token"] = None if id_ is None else new.tokens[id_]
    if name != old_name:
        # GPT-2 would add token_type_ids to its input as if they were tokens.
        types = model.get("type_vocab_size")
        segments = ["token_type_ids"] if type(types) is int and types > 1 else []
        config["model_input_names"] = ["input_ids", *segments, "attention_mask"]
        config.setdefault("padding_side", "left" if old_known and old_known.pads_left else "right")
    return replace(new, config=config | {"tokenizer_class": name})


def _with_template(old: Tokenizer, new: Tokenizer, *, is_extension: bool) -> Tokenizer:
    had_template = old.templates or old.config.get("chat_template")
    if not had_template or new.templates or new.config.get("chat_template"):
        return new
    if is_extension and all(new.id_of(old.tokens[id_]) is not None for id_ in old.specials):
        stated = {key: old.config[key] for key in ("chat_template",) if key in old.config}
        return replace(new, config=new.config | stated, templates=old.templates)
    notice(
        f"The chat template of {old.label} is written for the old tokens, and is left out. "
        f"{new.label} has none."
    )
    return new
