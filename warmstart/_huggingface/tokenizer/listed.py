"""The tokens that a job lists, to add or to retain."""

from warmstart._core.errors import BlankTokenError, VocabularyError
from warmstart._huggingface.folder import Folder
from warmstart._job.huggingface_keys import AddedToken, TokenizerChange
from warmstart._job.inline_tokens import token_bytes, token_text
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.tokens import read_tokens

LISTED_BYTES_PER_BYTE = 128
"""What a file of tokens to add or retain grows to, as objects and then as JSON."""


def listed_tokens(source: VocabularySource, model: Folder) -> list[str]:
    if source.path and (file := model.storage.find(source.path)):
        model.budget.require(LISTED_BYTES_PER_BYTE * file.size, f"to read {file.url}")
    return list(map(token_text, read_tokens(source, model.storage, are_rows=False)))


def tokens_to_add(request: TokenizerChange, model: Folder) -> list[AddedToken]:
    entries: list[AddedToken] = []
    for entry in request.additions:
        if isinstance(entry, AddedToken):
            entries.append(entry)
        else:
            entries += (AddedToken.model_construct(token=t) for t in listed_tokens(entry, model))
    for token in (entry.token for entry in entries):
        if not token:
            raise BlankTokenError("The tokens to add include the empty string. Remove it.")
        if not token.isascii() and any("\ud800" <= letter <= "\udfff" for letter in token):
            raise VocabularyError(
                f"The token {token_bytes(token)!r:.80} to add is not UTF-8, and added tokens are "
                "text. Save the list as UTF-8, or state its `encoding`."
            )
    return entries
