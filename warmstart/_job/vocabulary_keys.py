"""The keys of a vocabulary and of its sides."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    model_validator,
)

from warmstart._job.fields import (
    Count,
    Fraction,
    JobPart,
    Location,
    Name,
    Off,
    OwnTokens,
    Patterns,
    Positive,
    Tokens,
    as_path,
)
from warmstart._job.inline_tokens import (
    as_token,
    has_ids,
)

VocabularyFormat = Literal[
    "text", "count_first", "fairseq", "symbols", "csv", "tsv", "parquet",
    "npy", "json", "sentencepiece", "tiktoken", "word2vec", "keras", "yaml", "pickle", "torch",
]  # fmt: skip


Mode = Literal["replace", "append", "stable"]


def _source_shorthand(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return {"path": value}
    if isinstance(value, Iterable) and not isinstance(value, Mapping | BaseModel):
        return {"tokens": value}
    if isinstance(value, Mapping) and has_ids(value):
        counts = VocabularySource.model_fields.keys() - {"path", "tokens"}
        return value if value.keys() <= counts else {"tokens": value}
    return value


class VocabularySource(JobPart):
    """One side of a vocabulary. None means not stated, so that `new` can inherit from `old`."""

    path: Location | None = None
    tokens: OwnTokens | None = None
    format: VocabularyFormat | None = None
    encoding: Name | None = None
    column: str | Count | None = None
    id_column: str | Count | Off | None = None
    skip: Count = 0
    skip_last: Count = 0
    limit: Count | None = None
    before: Tokens | None = None
    after: Tokens | None = None
    oov_buckets: Count | None = None
    oov_position: Literal["after", "before"] | None = None
    duplicates: Literal["error", "first", "last"] = "error"
    num_rows: Positive | None = None
    padding: Count | None = None
    pad_to_multiple: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.path is not None and self.tokens is not None:
            raise ValueError("give either `path` or `tokens`")
        for key in ("format", "encoding", "column", "id_column"):
            if self.tokens is not None and getattr(self, key) is not None:
                raise ValueError(f"`{key}` describes a file; remove it, or give `path`")
        return self

    @property
    def gives_tokens(self) -> bool:
        """Only `old` may not, if the vocabulary is `stored_in` the checkpoint."""
        return self.path is not None or self.tokens is not None

    @property
    def is_all_buckets(self) -> bool:
        return self.tokens == [] and bool(self.oov_buckets)

    def states_none(self, key: Literal["skip", "skip_last"]) -> bool:
        """Unlike the default, a 0 that the job states says that there is nothing to leave out."""
        return key in self.model_fields_set and getattr(self, key) == 0


def _with_tokens(source: VocabularySource) -> VocabularySource:
    if not source.gives_tokens:
        raise ValueError("give either `path` or `tokens`")
    return source


StatedSide = Annotated[
    VocabularySource,
    BeforeValidator(_source_shorthand, json_schema_input_type=str | Tokens | VocabularySource),
]


StatedSource = Annotated[StatedSide, AfterValidator(_with_tokens)]


_FILE_KEYS = ("format", "encoding", "column", "skip", "skip_last", "limit")


def _aliases(value: object) -> dict[str, str] | str:
    if isinstance(value, Mapping):
        table = as_path(value.get("path"))
        if isinstance(table, str) and re.search(r"\.(csv|tsv|parquet)(\.\w+)?/?$", table, re.I):
            raise ValueError(
                f"this would rename the token 'path'. Give the table alone, as in `aliases: "
                f"{table}`, with the columns `old` and `new`."
            )
        return {as_token(old): as_token(new) for old, new in value.items()}
    if isinstance(path := as_path(value), str) and path:
        return path
    raise ValueError(f"expected a mapping of old to new, or a table's path, not {value!r:.60}")


Aliases = Annotated[
    dict[str, str] | str, PlainValidator(_aliases, json_schema_input_type=dict[str, str] | str)
]
"""Old token to new token, or the path of a table with the columns `old` and `new`."""


class Vocabulary(JobPart):
    """An old and a new vocabulary to align."""

    old: StatedSide = VocabularySource()
    new: StatedSide = VocabularySource()
    num_rows: Positive | None = None
    stored_in: Patterns = []
    size_in: Patterns = []
    mode: Mode = "replace"
    keep_absent: Annotated[Count, Field(le=1 << 30)] | None = None
    aliases: Aliases | None = None
    reset: StatedSource | None = None
    save_vocab: Location | None = None
    save_map: Location | None = None
    min_overlap: Fraction | None = None
    max_dropped: Fraction | None = None
    spelling: Literal["exact"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _all_buckets(cls, given: Any) -> Any:
        """A table of buckets alone needs no `tokens: []`. A `new` may only have lost its path."""
        for key in (
            ("old", "new") if isinstance(given, Mapping) and not given.get("stored_in") else ()
        ):
            side = given.get(key)
            if not isinstance(side, Mapping) or not side.get("oov_buckets") or side.get("path"):
                break
            if side.get("tokens") is None:
                given = {**given, key: {**side, "tokens": []}}
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.new.gives_tokens or self.stored_in):
            raise ValueError("give `new` either `path` or `tokens`")
        if self.num_rows and (not self.stored_in or self.new.num_rows not in (None, self.num_rows)):
            raise ValueError("give `num_rows` to `old` or `new`")
        if not self.old.gives_tokens:
            if not self.stored_in:
                raise ValueError("give `old` either `path` or `tokens`, or else set `stored_in`")
            for key in (key for key in _FILE_KEYS if getattr(self.old, key)):
                raise ValueError(f"`{key}` of `old` describes a file; remove it, or give `path`")
            if self.old.id_column not in (None, "index", "values"):
                raise ValueError("`id_column` of a stored mapping is `index` or `values`")
        if self.keep_absent is not None and self.mode != "stable":
            raise ValueError("`keep_absent` needs `mode: stable`")
        if self.new.padding is not None:
            raise ValueError("`padding` is for `old`; give `new` `num_rows` or `pad_to_multiple`")
        if self.old.pad_to_multiple is not None:
            raise ValueError("`pad_to_multiple` is for `new`; give `old` `padding` or `num_rows`")
        return self
