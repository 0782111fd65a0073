"""Tables and vocabularies whose right result is known from how they were made."""

import json
import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import warmstart
from benchmarks import measuring
from benchmarks.measuring import BenchmarkError, Run

TENSOR = "array"
STD = 0.02
_BLOCK_BYTES = 32 << 20
FORMATS = {
    "npy": "table.npy",
    "safetensors": "table.safetensors",
    "sharded safetensors": "table-shards",
    "torch": "table.pt",
    "tf": "table-tf",
    "zarr": "table.zarr",
    "dcp": "table-dcp",
    "keras": "table.weights.h5",
}
"""The name that a table has in each format."""


def _write_tokens(path: Path, items: np.ndarray) -> None:
    with open(path, "wb") as file:
        for start in range(0, len(items), 1 << 20):
            numbers = pa.array(items[start : start + (1 << 20)] * 7919 + 1_000_003)
            lines = pc.binary_join_element_wise("item_", numbers.cast(pa.string()), "\n", "")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


@dataclass(frozen=True)
class Table:
    """float32 values in `folder`, with a token for each row. Other files are made on demand."""

    folder: Path
    rows: int
    columns: int

    @property
    def nbytes(self) -> int:
        return self.rows * self.columns * 4

    @cached_property
    def _items(self) -> np.ndarray:
        """The old tokens' numbers, then some for new tokens."""
        return np.random.default_rng(0).permutation(self.rows + self.rows // 10 + 1)

    @property
    def old_vocab(self) -> Path:
        path = self.folder / "old.txt"
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            _write_tokens(path, self._items[: self.rows])
        return path

    def places(self, kind: str) -> np.ndarray:
        """For each new token, its old row or a number past those.

        `shuffled` replaces a tenth of the tokens, `ordered` replaces 2% and keeps the order,
        `appended` adds 1%, and `scattered` keeps few.
        """
        rng = np.random.default_rng(1)
        if kind == "shuffled":
            return rng.permutation(self.rows) + self.rows // 10
        if kind == "ordered":
            count = self.rows // 50
            kept = np.delete(np.arange(self.rows), rng.choice(self.rows, count, replace=False))
            return np.insert(kept, rng.integers(0, len(kept), count), self.rows + np.arange(count))
        if kind == "appended":
            return np.arange(self.rows + max(1, self.rows // 100))
        return rng.choice(self.rows, max(1, self.rows // 4000), replace=False)

    def change(self, kind: str) -> "Change":
        places = self.places(kind)
        path = self.old_vocab.with_name(f"{kind}.txt")
        if not path.exists():
            _write_tokens(path, self._items[places])
        return Change(self, path, np.where(places < self.rows, places, -1))

    def source(self, format: str = "npy") -> Path:
        path = self.folder / FORMATS[format]
        if not any(self.folder.glob(f"{path.name}*")):
            if format == "npy":
                self._write_npy(path)
            elif format == "sharded safetensors":
                self._write_shards(path)
            else:
                job = {"source": self.source(), "output": path, "format": format}
                measuring.run_once(measuring.warmstart(job))
        return path

    def _write_npy(self, path: Path) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        header = {"descr": "<f4", "fortran_order": False, "shape": (self.rows, self.columns)}
        rng = np.random.default_rng(2)
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, self.nbytes, _BLOCK_BYTES):
                file.write(rng.random(min(_BLOCK_BYTES, self.nbytes - start) // 4, np.float32))

    def _write_shards(self, folder: Path) -> None:
        """The table is one shard, as a tensor is never split, and a small tensor is another."""
        tensors = {TENSOR: np.load(self.source(), mmap_mode="r"), "scale": np.ones(3, np.float32)}
        shards = {name: f"model-{n:05}-of-00002.safetensors" for n, name in enumerate(tensors, 1)}
        folder.mkdir()
        for name, values in tensors.items():
            entry = {"dtype": "F32", "shape": values.shape, "data_offsets": [0, values.nbytes]}
            header = json.dumps({name: entry}).encode().ljust(248)
            with open(folder / shards[name], "wb") as file:
                file.write(struct.pack("<Q", len(header)) + header)
                values.tofile(file)
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))


@dataclass(frozen=True)
class Change:
    """A new vocabulary for a table, and the job that moves the table to it."""

    table: Table
    new_vocab: Path
    old_ids: np.ndarray
    init: str = "normal"
    max_memory: int = 512 << 20

    def using(self, **settings: object) -> "Change":
        return replace(self, **settings)

    def job(self, source: object, output: object) -> dict[str, object]:
        return {
            "source": source,
            "output": output,
            "vocabularies": {"items": {"old": self.table.old_vocab, "new": self.new_vocab}},
            "tensors": [{"name": TENSOR, "rows": "items", "init": self.init}],
            "max_memory": self.max_memory,
        }

    def command(self, format: str, folder: Path, *flags: str) -> measuring.Command:
        output = folder / FORMATS[format]
        job = self.job(self.table.source(format), output)
        return measuring.warmstart(
            job, *flags, inputs=self.inputs(format), check=self.checker(output)
        )

    def inputs(self, format: str = "npy") -> list[Path]:
        return [self.table.source(format), self.table.old_vocab, self.new_vocab]

    def checker(self, output: Path) -> Callable[[Run], None]:
        return lambda run: self.check(output)

    def check(self, output: Path) -> None:
        """Every kept row has its old bits, and the new rows have the spread that was asked for."""
        if output.suffix == ".npy":
            new = np.load(output, mmap_mode="r")
        else:
            with warmstart.open_checkpoint(output) as checkpoint:
                new = checkpoint[TENSOR].read()
        old = np.load(self.table.source(), mmap_mode="r").view(np.uint32)
        if (new.shape, new.dtype) != ((len(self.old_ids), self.table.columns), np.float32):
            raise BenchmarkError(f"{output} holds {new.dtype} of shape {new.shape}.")
        squares, step = 0.0, max(1, _BLOCK_BYTES // (4 * self.table.columns))
        for start in range(0, len(new), step):
            ids, block = self.old_ids[start : start + step], new[start : start + step]
            kept = ids >= 0
            if not np.array_equal(block[kept].view(np.uint32), old[ids[kept]]):
                raise BenchmarkError(f"{output} differs from its source after row {start:,}.")
            squares += float(np.square(block[~kept]).sum(dtype=np.float64))
        filled = np.count_nonzero(self.old_ids < 0) * self.table.columns
        spread = (squares / max(1, filled)) ** 0.5
        if self.init == "normal" and filled > 1000 and not 0.9 * STD < spread < 1.1 * STD:
            raise BenchmarkError(f"The new rows of {output} spread by {spread}, not {STD}.")
