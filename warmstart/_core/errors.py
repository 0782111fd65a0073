"""Every expected failure: one class for each stable code.

A message names the thing, the cause with its numbers, and the fix.
"""

from collections.abc import Sequence
from typing import ClassVar, TypedDict


class ListedProblem(TypedDict):
    code: str
    detail: str


class WarmstartError(Exception):
    """An expected failure. `code` is stable; the message is written for people."""

    code: str = "error"
    _problems: Sequence[ListedProblem] = ()
    _by_code: ClassVar[dict[str, type["WarmstartError"]]] = {}

    def __init_subclass__(cls, code: str) -> None:
        cls.code = code
        WarmstartError._by_code[code] = cls

    @property
    def problems(self) -> list[ListedProblem]:
        """Each cause apart. A refusal may have several, and then `code` is the first one's."""
        return list(self._problems) or [{"code": self.code, "detail": str(self)}]


def refusal(errors: Sequence[WarmstartError]) -> WarmstartError:
    """One error that lists them all, of the first one's class."""
    if len(errors) == 1:
        return errors[0]
    problems = [problem for error in errors for problem in error.problems]
    lines = (f"{number}. {problem['detail']}" for number, problem in enumerate(problems, 1))
    detail = "\n".join([f"The job has {len(problems)} problems.", *lines])
    return error_for_code(errors[0].code, detail, problems)


def error_for_code(
    code: str, detail: str, problems: Sequence[ListedProblem] = ()
) -> WarmstartError:
    """Rebuild an error that crossed a process or HTTP boundary as `{code, detail, problems}`."""
    error = WarmstartError._by_code.get(code, WarmstartError)(detail)
    error.code, error._problems = code, problems
    return error


# The job


class JobError(WarmstartError, code="invalid_job"):
    """The job is malformed. Not a ValueError, which pydantic would wrap in its own error."""


class ArgumentError(WarmstartError, ValueError, code="bad_argument"):
    """A function's argument or an operator's setting is out of range."""


class MissingExtraError(WarmstartError, ImportError, code="missing_extra"):
    """The job needs an optional package."""

    @classmethod
    def needed_for(cls, purpose: str, package: str, extra: str) -> "MissingExtraError":
        return cls(
            f"{purpose} needs the package {package}, which is not installed. "
            f'Run `pip install ".[{extra}]"` in your clone of warmstart.'
        )


class UnsupportedError(WarmstartError, code="unsupported"):
    """The input is sound, but cannot be handled correctly."""


class LimitError(WarmstartError, code="limit_exceeded"):
    """The input is past a stated limit."""


class BudgetError(WarmstartError, code="budget_too_small"):
    """`max_memory` cannot hold the smallest possible plan."""


class CancelledError(WarmstartError, code="cancelled"):
    """The job was stopped on request."""


# Storage


class MissingFileError(WarmstartError, FileNotFoundError, code="file_not_found"):
    """An input does not exist."""


class StorageError(WarmstartError, code="storage_error"):
    """The file system or the object store refused a read or a write."""


class NoSpaceError(StorageError, code="no_space"):
    """The output or the scratch files do not fit."""


class InputChangedError(WarmstartError, code="input_changed"):
    """An input changed while the job was reading it."""

    @classmethod
    def of(cls, url: str) -> "InputChangedError":
        return cls(
            f"{url} changed while the job was reading it. "
            "Run the job again once nothing is writing to it."
        )


class OutsideRootsError(WarmstartError, code="outside_roots"):
    """A path resolves outside the folders that the operator allows."""


class OutputExistsError(WarmstartError, code="output_exists"):
    """Something else is already where the job would write."""


class OutputIsInputError(WarmstartError, code="output_is_input"):
    """The job would write over one of its inputs."""


# Vocabularies


class VocabularyError(WarmstartError, ValueError, code="invalid_vocabulary"):
    """A vocabulary file is damaged or has more than one plausible reading."""


class EmptyVocabularyError(VocabularyError, code="empty_vocabulary"):
    """A vocabulary has no tokens."""


class BlankTokenError(VocabularyError, code="empty_line"):
    """A blank line stands among the tokens."""


