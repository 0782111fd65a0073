"""The flags of `transplant` that spell a job's `tokenizer`."""

from collections.abc import Sequence
from typing import Any

import click


def tokenizer_keys(flags: dict[str, Any]) -> dict[str, object]:
    """Take those flags out of `flags`."""
    fail = click.get_current_context().fail
    extend, retain = _corpus(flags.pop("extend_from")), _corpus(flags.pop("retain_from"))
    if num_tokens := flags.pop("num_tokens"):
        if not (sized := extend or retain) or "num_tokens" in sized:
            fail("--num-tokens goes with --extend-from or --retain-from, and is given once.")
        sized["num_tokens"] = num_tokens
    if extend and "num_tokens" not in extend:
        fail("--extend-from needs --num-tokens, the number of tokens to learn.")
    if (listed := flags.pop("retain_tokens")) and retain:
        fail("Give either --retain-tokens or --retain-from.")
    add = flags.pop("add_tokens")
    entries = [{"token": token, "special": True} for token in flags.pop("add_special")]
    roles = {role: flags.pop(role) for role in ("eos", "pad")}
    entries += [{"token": t, "role": role} for role, t in roles.items() if t is not None]
    if entries:
        add = [{"path": add} if isinstance(add, str) else add, *entries] if add else entries
    change = {"new": flags.pop("tokenizer"), "retain": listed or retain, "extend": extend}
    change |= {"add": add, "chat_template": flags.pop("chat_template")}
    change |= {"donor": flags.pop("donor"), "init": flags.pop("init")}
    return {key: value for key, value in change.items() if value}


def _corpus(values: Sequence[str | dict[str, object]]) -> dict[str, object]:
    if len(values) == 1 and isinstance(values[0], dict):
        return values[0]
    return {"corpus": list(values)} if values else {}
