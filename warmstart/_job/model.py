"""The job: one model for the library, the command line and HTTP."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    ValidationError,
    model_validator,
)

from warmstart._core.errors import JobError
from warmstart._core.formats import OUTPUT_FORMATS
from warmstart._core.phrases import suggest
from warmstart._core.sizes import GIB
from warmstart._job.fields import JobPart, Location, Name, Patterns, Positive, Size
from warmstart._job.huggingface_keys import (
    LABELS_VOCABULARY,
    TOKENIZER_VOCABULARY,
    Labels,
    TokenizerChange,
)
from warmstart._job.tensor_keys import RenameRule, RnnRule, TensorRule
from warmstart._job.vocabulary_keys import Vocabulary

if TYPE_CHECKING:
    CheckpointFormat = str
else:
    CheckpointFormat = Literal[OUTPUT_FORMATS]


class Companion(JobPart):
    """Another checkpoint of the same training run, such as a separate optimizer file."""

    source: Location
    output: Location | None = None


_CHECKPOINT_KEYS = (
    "output", "companions", "tensors", "include", "exclude",
    "unchanged", "allow_absent_chunks", "rename", "rnn", "tokenizer", "labels", "slots_in_order",
)  # fmt: skip


class Job(JobPart):
    """What to read, how its vocabularies change, and where to write the result."""

    source: Location | None = None
    output: Location | None = None
    format: CheckpointFormat | None = None
    companions: list[Companion] = []
    vocabularies: dict[Name, Vocabulary] = {}
    tensors: list[TensorRule] = []
    slots_in_order: bool = False
    include: Patterns | None = None
    exclude: Patterns = []
    unchanged: Patterns = []
    allow_absent_chunks: Patterns = []
    rename: list[RenameRule] = []
    rnn: list[RnnRule] = []
    tokenizer: TokenizerChange | None = None
    labels: Labels | None = None
    seed: Annotated[int, Field(ge=0, lt=1 << 64)] = 0
    max_memory: Size = GIB
    max_rows_in_memory: Positive | None = None
    overwrite: bool = False
    dry_run: bool = False

    def __init__(self, /, **keys: Any) -> None:
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise JobError(_explain(error)) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.source is None:
            for key in _CHECKPOINT_KEYS:
                if getattr(self, key):
                    raise ValueError(f"`{key}` needs `source`, the checkpoint to read")
            if any(spec.stored_in or spec.size_in for spec in self.vocabularies.values()):
                raise ValueError("`stored_in` and `size_in` need `source`, the checkpoint to read")
            if not self.vocabularies:
                raise ValueError("it is empty; give `source`, `vocabularies` or both")
        known = [*self.vocabularies, *([TOKENIZER_VOCABULARY] if self.tokenizer else [])]
        known += [LABELS_VOCABULARY] if self.labels else []
        for rule in self.tensors:
            for name in (*rule.names(0), *rule.names(1), rule.ids_of):
                if name and name not in known:
                    hint = suggest(name, known) or " Define it under `vocabularies`."
                    raise ValueError(
                        f"tensor {rule.name!r} names the unknown vocabulary {name!r}.{hint}"
                    )
        return self

    @property
    def changes_model(self) -> bool:
        """Whether `source` is a Hugging Face model, and `output` its whole folder."""
        return bool(self.tokenizer or self.labels)


def parse_job(keys: object) -> Job:
    """Turn the content of a job file or request into a job."""
    if not isinstance(keys, Mapping) or not all(isinstance(key, str) for key in keys):
        raise JobError(
            f"A job is a mapping of keys such as `source` and `output`, not {type(keys).__name__}."
        )
    return Job(**keys)


def checked_again(job: Job) -> Job:
    """`model_copy(update=...)` and changes to a job's lists pass by its checks."""
    unstated = {k: f.default for k, f in Job.model_fields.items() if k not in job.model_fields_set}
    return Job(**{k: v for k, v in vars(job).items() if k not in unstated or v != unstated[k]})


def job_keys(job: Job) -> dict[str, Any]:
    """The keys that were given, as data for `json.dumps` that `parse_job` accepts."""
    return job.model_dump(exclude_unset=True)


def _explain(error: ValidationError) -> str:
    problems = []
    for problem in error.errors(include_url=False)[:5]:
        # Steps such as `function-before[...]` name a branch of a union, not a key.
        steps = [step for step in problem["loc"] if not str(step).endswith("]")]
        place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).lstrip(".")
        cause = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            cause = "this key is required"
        elif problem["type"] == "model_type":
            cause = f"expected a mapping of keys, not {problem['input']!r:.60}"
        elif problem["type"] != "value_error":
            cause = f"{cause[0].lower()}{cause[1:]}, not {problem['input']!r:.60}"
        sentence = f"{place}: {cause}" if place else cause
        problems.append(sentence if sentence.endswith((".", "?")) else f"{sentence}.")
    return f"The job is not valid: {' '.join(problems)}"
