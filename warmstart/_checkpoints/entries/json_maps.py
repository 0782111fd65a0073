"""Token maps and sizes that a format keeps as JSON, or as text that holds JSON."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from warmstart._checkpoints.entries.model import Entry, json_entry
from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    column_of,
)
from warmstart._checkpoints.model import OutputRequest
from warmstart._core.memory import require_memory


def rewritable_entry(value: object) -> Entry:
    """Its replacement is the new value: text again, if it was."""
    if type(value) is int:
        return Entry(number=lambda: value, resized=Replacement)
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        return Entry(number=lambda: int(value), resized=lambda number: Replacement(str(number)))
    entry = json_entry(value)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return replace(entry, token_map=partial(_of_text, value, entry.memory()))
    is_map = isinstance(value, dict | list)
    return replace(entry, token_map=partial(_token_map, value)) if is_map else entry


def edited(
    values: Mapping[str, Any], entry_name: Callable[[str], str], request: OutputRequest
) -> dict[str, Any]:
    """`values` as the output has them."""
    return {
        key: request.replacements[name].value if name in request.replacements else value
        for key, value in values.items()
        if (name := entry_name(key)) not in request.excluded
    }


def _token_map(value: Any) -> TokenMap:
    def rebuild(items: NewItems) -> Replacement:
        first = items.column(0)
        made = first if is_list else dict(zip(map(str, first), items.column(1), strict=True))
        return Replacement(made, memory=8 * items.size + 32 * items.length)

    is_list = isinstance(value, list)
    columns = [column_of(c) for c in ([value] if is_list else [[*value], [*value.values()]])]
    kind = "list" if is_list else "dict"
    return TokenMap(kind, len(value), columns, rebuild, has_text_keys=not is_list)


def _of_text(text: str, memory: int) -> TokenMap:
    def rebuild(items: NewItems) -> Replacement:
        made = parsed.rebuild(items)
        require_memory(made.memory, "to rewrite a stored vocabulary")
        return replace(made, value=json.dumps(made.value))

    require_memory(memory, "to read a stored vocabulary")
    try:
        parsed = _token_map(json.loads(text))
    except (ValueError, RecursionError):
        raise NotRewritable("is text, but no JSON. Save it as `json.dumps(tokens)`.") from None
    return replace(parsed, rebuild=rebuild)
