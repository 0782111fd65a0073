"""Add tokens to a tokenizer. They are literal text, and take the ids after the last one."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from warmstart._core.errors import UnsupportedError
from warmstart._core.findings import notice
from warmstart._core.phrases import first_few
from warmstart._huggingface.tokenizer.model import Tokenizer, added_token
from warmstart._job.inline_tokens import token_bytes


def add_tokens(old: Tokenizer, listed: Sequence[str]) -> Tokenizer:
    fresh: dict[str, str] = {}
    known = []
    for token in dict.fromkeys(listed):
        folded = old.fold_case(token)
        # Adding `ell` again would give it no row, and yet cut "hello" into three.
        if folded in fresh or ids_of_text(old, token):
            known.append(token)
        else:
            fresh[folded] = token
    if spelled := [
        token for token in known if _reads_as_bytes(old, token) and not _has(old, token)
    ]:
        known = sorted({*known} - {*spelled})
        notice(
            f"The tokenizer spells other bytes as {first_few(spelled)}, so these cannot be added "
            "as text. They are split as before."
        )
    if known:
        notice(
            f"{len(known):,} of the tokens to add are in the tokenizer already, and stay as they "
            f"are: {first_few(known)}."
        )
    added = list(fresh.values())
    marks = ("Ġ", "▁", old.spelling.continuation or "▁")
    if marked := [token for token in added if token.startswith(marks)]:
        notice(
            f"Added tokens are literal text, so the first characters of {first_few(marked)} match "
            "only themselves. Write a space for the start of a word, or give a whole tokenizer."
        )
    if garbled := [token for token in added if _reads_as_bytes(old, token)]:
        notice(
            f"A byte-level tokenizer takes the accented letters of {first_few(garbled)} for single "
            "bytes when it decodes, so they come back garbled. Encoding is right. To avoid it, "
            "start each such token with a space."
        )
    if cutting := _inside_old_tokens(old, fresh):
        notice(
            "Added tokens also match inside words, so some text that was one token is now cut, "
            f"for example by {first_few(cutting)}."
        )
    return with_added(old, added, special=False)


def ids_of_text(old: Tokenizer, text: str) -> list[int]:
    """The tokens that have this text already, in some spelling."""
    folded = old.fold_case(text)
    ids = map(old.id_of, (text, folded, old.spelling.to_letters(token_bytes(folded))))
    return [id_ for id_ in ids if id_ is not None]


def _reads_as_bytes(old: Tokenizer, token: str) -> bool:
    """Whether text such as `größe` is also a spelling in the byte-level alphabet."""
    if not old.spelling.byte_level or token.isascii() or token.startswith("Ġ"):
        return False
    return token.encode() not in old.spelling.to_bytes(token)


def _has(old: Tokenizer, text: str) -> bool:
    return text in old.added or old.id_of(old.spelling.to_letters(text.encode())) is not None


def refuse_gaps(tokenizer: Tokenizer) -> None:
    if None in tokenizer.tokens:
        raise UnsupportedError(
            f"The tokenizer of {tokenizer.label} has no token with id "
            f"{tokenizer.tokens.index(None):,}, so transformers would give added tokens ids that "
            "are taken. Close the gap first, by retaining all of its tokens."
        )


def with_added(tokenizer: Tokenizer, tokens: Sequence[str], *, special: bool) -> Tokenizer:
    if tokens:
        refuse_gaps(tokenizer)
    entries = [added_token(i, t, special=special) for i, t in enumerate(tokens, len(tokenizer))]
    document = tokenizer.document | {"added_tokens": tokenizer.document["added_tokens"] + entries}
    return replace(tokenizer, document=document, tokens=[*tokenizer.tokens, *tokens])


def _inside_old_tokens(old: Tokenizer, fresh: dict[str, str]) -> list[str]:
    """A few examples, from the shortest new tokens: each search reads the whole vocabulary."""
    spelled = "\0".join(old.vocabulary).encode()
    inside = (
        fresh[text]
        for text in sorted(fresh, key=len)[:32]
        if old.spelling.to_letters(text.encode()).encode() in spelled
    )
    return list(islice(inside, 4))
