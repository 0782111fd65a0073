"""A checkpoint that holds its own id map, beside a script that remaps it with torch."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import measuring
from benchmarks.bench import Bench
from benchmarks.measuring import HERE, BenchmarkError, Command, Run
from benchmarks.tables import TENSOR, Change


def _state(vocabulary: Path) -> dict[str, object]:
    tokens = vocabulary.read_text().splitlines()
    return {"item2idx": {token: row for row, token in enumerate(tokens)}, "n_items": len(tokens)}


def _check(change: Change, output: Path, run: Run) -> None:
    import torch

    change.check(output)
    saved = torch.load(output)
    if any(saved[name] != value for name, value in _state(change.new_vocab).items()):
        raise BenchmarkError(f"{output} does not hold the new id map and its size.")


def stored(bench: Bench) -> None:
    """1M x 64 in a torch file with a dict of its 1M ids: a tenth replaced, the order shuffled."""
    import torch

    with bench.passing_table(1_000_000, 64) as table:
        change = table.change("shuffled")
        source, output = table.folder / "stored.pt", bench.out / "stored.pt"
        weights = torch.from_numpy(np.load(table.source()))
        torch.save({TENSOR: weights, **_state(table.old_vocab)}, source)
        items = {"stored_in": "item2idx", "size_in": "n_items", "new": change.new_vocab}
        job = change.job(source, output) | {"vocabularies": {"items": items}}
        options = {"inputs": [source, change.new_vocab], "check": partial(_check, change, output)}
        script = [HERE / "peers/torch_script.py", source, change.new_vocab, output]
        timings = bench.race(
            {
                "warmstart": measuring.warmstart(job, **options),
                "torch script": Command(script, **options),
            }
        )
    bench.show("A stored dict", timings)
    ours, theirs = timings.values()
    bench.at_most("Stored: time over the torch script's", ours.seconds / theirs.seconds, 1)
    bench.within_budget("Stored", ours, change.max_memory)
