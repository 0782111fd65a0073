"""Open all that a `tokenizer` job names, and refuse early a budget that cannot hold it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from warmstart._checkpoints.model import Checkpoint
from warmstart._core.errors import JobError, UnsupportedError
from warmstart._core.sizes import MIB
from warmstart._core.urls import name_of, parent
from warmstart._fills.vectors import TokenVectors
from warmstart._huggingface.corpus.counting import corpus_memory
from warmstart._huggingface.corpus.files import CorpusFiles
from warmstart._huggingface.fills.donor import Donor
from warmstart._huggingface.fills.donor_map import DonorMap
from warmstart._huggingface.fills.fitted import fill_memory
from warmstart._huggingface.folder import Document, Folder, is_hub_name, open_folder
from warmstart._huggingface.model.architecture import Architecture
from warmstart._huggingface.model.tables import TokenTable
from warmstart._huggingface.model.unexplained import named_fields
from warmstart._huggingface.tokenizer.files import MAIN_FILE, reading_memory
from warmstart._huggingface.tokenizer.library import IMPORT_BYTES
from warmstart._huggingface.tokenizer.listed import LISTED_BYTES_PER_BYTE
from warmstart._job.huggingface_keys import Corpus, TokenizerChange
from warmstart._job.model import Job
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._planner.context import JobContext

_ENGINE_BYTES = 16 * MIB


@dataclass(frozen=True)
class ModelInputs:
    """The inputs of a transplant. No tokenizer has been read yet."""

    request: TokenizerChange
    folder: Folder
    config: Document
    weights: Checkpoint
    new_tokenizer: tuple[Folder, str] | None
    """The folder and the name of the file to swap in."""
    donor: Donor | None
    corpora: Mapping[str, CorpusFiles]
    """By their key in the job."""
    architecture: Architecture
    unchanged_fields: Collection[str]
    """Of config.json."""

    @classmethod
    def open(
        cls, context: JobContext, folder: Folder, config: Document, weights: Checkpoint
    ) -> "ModelInputs":
        request = context.job.tokenizer
        assert request
        if request.donor and (not request.makes_rows or request.init not in (None, "fitted")):
            cause = "only `fitted` uses one" if request.makes_rows else "it makes no new rows"
            raise JobError(f"The job names a donor, but {cause}. Remove `donor`.")
        new = open_tokenizer(context, request.new, MAIN_FILE) if request.new else None
        donor = Donor.open(open_folder(context, request.donor, "donor")) if request.donor else None
        corpora = {
            key: CorpusFiles.find(stated.corpus, context)
            for key, stated in (("retain", request.retain), ("extend", request.extend))
            if isinstance(stated, Corpus)
        }
        architecture, fields = Architecture.of(config), named_fields(config, context.job.unchanged)
        return cls(request, folder, config, weights, new, donor, corpora, architecture, fields)

    def require_memory(self, tables: Mapping[str, TokenTable]) -> None:
        """Refuse before any tokenizer is read, and with a figure that covers the whole job."""
        reading = reading_memory(self.folder)
        reading += reading_memory(*self.new_tokenizer) if self.new_tokenizer else 0
        reading += reading_memory(self.donor.folder) if self.donor else 0
        for listed in (*self.request.additions, self.request.retain):
            path = listed.path if isinstance(listed, VocabularySource) else None
            if path and (file := self.folder.storage.find(path)):
                reading += LISTED_BYTES_PER_BYTE * file.size
        later = reading + self.later_memory(tables)
        self.folder.budget.require(reading, "to hold the tokenizers", later=lambda: later)

    def later_memory(self, tables: Mapping[str, TokenTable]) -> int:
        """The most that the job takes beside the tokenizers."""
        filling = [0]
        for name, table in tables.items() if self.request.makes_rows else ():
            rows = TokenVectors(self.weights.tensors[name], table.axis)
            count = max(rows.tensor.shape[rows.axis], 1 << 16)
            size = fill_memory(rows, count, fitted=self.request.init in (None, "fitted"))
            if self.donor:
                size += DonorMap.memory(rows, TokenVectors(self.donor.embedding, 0), count)
            filling.append(size)
        if self.corpora:
            learned = self.request.extend.num_tokens if self.request.extend else None
            filling.append(corpus_memory(reading_memory(self.folder), learned or 0))
        return max(filling) + IMPORT_BYTES + _ENGINE_BYTES


def open_tokenizer(context: JobContext, location: str, usual: str) -> tuple[Folder, str]:
    """The folder and the name of a tokenizer's file, which `location` may name itself."""
    if not is_hub_name(location) and context.storage.find(location):
        return Folder(context.storage, context.budget, parent(location)), name_of(location)
    return open_folder(context, location, "tokenizer"), usual


def only_new(job: Job, subject: str, fix: str) -> str:
    """`new`, for a kind of folder that takes no other change."""
    change = job.tokenizer
    keys = [*(["labels"] if job.labels else []), *sorted(change.model_fields_set if change else ())]
    if not (change and change.new) or keys != ["new"]:
        key = next(key for key in keys if key != "new")
        raise UnsupportedError(
            f"{subject}, so `{key}` does not apply. {fix} as `new` of `tokenizer` (--tokenizer)."
        )
    return change.new
