"""`init: features` on a made-up catalogue, whose new items' true rows are known."""

import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from benchmarks import measuring
from benchmarks.bench import MIB, Bench, print_table
from benchmarks.measuring import HERE, BenchmarkError, Command, Run
from benchmarks.tables import TENSOR, Change, Table

BUDGET = 512 * MIB
ITEMS, WIDTH, WORDS, WORDS_PER_ITEM = 1_000_000, 32, 50_000, 8
_BLOCK_ITEMS = 50_000


@dataclass
class Catalogue:
    """A row is the sum of its words' vectors, and noise. Words follow Zipf's law."""

    change: Change
    truth: np.ndarray
    """The rows that the new items would be trained to."""
    explained: dict[str, float] = field(default_factory=dict)

    @classmethod
    def make(cls, folder: Path, items: int) -> "Catalogue":
        table = Table(folder, items, WIDTH)
        change = table.change("shuffled")
        rng = np.random.default_rng(3)
        vectors = rng.standard_normal((WORDS, WIDTH), np.float32)
        odds = 1 / np.arange(10, WORDS + 10)
        spellings = pa.array(rng.integers(97, 123, (WORDS, 6), np.uint8).view("S6")[:, 0])
        tokens = pa.array(change.new_vocab.read_bytes().splitlines(), pa.string())
        old = np.lib.format.open_memmap(folder / "table.npy", "w+", np.float32, (items, WIDTH))
        schema = pa.schema({"sku": pa.string(), "description": pa.string()})
        truth = []
        with pyarrow.parquet.ParquetWriter(folder / "items.parquet", schema) as writer:
            for start in range(0, items, _BLOCK_ITEMS):
                ids = change.old_ids[start : start + _BLOCK_ITEMS]
                words = rng.choice(WORDS, (WORDS_PER_ITEM, len(ids)), p=odds / odds.sum())
                rows = vectors[words].sum(0) + rng.standard_normal((len(ids), WIDTH), np.float32)
                old[ids[ids >= 0]] = rows[ids >= 0]
                truth.append(rows[ids < 0])
                texts = pc.binary_join_element_wise(*map(spellings.take, words), b" ")
                writer.write_table(pa.table([tokens.slice(start, len(ids)), texts], schema=schema))
        old.flush()
        return cls(change, np.concatenate(truth))

    def commands(self, out: Path) -> dict[str, Command]:
        change, output = self.change, out / "table.npy"
        items = change.table.folder / "items.parquet"
        init = {"kind": "features", "path": items, "column": "sku", "text": ["description"]}
        job = change.using(max_memory=BUDGET).job(change.table.source(), output)
        job["tensors"] = [{"name": TENSOR, "rows": "items", "init": init}]
        inputs, check = [*change.inputs(), items], partial(self._check, output)
        peer = [HERE / "peers" / "scikit_learn.py", *inputs, output]
        return {
            "warmstart": measuring.warmstart(job, inputs=inputs, check=partial(check, "warmstart")),
            "scikit-learn": Command(peer, inputs=inputs, check=partial(check, "scikit-learn")),
        }

    def _check(self, output: Path, name: str, run: Run) -> None:
        self.change.using(init="features").check(output)
        errors = np.load(output, mmap_mode="r")[self.change.old_ids < 0] - self.truth
        self.explained[name] = float(1 - np.mean(errors**2) / self.truth.var(axis=0).mean())
        if not self.explained[name] > 0:
            raise BenchmarkError(f"The new rows of {name} are no better than the mean.")


def _race(bench: Bench, items: int, names: list[str], repeats: int) -> dict[str, measuring.Timing]:
    items, folder = max(1000, round(items * bench.scale)), bench.folder / "catalogue"
    try:
        catalogue = Catalogue.make(folder, items)
        commands = catalogue.commands(bench.out)
        timings = bench.race({name: commands[name] for name in names}, repeats)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    title = f"Features of {items:,} items"
    bench.show(title, timings)
    shares = [(name, f"{share:.3f}") for name, share in catalogue.explained.items()]
    print_table((title, "Variance of the new rows explained"), shares)
    bench.within_budget(title, timings["warmstart"], BUDGET)
    return timings


def features(bench: Bench) -> None:
    """New rows from 1,000,000 descriptions, beside scikit-learn's hashing vectoriser and ridge."""
    ours, theirs = _race(bench, ITEMS, ["warmstart", "scikit-learn"], bench.repeats).values()
    bench.at_most("Features: time over scikit-learn's", ours.seconds / theirs.seconds, 1)


def ten_times(bench: Bench) -> None:
    """The same with ten times the items, once."""
    _race(bench, 10 * ITEMS, ["warmstart"], 1)
