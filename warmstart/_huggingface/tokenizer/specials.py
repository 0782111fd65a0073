"""Make tokens special, and give them their roles."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace

from warmstart._core.errors import JobError, UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._huggingface.folder import Document
from warmstart._huggingface.tokenizer.model import (
    KINDRED_ROLE,
    Tokenizer,
    added_token,
    named_specials,
)
from warmstart._huggingface.tokenizer.spelling import steps
from warmstart._job.huggingface_keys import AddedToken


def make_special(old: Tokenizer, entries: Sequence[AddedToken]) -> Tokenizer:
    """The tokenizer has each of the tokens already."""
    tokens = {entry.token: old.id_of(entry.token) or 0 for entry in entries}
    if ordinary := [token for token in tokens if token not in old.added]:
        notice(
            f"{first_few(ordinary)} used to be ordinary text. As a special token, each is cut out "
            "of any word that has it, and decoding may skip it."
        )
    added = {entry["content"]: entry for entry in old.document["added_tokens"]}
    for token, id_ in tokens.items():
        if id_ not in old.specials:
            added[token] = added_token(id_, token, special=True)
    document = old.document | {"added_tokens": sorted(added.values(), key=lambda e: e["id"])}
    roles = _roles(old, entries)
    config = old.config | {f"{role}_token": token for role, token in roles.items()}
    # transformers counts a token as special only if the config names it.
    named = set(named_specials(config))
    unnamed = [t for t in dict.fromkeys([*named_specials(old.config), *tokens]) if t not in named]
    if unnamed:
        is_newer = isinstance(config.get("extra_special_tokens"), list)
        key = "extra_special_tokens" if is_newer else "additional_special_tokens"
        config[key] = [*(config[key] if isinstance(config.get(key), list) else ()), *unnamed]
    new = replace(old, document=document, config=config)
    return replace(new, document=document | _following_roles(old, new, roles))


def _roles(old: Tokenizer, entries: Sequence[AddedToken]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for entry in entries:
        if entry.role and roles.setdefault(entry.role, entry.token) != entry.token:
            raise JobError(
                f"Both {roles[entry.role]!r} and {entry.token!r} are given the role {entry.role}. "
                "Choose one."
            )
    if "unk" in roles and old.unknown_id not in (None, old.id_of(roles["unk"])):
        raise UnsupportedError(
            f"The tokenizer of {old.label} has an unknown token built into its model, so "
            f"{roles['unk']!r} would never be used. Remove `role: unk`."
        )
    # RoBERTa's `</s>` is `eos` and `sep` at once, and the model takes the two to be one.
    twins = {
        KINDRED_ROLE[role]: token
        for role, token in roles.items()
        if role in KINDRED_ROLE and old.roles.get(KINDRED_ROLE[role], -1) == old.roles.get(role)
    }
    return twins | roles


def _following_roles(old: Tokenizer, new: Tokenizer, roles: Mapping[str, str]) -> Document:
    """The tokens that tokenizer.json puts around a text, and that it pads with."""
    parts: Document = {key: old.document.get(key) for key in ("post_processor", "padding")}
    parts = copy.deepcopy(parts)
    if "pad" in roles and isinstance(parts["padding"], dict):
        parts["padding"] |= {"pad_id": new.roles["pad"], "pad_token": roles["pad"]}
    ends = {new.roles.get(role) for role in KINDRED_ROLE}
    heirs = {
        id_: new.roles[role]
        for role, id_ in old.roles.items()
        if role in KINDRED_ROLE and id_ not in ends
    }
    for step in steps(parts["post_processor"]):
        for pair in (step.get("sep"), step.get("cls")):
            if isinstance(pair, list) and len(pair) == 2 and pair[1] in heirs:
                pair[:] = new.tokens[heirs[pair[1]]], heirs[pair[1]]
        marks = step.get("special_tokens")
        for mark in marks.values() if isinstance(marks, dict) else ():
            if isinstance(mark, dict) and isinstance(mark.get("ids"), list):
                mark["ids"] = [heirs.get(id_, id_) for id_ in mark["ids"]]
                mark["tokens"] = [new.tokens[id_] for id_ in mark["ids"]]
    return parts


def state_roles(config: Document, new: Tokenizer, entries: Sequence[object]) -> None:
    """A model's config names the tokens that the job gave a role, even where it named none."""
    section = config["text_config"] if isinstance(config.get("text_config"), dict) else config
    given = {entry.role for entry in entries if isinstance(entry, AddedToken)}
    for role in (role for role in ("bos", "eos", "pad") if role in given):
        key, id_ = f"{role}_token_id", new.roles[role]
        for holder in (section, *([config] if key in config else ())):
            stated = holder.get(key)
            stops = stated if isinstance(stated, list) else [stated]
            if id_ not in stops:
                holder[key] = [id_, *stops] if role == "eos" and stated is not None else id_
