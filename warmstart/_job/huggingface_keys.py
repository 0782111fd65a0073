"""The keys `tokenizer` and `labels`."""

import os
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

from warmstart._job.fields import JobPart, Location, Name, Positive, Token, one_or_many
from warmstart._job.tensor_keys import Init
from warmstart._job.vocabulary_keys import Aliases, StatedSource, VocabularySource


class Corpus(JobPart):
    """Text to fit a tokenizer to: files, folders or globs."""

    corpus: Annotated[
        list[Location],
        Field(min_length=1),
        BeforeValidator(one_or_many, json_schema_input_type=str | list[str]),
    ]
    num_tokens: Positive | None = None


class AddedToken(JobPart):
    """A token to add, or a role for one that the tokenizer has."""

    token: Token
    special: bool | None = None
    role: Literal["eos", "bos", "pad", "unk", "sep", "cls", "mask"] | None = None
    like: Token | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.role and self.special is False:
            raise ValueError("a token with a `role` is special; remove `special: false`")
        return self


class ChatTemplate(JobPart):
    """A Jinja template, as a file or as text."""

    path: Location | None = None
    text: Name | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.path is None) == (self.text is None):
            raise ValueError("give either `path` or `text`")
        return self


def _template_shorthand(value: object) -> object:
    if isinstance(value, str) and ("{{" in value or "{%" in value):
        return {"text": value}
    return {"path": value} if isinstance(value, str | os.PathLike) else value


def _keys_of(value: object) -> set[object]:
    if isinstance(value, BaseModel):
        return {*type(value).model_fields}
    return {*value} if isinstance(value, Mapping) else set()


def _entry_shorthand(value: object) -> object:
    return value if isinstance(value, Mapping | BaseModel) else {"token": value}


# A union's branch is chosen by its keys, so that an error speaks of that branch alone.
def _addition_kind(value: object) -> str:
    if isinstance(value, list | tuple) and any(map(_keys_of, value)):
        return "[entries]"
    return "[token]" if _keys_of(value) & {*AddedToken.model_fields} else "[listed]"


def _retention_kind(value: object) -> str:
    return "[corpus]" if _keys_of(value) & {*Corpus.model_fields} else "[listed]"


_Entry = Annotated[
    Annotated[AddedToken, Tag("[token]")] | Annotated[VocabularySource, Tag("[listed]")],
    Discriminator(_addition_kind),
    BeforeValidator(_entry_shorthand, json_schema_input_type=str | AddedToken | VocabularySource),
]


_Additions = Annotated[
    Annotated[StatedSource, Tag("[listed]")]
    | Annotated[AddedToken, Tag("[token]")]
    | Annotated[list[_Entry], Tag("[entries]")],
    Discriminator(_addition_kind),
]


_Retention = Annotated[
    Annotated[StatedSource, Tag("[listed]")] | Annotated[Corpus, Tag("[corpus]")],
    Discriminator(_retention_kind),
]


_Template = Annotated[
    ChatTemplate, BeforeValidator(_template_shorthand, json_schema_input_type=str | ChatTemplate)
]


class TokenizerChange(JobPart):
    """Another tokenizer for a Hugging Face model, or changes to its own."""

    new: Location | None = None
    retain: _Retention | None = None
    extend: Corpus | None = None
    add: _Additions | None = None
    chat_template: _Template | None = None
    donor: Location | None = None
    init: Literal["fitted", "pieces"] | Init | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        edits = self.retain or self.extend or self.add
        if not (self.new or edits or self.chat_template):
            raise ValueError("give `new`, or any of `retain`, `extend`, `add` and `chat_template`")
        if self.new and edits:
            raise ValueError(
                "`new` does not go with `retain`, `extend` or `add`; swap the tokenizer first, "
                "and change it in a second job"
            )
        if self.extend and not self.extend.num_tokens:
            raise ValueError("`extend` needs `num_tokens`, the number of tokens to learn")
        return self

    @property
    def additions(self) -> list[AddedToken | VocabularySource]:
        return self.add if isinstance(self.add, list) else [self.add] if self.add else []

    @property
    def makes_rows(self) -> bool:
        return bool(self.new or self.extend or self.add)


class LabelChange(JobPart):
    """New classes for a Hugging Face classifier."""

    new: StatedSource
    aliases: Aliases | None = None


def _labels_shorthand(value: object) -> object:
    has_keys = isinstance(value, Mapping) and value.keys().isdisjoint({"path", "tokens"})
    return value if has_keys or isinstance(value, LabelChange) else {"new": value}


Labels = Annotated[
    LabelChange,
    BeforeValidator(_labels_shorthand, json_schema_input_type=StatedSource | LabelChange),
]


LABELS_VOCABULARY = "labels"


TOKENIZER_VOCABULARY = "tokenizer"
"""The name under which `tensors` and the report know the vocabulary of a `tokenizer` job."""
