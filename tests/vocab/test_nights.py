"""Thirty random nights of a catalogue, against a plain dict."""

import csv
import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest

import warmstart
from tests.support.jobs import read_all, verify, write_safetensors, write_tokens
from warmstart._planner import vocabularies

NAMES = ("items", "items/Adam", "items/Adam_1")
FRESH = (-1, 0, 0)


@dataclass
class Item:
    row: int
    state: tuple = FRESH
    absent: int = 0


def night_of(items, new, pairs, reset, mode, keep_absent):
    """What the docs say, one token at a time. Returns the items, and the report's two counts."""
    old, items, num_aliased = set(items), dict(items), 0
    for token in [token for token in pairs if token in old and token not in new]:
        heir = pairs[token]
        while heir in pairs and heir not in old and heir not in new:
            heir = pairs[heir]
        if heir in new and heir not in items:
            items[heir] = items.pop(token)
            num_aliased += 1
    for token, item in list(items.items()):
        item.absent = 0 if token in new else item.absent + 1
        if mode != "append" and item.absent > (keep_absent or 0):
            del items[token]
    again = [token for token in reset if token in items]
    for token in again:
        items[token].state = FRESH
    taken = {item.row for item in items.values()}
    free = (row for row in itertools.count() if row not in taken)
    for row, token in enumerate(new):
        item = items[token] = items.get(token) or Item(next(free))
        item.row = row if mode == "replace" else item.row
    return items, (num_aliased, len(again))


def events(rng, codes):
    """Each night's tokens, the standing renames, and its resets."""
    on_sale, retired, pairs = [next(codes) for _ in range(20)], [], {}
    while True:
        on_sale += [next(codes) for _ in range(rng.randrange(5))]
        for token in rng.sample(on_sale, rng.randrange(4)):
            for _ in range(rng.choice([1, 1, 2])):
                others = [x for x in on_sale if x != token and x not in pairs]
                if token not in pairs and token in on_sale:
                    heir = pairs[token] = rng.choice([next(codes), next(codes), rng.choice(others)])
                    on_sale = [x for x in on_sale if x not in (token, heir)] + [heir]
                    retired.append(token)
                    token = heir
        if retired and rng.random() < 0.3:  # A code is used again.
            on_sale.append(retired.pop(rng.randrange(len(retired))))
        new = rng.sample(on_sale, int(len(on_sale) * rng.uniform(0.5, 1)))
        yield new, pairs, rng.sample(on_sale, rng.randrange(3))


@pytest.mark.parametrize(
    ("mode", "keep_absent", "suffix", "spills"),
    [
        ("replace", None, "txt", False),
        ("append", None, "csv", False),
        ("stable", None, "parquet", False),
        ("stable", 2, "csv", False),
        ("stable", 1, "parquet", True),
    ],
)
def test_every_token_has_its_own_row_and_state(
    tmp_path, monkeypatch, mode, keep_absent, suffix, spills
):
    if spills:
        monkeypatch.setattr("warmstart._vocab.align.library_memory", lambda *_: 0)
        workspace = vocabularies.Workspace
        monkeypatch.setattr(
            vocabularies, "Workspace", lambda *args: workspace(*args[:3], 1500, *args[4:])
        )
    rng, values = random.Random(f"{mode} {keep_absent}"), itertools.count(1)
    items, num_rows = {f"sku{n}": Item(n) for n in range(15)}, 15
    old = write_tokens(tmp_path / "first.txt", items)
    totals = np.zeros(2, int)
    nights = events(rng, (f"sku{n}" for n in itertools.count()))
    for night, (new, pairs, reset) in zip(range(30), nights, strict=False):
        trained = np.full((num_rows, 3), 0.5, np.float32)
        for item in items.values():
            item.state = trained[item.row] = next(values), next(values), next(values)
        tensors = {name: np.stack([trained[:, n]] * 2, 1) for n, name in enumerate(NAMES)}
        with open(tmp_path / "renames.csv", "w", newline="") as file:
            csv.writer(file).writerows([("old", "new"), *pairs.items()])
        saved, output = tmp_path / f"{night}.{suffix}", tmp_path / f"{night}.safetensors"
        vocabulary = {"old": old, "new": new, "aliases": tmp_path / "renames.csv", "reset": reset}
        vocabulary |= {"mode": mode, "keep_absent": keep_absent, "save_vocab": saved}
        job = {
            "source": write_safetensors(tmp_path / "trained.safetensors", tensors),
            "output": output,
            "vocabularies": {"v": vocabulary},
            "tensors": [{"name": "items", "rows": "v", "init": {"kind": "constant", "value": -1}}],
            "max_rows_in_memory": 4 if spills else None,
        }

        report = warmstart.run(job)

        items, expected = night_of(items, new, pairs, reset, mode, keep_absent)
        counts, tensors = report.vocabularies["v"], read_all(output)
        assert (counts.num_aliased, counts.num_reset) == expected
        highest = max(item.row for item in items.values())
        num_rows = max(highest + 1, num_rows * (mode == "stable"))
        assert (counts.num_new, counts.num_rows) == (len(items), num_rows)
        assert report.scratch_bytes or not spills
        rows = {x: row for row, x in enumerate(warmstart.align(saved, saved).tokens) if x}
        assert rows == {token: item.row for token, item in items.items()}
        for item in items.values():
            assert tuple(tensors[name][item.row, 1] for name in NAMES) == item.state
        old, totals = saved, totals + expected
    assert totals.min() > 10
    assert verify(output).compared_with_source
