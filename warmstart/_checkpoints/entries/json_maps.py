"""Token maps and sizes that a format keeps as JSON, or as text that holds JSON."""

import copy
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from warmstart._checkpoints.entries.model import MAX_MEMBERS, Entry, json_entry
from warmstart._checkpoints.entries.token_maps import (
    NewItems,
    NotRewritable,
    Replacement,
    TokenMap,
    column_of,
)
from warmstart._checkpoints.model import OutputRequest
from warmstart._core.memory import require_memory

_MAX_CONFIG_BYTES = 1 << 16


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


def with_settings(name: str, value: object) -> dict[str, Entry]:
    """An entry, and each whole number in it if it is a config."""
    numbers = _numbers(name, _config(value))
    inner = {
        own: replace(rewritable_entry(at[key]), is_removable=False) for own, at, key in numbers
    }
    return {name: rewritable_entry(value), **inner}


def _config(value: object) -> object:
    """A parsed copy. Text that is long is a token map."""
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and len(value) <= _MAX_CONFIG_BYTES:
            return json.loads(value)
        if isinstance(value, dict) and len(value) <= MAX_MEMBERS:
            return copy.deepcopy(value)
    return None


def _numbers(name: str, config: object) -> Iterator[tuple[str, dict[str, Any], str]]:
    if not isinstance(config, dict) or len(config) > MAX_MEMBERS:
        return
    for key, value in config.items():
        if type(value) is int:
            yield f"{name}.{key}", config, key
        yield from _numbers(f"{name}.{key}", value)


def _new_value(name: str, value: object, replacements: Mapping[str, Replacement]) -> object:
    if name in replacements:
        return replacements[name].value
    if not any(own.startswith(f"{name}.") for own in replacements):
        return value
    config = _config(value)
    changed = [number for number in _numbers(name, config) if number[0] in replacements]
    for own, holder, key in changed:
        holder[key] = replacements[own].value
    return (json.dumps(config) if isinstance(value, str) else config) if changed else value


def edited(
    values: Mapping[str, Any], entry_name: Callable[[str], str], request: OutputRequest
) -> dict[str, Any]:
    """`values` as the output has them."""
    return {
        key: _new_value(name, value, request.replacements)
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
