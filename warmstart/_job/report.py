"""What a job did, or in a dry run would do."""

from typing import Literal

from pydantic import BaseModel, Field

Action = Literal[
    "copied", "remapped", "rewritten", "renamed", "joined", "converted", "excluded", "dropped"
]  # fmt: skip
StrategyName = Literal["copy", "gather", "two_pass", "compute"]


class Example(BaseModel):
    """A sentence as the old and the new tokenizer split it, special tokens included."""

    text: str
    old: list[str]
    new: list[str]


class VocabularyReport(BaseModel):
    """Counts cover tokens and named reserved rows: no OOV buckets, no padding."""

    num_old: int
    num_new: int
    num_present: int
    num_missing: int
    num_dropped: int
    num_aliased: int = Field(0, description="Of `num_present`: those that an alias matched.")
    num_reset: int = Field(0, description="Of `num_present`: those that start afresh.")
    num_rows: int = Field(description="The size to build the new model with.")
    missing_sample: list[str] = Field(description="Some new tokens, escaped for display.")
    dropped_sample: list[str] = Field(description="Some lost tokens, escaped for display.")
    stored_in: list[str] = Field([], description="The entries that hold its new tokens.")
    sizes: dict[str, int] = Field({}, description="The new value of each entry of `size_in`.")
    matches: dict[str, int] = Field({}, description="For a tokenizer: matches of each kind.")
    coverage: float | None = Field(
        None, description="For a trim to a corpus: the share of its tokens that are kept whole."
    )
    tokens_saved: float | None = Field(
        None, description="For an extension: by what share its corpus takes fewer tokens."
    )
    example: Example | None = None


class TensorReport(BaseModel):
    """What became of one tensor. One that is left out has no `shape` and no `strategy`."""

    name: str
    sources: list[str]
    action: Action
    old_shape: list[int] | None
    shape: list[int] | None
    dtype: str
    strategy: StrategyName | None
    note: str | None = Field(None, description="Why, where the job does not say it itself.")
    explained_variance: float | None = Field(
        None, description="For `init: features`: the share that they explain of held-out old rows."
    )


class Report(BaseModel):
    """The account of one job. Sizes are in bytes."""

    output: str | None = None
    dry_run: bool = False
    reused: bool = Field(False, description="The same job had already written this output.")
    vocabularies: dict[str, VocabularyReport] = {}
    tensors: list[TensorReport] = []
    bytes_read: int = 0
    bytes_written: int = 0
    scratch_bytes: int = 0
    seconds: float = 0.0
    projected_memory: int = 0
    peak_memory: int = 0
    warnings: list[str] = []
