"""The vocabulary formats, and which suffix means which."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType
from typing import Literal

from warmstart._core.sizes import MIB
from warmstart._core.storage import Storage
from warmstart._core.urls import name_of
from warmstart._job.vocabulary_keys import VocabularySource
from warmstart._vocab.batches.batch import Batch
from warmstart._vocab.formats.encoding import checked_text
from warmstart._vocab.formats.model import Listing


@dataclass(frozen=True)
class VocabularyReader:
    module: str
    suffixes: tuple[str, ...] = ()
    library_memory: int = 0
    """What its libraries hold once imported and used."""
    keys: tuple[str, ...] = ()
    """Which of `column` and `id_column` it takes. Any takes `id_column: false`."""
    content: Literal["lines", "text", "bytes"] = "lines"
    """Lines and text are in the job's `encoding`. Among lines, a header would pass for a token."""

    def read(self, listing: Listing) -> Iterator[Batch]:
        batches = filter(len, self.load().read(listing))
        return batches if self.content == "bytes" else checked_text(listing, batches)

    def load(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")


_COLUMNS = ("column", "id_column")
FORMATS = {
    "text": VocabularyReader("text"),
    "count_first": VocabularyReader("counted"),
    "fairseq": VocabularyReader("counted"),
    "symbols": VocabularyReader("counted"),
    "csv": VocabularyReader("delimited", (".csv",), 64 * MIB, _COLUMNS),
    "tsv": VocabularyReader("delimited", (".tsv", ".tab"), 64 * MIB, _COLUMNS),
    "parquet": VocabularyReader("parquet", (".parquet", ".pq"), 96 * MIB, _COLUMNS, "bytes"),
    "npy": VocabularyReader("npy", (".npy",), content="text"),
    "json": VocabularyReader("json", (".json",), keys=_COLUMNS, content="text"),
    "yaml": VocabularyReader("yaml", (".yaml", ".yml"), keys=_COLUMNS, content="text"),
    "pickle": VocabularyReader("pickled", (".pkl", ".pickle"), keys=_COLUMNS, content="bytes"),
    "torch": VocabularyReader("pickled", (".pt", ".pth", ".ckpt"), keys=_COLUMNS, content="bytes"),
    "sentencepiece": VocabularyReader("sentencepiece", (".model", ".spm"), content="text"),
    "tiktoken": VocabularyReader("tiktoken", (".tiktoken",), content="bytes"),
    "word2vec": VocabularyReader("word2vec", (".vec", ".w2v", ".bin"), content="text"),
    "keras": VocabularyReader("keras", (".keras",), 8 * MIB, ("column",), "text"),
}


def format_by_suffix(url: str) -> str:
    name = name_of(url).lower().removesuffix(".gz")
    return next((key for key, known in FORMATS.items() if name.endswith(known.suffixes)), "text")


def format_of(source: VocabularySource) -> str:
    """The format's name, from the job alone. Columns without a telling suffix mean CSV."""
    if source.format is not None or source.path is None:
        return source.format or "text"
    name = format_by_suffix(source.path)
    return "csv" if name == "text" and column_keys(source) else name


def stored_format(source: VocabularySource, storage: Storage) -> str:
    """Like `format_of`, but a folder of parquet parts is known under any name."""
    url = source.path
    is_folder = url and source.format is None and not storage.find(url) and storage.is_folder(url)
    parts = storage.list(url) if url and is_folder else ()
    return "parquet" if any(part.url.endswith(".parquet") for part in parts) else format_of(source)


def column_keys(source: VocabularySource) -> list[str]:
    """The keys that name a column."""
    named = {key: getattr(source, key) for key in _COLUMNS}
    return [key for key, value in named.items() if value is not None and value is not False]