class DuplicateTokenError(VocabularyError, code="duplicate_token"):
    """A token occurs twice."""


class BadQuotesError(VocabularyError, code="bad_quotes"):
    """A quote opens a field and does not close it."""


class WindowError(VocabularyError, code="window_exceeds_file"):
    """`skip` and `limit` reach past the end of the file."""


class OverlapError(VocabularyError, code="low_overlap"):
    """Fewer tokens match than `min_overlap` asks."""


class DroppedError(VocabularyError, code="too_many_dropped"):
    """More old tokens are lost than `max_dropped` allows."""


class VocabSizeError(VocabularyError, code="vocab_size_mismatch"):
    """A vocabulary and a tensor or capacity disagree on the number of rows."""


# Checkpoints and tensors


class UnknownFormatError(WarmstartError, code="unknown_format"):
    """A path holds no checkpoint that is recognised."""


class CorruptCheckpointError(WarmstartError, code="corrupt_checkpoint"):
    """A checkpoint is truncated, damaged or contradicts itself."""


class OutputFormatError(WarmstartError, code="format_cannot_hold"):
    """The output's format cannot hold what the job would write."""


class UnknownTensorError(WarmstartError, KeyError, code="unknown_tensor"):
    """A name or pattern matches no tensor."""

    # KeyError would print the message as a quoted key.
    __str__ = Exception.__str__


class AmbiguousTensorError(WarmstartError, code="ambiguous_tensor"):
    """The job must say what becomes of a tensor that may depend on a vocabulary."""


class StaleEntryError(WarmstartError, code="stale_entry"):
    """A token map or another stored value would still describe the old vocabulary."""


class AbsentChunksError(WarmstartError, code="absent_chunks"):
    """A zarr array lacks chunks, as an unfinished copy does."""


class ShapeError(WarmstartError, ValueError, code="shape_mismatch"):
    """An array, a map or a tensor has a shape that does not fit."""


class IdRangeError(WarmstartError, ValueError, code="id_out_of_range"):
    """A map names a row or column that the old tensor lacks."""


class InitError(WarmstartError, ValueError, code="invalid_init"):
    """The fill cannot be made, or the tensor's dtype cannot hold it."""


class RenameError(WarmstartError, ValueError, code="invalid_rename"):
    """A rename rule matches nothing, or gives two tensors one name."""


class ModelError(WarmstartError, code="invalid_model"):
    """A model folder, tokenizer or graph is incomplete or damaged."""


class CorpusError(WarmstartError, code="invalid_corpus"):
    """A corpus is empty, or is not text."""


class VerificationError(WarmstartError, code="verification_failed"):
    """An output differs from what its manifest or its source says it holds."""


# The service


class ServiceError(WarmstartError, code="service_error"):
    """The service could not be reached, or refused a request for a reason of its own."""


class WaitTimeoutError(ServiceError, TimeoutError, code="wait_timeout"):
    """A submitted job had not ended when the wait did."""


class UnauthorizedError(ServiceError, code="unauthorized"):
    """The service's token is missing or wrong."""


class CrossSiteError(ServiceError, code="cross_site"):
    """A request was made by another site's page, or under a foreign host name."""


class UnknownJobError(ServiceError, code="unknown_job"):
    """No job has this id."""


class UnknownVocabularyError(ServiceError, code="unknown_vocabulary"):
    """The job has no vocabulary of this name."""


class JobStateError(ServiceError, code="wrong_job_status"):
    """The job's status does not allow the request."""


class KeyReusedError(ServiceError, code="idempotency_key_reused"):
    """An idempotency key was sent before, with another job."""


class QueueFullError(ServiceError, code="queue_full"):
    """As many jobs are waiting as the service allows."""


class OutputReplacedError(ServiceError, code="output_replaced"):
    """What a job wrote has since been removed or overwritten."""


class CrashedError(WarmstartError, code="job_crashed"):
    """A process that ran the job died."""


class OutOfMemoryError(CrashedError, code="out_of_memory"):
    """The job's process ran out of memory, or was killed for using far more than its budget."""


class ClusterError(WarmstartError, code="cluster_error"):
    """The Dask cluster cannot be reached, or cannot run the job."""
