"""The JSON documents in which formats describe their tensors."""

import json
from typing import Any, TypeGuard

from warmstart._checkpoints.refusals import damaged


def parse_object(data: bytes, url: str, what: str) -> dict[str, Any]:
    """Parse a JSON object. A repeated key is refused, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise damaged(url, f"{what} has the key {key!r} twice")
            found[key] = value
        return found

    try:
        document = json.loads(data.decode("utf-8-sig"), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise damaged(url, f"{what} is not valid JSON ({error})") from error
    if not isinstance(document, dict):
        raise damaged(url, f"{what} is not a JSON object")
    return document


def are_sizes(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 1 << 62 for n in value)
