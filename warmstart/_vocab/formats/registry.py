"""The vocabulary formats, and which suffix means which."""

import importlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import ModuleType

from warmstart._job import VocabularySource
from warmstart._sizes import MIB
from warmstart._urls import name_of
from warmstart._vocab.batch import Batch
from warmstart._vocab.formats.model import Listing, Saving


@dataclass(frozen=True)
class Format:
    module: str
    suffixes: tuple[str, ...] = ()
    library_memory: int = 0
    """What its libraries hold once imported and used."""
    has_columns: bool = False

    def read(self, listing: Listing) -> Iterator[Batch]:
        batches: Iterator[Batch] = self._load().read(listing)
        return batches

    @property
    def write(self) -> Callable[[Saving], Iterator[bytes]] | None:
        return getattr(self._load(), "write", None)

    def _load(self) -> ModuleType:
        return importlib.import_module(f"{__package__}.{self.module}")


FORMATS = {
    "text": Format("text"),
    "count_first": Format("count_first"),
    "fairseq": Format("fairseq"),
    "csv": Format("delimited", (".csv",), 64 * MIB, has_columns=True),
    "tsv": Format("delimited", (".tsv", ".tab"), 64 * MIB, has_columns=True),
    "parquet": Format("parquet", (".parquet", ".pq"), 96 * MIB, has_columns=True),
    "npy": Format("npy", (".npy",)),
    "json": Format("json", (".json",)),
    "sentencepiece": Format("sentencepiece", (".model", ".spm")),
    "tiktoken": Format("tiktoken", (".tiktoken",)),
    "word2vec": Format("word2vec", (".vec", ".w2v", ".bin")),
    "keras": Format("keras", (".keras",), 8 * MIB, has_columns=True),
}


def format_by_suffix(url: str) -> str:
    name = name_of(url).lower().removesuffix(".gz")
    return next((key for key, known in FORMATS.items() if name.endswith(known.suffixes)), "text")


def format_of(source: VocabularySource) -> str:
    """The format's name, from the job alone. Columns without a telling suffix mean CSV."""
    if source.format is not None or source.path is None:
        return source.format or "text"
    name = format_by_suffix(source.path)
    has_columns = source.column is not None or source.id_column is not None
    return "csv" if name == "text" and has_columns else name


def library_memory(name: str) -> int:
    return FORMATS[name].library_memory if name in FORMATS else 0
