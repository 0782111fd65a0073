"""The names that people usually give a vocabulary's columns."""

import re

from warmstart._vocab.formats.columns import folded

NAME_OF_IDS = re.compile(r"(\w+_|item|user|product|movie|token)ids?")
NAME_OF_COUNTS = re.compile(r"counts?|freq|frequency")
NAME_OF_ROWS = re.compile(r"id|token_id|row|(\w+_)?(idx|index)")
_NAME_OF_TOKENS = re.compile(
    rf"(token|word|term|item|vocab|vocabulary|key|sku|id)s?|{NAME_OF_IDS.pattern}"
)


def is_usual_header(name: str) -> bool:
    """Whether a lone column of this name is found without `column`."""
    return _NAME_OF_TOKENS.fullmatch(folded(name)) is not None
