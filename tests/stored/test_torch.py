"""`stored_in` and `size_in` in torch files: each entry comes back in its own type."""

import argparse
import collections
import itertools
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import LabelEncoder, MultiLabelBinarizer, OrdinalEncoder

import warmstart
from tests.stored.jobs import (
    FRESH,
    NEW,
    NEW_IDS,
    OLD,
    OLD_IDS,
    job_on,
    old_rows,
    rewritten,
    rows,
    table,
    verify,
)
from tests.support.advice import offered
from tests.support.jobs import run_command, write_tokens
from tests.support.recipes import run_example

pytestmark = pytest.mark.heavy

MOVED = [3, FRESH, 0, FRESH, 2]
SHAPES = {
    "dict": rows,
    "reversed dict": lambda tokens: dict(enumerate(tokens)),
    "ordered dict": lambda tokens: collections.OrderedDict(rows(tokens)),
    "default dict": lambda tokens: collections.defaultdict(int, rows(tokens)),
    "numpy keys": lambda tokens: rows(np.array(tokens)),
    "numpy rows": lambda tokens: dict(zip(tokens, np.arange(9, dtype=np.int8), strict=False)),
    "text rows": lambda tokens: {str(row): str(token) for row, token in enumerate(tokens)},
    "bytes": lambda tokens: rows(str(token).encode() for token in tokens),
    "list": list,
    "tuple": tuple,
    "array": np.array,
    "column": lambda tokens: np.array(tokens)[:, None],
    "array of bytes": lambda tokens: np.array(tokens).astype("S"),
    "array of objects": lambda tokens: np.array(tokens, object),
}


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("tokens", [(OLD, NEW), (OLD_IDS, NEW_IDS)], ids=["text", "ids"])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_entry_keeps_its_type(tmp_path, shape, tokens, protocol):
    old, new = tokens
    loaded = rewritten(tmp_path, {"map": SHAPES[shape](old)}, new=new, protocol=protocol)
    assert repr(loaded["map"]) == repr(SHAPES[shape](new))
    assert old_rows(loaded) == MOVED


def test_floats_and_tensors_of_keys(tmp_path):
    entries = {"floats": rows(map(float, OLD_IDS)), "keys": torch.tensor(OLD_IDS)}
    loaded = rewritten(tmp_path, entries | {"array": np.array(OLD_IDS, float)}, new=NEW_IDS)
    assert repr(loaded["floats"]) == repr(rows(map(float, NEW_IDS)))
    assert repr(loaded["keys"]) == repr(torch.tensor(NEW_IDS))
    assert repr(loaded["array"]) == repr(np.array(NEW_IDS, float))


def test_plain_types_still_load_with_weights_only(tmp_path):
    many = [f"sku{n}" for n in range(5000)]
    entries = {"stoi": rows(many), "itos": many, "pair": tuple(many)}
    rewritten(tmp_path, entries, num_rows=5000, new=many[::-1])
    loaded = torch.load(tmp_path / "out.pt", weights_only=True)
    assert loaded["stoi"] == rows(many[::-1])
    assert loaded["itos"] == list(loaded["pair"]) == many[::-1]


def test_sizes_change_with_the_rows_wherever_they_stand(tmp_path):
    shared = {"n_items": 4, "num_layers": 4}
    entries = {
        "map": rows(OLD, 1),
        "hyper": shared,
        "again": shared,
        "args": argparse.Namespace(size=np.int64(5), dims=(9, 5), fields=[5, 5]),
        "buffer": torch.tensor(5, dtype=torch.int32),
        "count": 4,
    }
    sizes = ["hyper.n_items", "args.size", "args.dims.1", "args.fields.0", "buffer", "count"]
    loaded = rewritten(tmp_path, entries, num_rows=5, stored_in="map", size_in=sizes)
    assert loaded["hyper"] == {"n_items": 5, "num_layers": 4}
    assert loaded["again"] is loaded["hyper"]
    expected = argparse.Namespace(size=np.int64(6), dims=(9, 6), fields=[6, 5])
    assert repr(loaded["args"]) == repr(expected)
    assert repr(loaded["buffer"]) == repr(torch.tensor(6, dtype=torch.int32))
    assert loaded["count"] == 5


def test_one_object_under_two_names_stays_one(tmp_path):
    stoi = rows(OLD)
    loaded = rewritten(tmp_path, {"stoi": stoi, "hyper": {"stoi": stoi}}, stored_in="stoi")
    assert loaded["hyper"]["stoi"] is loaded["stoi"]
    assert loaded["stoi"] == rows(NEW)


def test_a_whole_module_gets_its_map_and_sizes(tmp_path):
    module = torch.nn.Sequential(torch.nn.Embedding(4, 2))
    module.stoi, module.n_items = rows(OLD), 4
    torch.save(module, tmp_path / "in.pt")
    keys = {"stored_in": "stoi", "size_in": "n_items", "tensor": "0.weight"}
    warmstart.run(job_on(tmp_path / "in.pt", tmp_path / "out.pt", **keys))
    loaded = torch.load(tmp_path / "out.pt", weights_only=False)
    assert (loaded.stoi, loaded.n_items, loaded[0].num_embeddings) == (rows(NEW), 5, 5)
    assert torch.equal(loaded(torch.tensor(0)), module(torch.tensor(3)))


def test_a_companion_holds_the_map(tmp_path):
    torch.save({"table": table(4)}, tmp_path / "in.pt")
    torch.save(rows(OLD), tmp_path / "ids.pt")
    companions = [{"source": tmp_path / "ids.pt", "output": tmp_path / "new-ids.pt"}]
    keys = {"stored_in": "ids.pt", "job": {"companions": companions}}
    warmstart.run(job_on(tmp_path / "in.pt", tmp_path / "out.pt", **keys))
    verify(tmp_path / "out.pt")
    assert torch.load(tmp_path / "new-ids.pt") == rows(NEW)


PAD = "<pad>"
RESERVED = {
    "an unnamed first row": (
        {"stoi": rows(OLD, 1), "itos": [None, *OLD], "named": [PAD, *OLD], "bare": OLD},
        {},
        {"stoi": rows(NEW, 1), "itos": [None, *NEW], "named": [PAD, *NEW], "bare": NEW},
    ),
    "a named one that `new` lacks": (
        {"itos": [PAD, *OLD], "stoi": rows(OLD, 1)},
        {},
        {"itos": [PAD, *NEW], "stoi": rows(NEW, 1)},
    ),
    "a named one that `new` lists": (
        {"stoi": rows([PAD, *OLD]), "bare": OLD},
        {"new": [PAD, *NEW]},
        {"stoi": rows([PAD, *NEW]), "bare": NEW},
    ),
    "a stated one": ({"bare": OLD}, {"old": {"before": [PAD]}}, {"bare": NEW}),
    "a stated one that is listed": (
        {"ids": [0, *OLD_IDS]},
        {"old": {"before": [0]}, "new": NEW_IDS},
        {"ids": [0, *NEW_IDS]},
    ),
    "text among numbers": (
        {"stoi": rows([PAD, *OLD_IDS])},
        {"new": NEW_IDS},
        {"stoi": rows([PAD, *NEW_IDS])},
    ),
    "`old` has the tokens": (
        {"stoi": rows(OLD, 1)},
        {"old": {"tokens": OLD, "before": [PAD]}},
        {"stoi": rows(NEW, 1)},
    ),
}


@pytest.mark.parametrize("case", RESERVED)
def test_a_reserved_row_stays_ahead(tmp_path, case):
    entries, keys, expected = RESERVED[case]
    loaded = rewritten(tmp_path, entries, num_rows=5, **keys)
    assert old_rows(loaded) == [0, 4, FRESH, 1, FRESH, 3]
    assert {name: loaded[name] for name in expected} == expected


def test_special_tokens_keep_their_rows_if_new_lists_only_some(tmp_path):
    stoi = rows([PAD, "<unk>", *OLD])
    loaded = rewritten(tmp_path, {"stoi": stoi}, num_rows=6, new=[*NEW, "<unk>"])
    assert loaded["stoi"] == rows([PAD, "<unk>", *NEW])
    assert old_rows(loaded) == [0, 1, 5, FRESH, 2, FRESH, 4]


def test_an_id_of_zero_may_be_stated_to_be_an_item(tmp_path):
    loaded = rewritten(tmp_path, {"ids": [0, 11, 12, 13]}, old={"before": []}, new=[13, 11])
    assert (loaded["ids"], old_rows(loaded)) == ([13, 11], [3, 1])


def test_the_budget_that_a_refusal_names_holds_a_large_map(tmp_path):
    ids = [f"item {n}" for n in range(200_000)]
    torch.save({"table": table(len(ids)), "stoi": rows(ids), "itos": ids}, tmp_path / "in.pt")
    new = str(write_tokens(tmp_path / "new.txt", ids[::-1]))
    job = job_on("in.pt", "out.pt", stored_in=["stoi", "itos"], new=new)
    _, refusal = run_command(tmp_path, job | {"max_memory": "72MiB"})
    enough = int(re.search(r"at least (\d+)MiB", refusal["detail"])[1]) << 20
    status, report = run_command(tmp_path, job | {"max_memory": enough})
    assert status == 0 and report["peak_memory"] <= enough


def test_a_mask_stays_last(tmp_path):
    loaded = rewritten(tmp_path, {"stoi": rows([*OLD, "[MASK]"])}, num_rows=5)
    assert loaded["stoi"] == rows([*NEW, "[MASK]"])
    assert old_rows(loaded) == [*MOVED, 4]


def test_the_stored_id_of_a_special_token_does_not_go_stale(tmp_path):
    # Row 0 has an ordinary token, so that `pad_idx` is of another vocabulary.
    entries = {"stoi": rows([*OLD, "[MASK]"]), "mask_token_id": 4, "pad_idx": 0}
    with pytest.raises(warmstart.StaleEntryError, match="moves to 5") as refusal:
        rewritten(tmp_path, entries, num_rows=5, stored_in="stoi")
    keys = offered(refusal.value, "size_in")
    loaded = rewritten(tmp_path, entries, num_rows=5, stored_in="stoi", **keys)
    assert (loaded["mask_token_id"], loaded["pad_idx"]) == (loaded["stoi"]["[MASK]"], 0)

    entries = {"stoi": rows(["ash", "<unk>", "oak", "elm"]), "unk_id": 1}
    with pytest.raises(warmstart.StaleEntryError, match=r"is dropped.*keep its token in row 1"):
        rewritten(tmp_path, entries, stored_in="stoi")
    rewritten(tmp_path, entries, stored_in="stoi", new=["oak", "<unk>", "ash"])


def test_an_encoder_s_copy_of_its_classes_is_doubted_and_then_rewritten(tmp_path):
    encoder = MultiLabelBinarizer().fit([OLD])
    encoder.transform([OLD])
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        rewritten(tmp_path, {"tags": encoder})
    loaded = rewritten(tmp_path, {"tags": encoder}, **offered(refusal.value, "stored_in"))
    assert loaded["tags"].transform([["elm"]]).tolist() == [[x == "elm" for x in sorted(NEW)]]


def test_append_needs_no_saved_vocabulary_and_keeps_gaps(tmp_path):
    stoi = {"ash": 0, "oak": 3, "birch": 1}
    loaded = rewritten(tmp_path, {"stoi": stoi}, mode="append")
    assert loaded["stoi"] == stoi | rows(["sycamore", "elm", "cedar"], 4)
    assert old_rows(loaded) == [0, 1, 2, 3, FRESH, FRESH, FRESH]


def test_an_output_without_the_entry_needs_a_saved_vocabulary(tmp_path):
    torch.save({"table": table(5), "stoi": rows(OLD, 1)}, tmp_path / "in.pt")
    paths = tmp_path / "in.pt", tmp_path / "out.safetensors"
    with pytest.raises(warmstart.JobError, match="save_vocab"):
        warmstart.run(job_on(*paths, stored_in="stoi"))
    warmstart.run(job_on(*paths, stored_in="stoi", save_vocab=tmp_path / "new.json"))
    assert warmstart.align(tmp_path / "new.json", tmp_path / "new.json").tokens == [None, *NEW]


def test_repeats_in_new_get_one_row(tmp_path):
    new = {"tokens": [*NEW, "ash", "elm"], "duplicates": "first"}
    loaded = rewritten(tmp_path, {"stoi": rows(OLD), "itos": OLD}, new=new)
    assert (loaded["stoi"], loaded["itos"], old_rows(loaded)) == (rows(NEW), NEW, MOVED)


@pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (OLD_IDS, NEW_IDS)])
@pytest.mark.parametrize("name", ["encoder", "encoder.classes_", "ordinal.categories_.0"])
def test_an_encoder_stays_sorted(tmp_path, old, new, name):
    entries = {"encoder": LabelEncoder().fit(old)}
    if name.startswith("ordinal"):
        entries = {"ordinal": OrdinalEncoder().fit(np.array(old)[:, None])}
    loaded = rewritten(tmp_path, entries, stored_in=name, new=new)
    (encoder,) = map(loaded.get, entries)
    given = np.array(new)[:, None] if name.startswith("ordinal") else new
    found = loaded["table"][encoder.transform(given).ravel().astype(int), 0].tolist()
    assert found == [sorted(old).index(token) if token in old else FRESH for token in new]


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
def test_sorted_keys_of_any_name_still_serve_searchsorted(tmp_path, kind):
    old = list(range(100, 400, 10))
    new = [250, 7, *old[::-4]]
    loaded = rewritten(tmp_path, {"item_ids": kind(old)}, num_rows=len(old), new=new)
    found = loaded["table"][np.searchsorted(np.asarray(loaded["item_ids"]), new), 0].tolist()
    assert found == [old.index(token) if token in old else FRESH for token in new]


def test_sorting_never_misplaces_given_values(tmp_path):
    np.save(tmp_path / "rows.npy", np.zeros((2, 2), np.float32))
    init = {"kind": "values", "path": tmp_path / "rows.npy"}
    job = {"tensors": [{"name": "table", "rows": "items", "init": init}]}
    with pytest.raises(warmstart.JobError, match="had to be sorted"):
        rewritten(tmp_path, {"encoder": LabelEncoder().fit(OLD)}, job=job)


@pytest.mark.parametrize(
    ("name", "entry", "keys", "expected"),
    [
        ("item2idx", rows(range(4)), {}, {3: 0, 7: 1, 0: 2}),
        ("idx_to_item", rows(range(4)), {}, {0: 3, 1: 7, 2: 0}),
        ("map", rows([2, 0, 3, 1]), {}, {3: 0, 7: 1, 0: 2}),
        ("map", dict(enumerate([2, 0, 3, 1])), {}, {0: 3, 1: 7, 2: 0}),
        ("map", rows(range(1, 5)), {}, {3: 0, 7: 1, 0: 2}),
        ("map", rows(range(4)), {"old": {"id_column": "index"}}, {0: 3, 1: 7, 2: 0}),
    ],
)
def test_which_side_of_a_dict_of_numbers_is_the_rows(tmp_path, name, entry, keys, expected):
    assert rewritten(tmp_path, {name: entry}, new=[3, 7, 0], **keys)[name] == expected


COUNTING = collections.defaultdict(itertools.count(4).__next__, rows(OLD))
REFUSED = {
    "either way": ({"map": rows(range(4))}, {"new": [3, 7]}, "id_column: values"),
    "padding or item": ({"a": [0, 11, 12, 13]}, {"new": [13, 11]}, r"`before: \[0\]`"),
    "tensors as rows": ({"a": dict(zip(OLD, torch.arange(4), strict=True))}, {}, r"int\(v\)"),
    "set": ({"map": set(OLD)}, {}, "a set, which has no order"),
    "index": ({"map": pd.Index(OLD)}, {}, r"list\(tokens\)"),
    "counting": ({"map": COUNTING}, {}, r"dict\(tokens\)"),
    "tuples": ({"map": rows((token, 1) for token in OLD)}, {}, "an object among its tokens"),
    "no rows": ({"map": dict.fromkeys(OLD, "x")}, {}, "neither as its keys nor"),
    "other order": ({"a": OLD, "b": OLD[::-1]}, {}, "not the same vocabulary"),
    "shifted": ({"a": rows(OLD), "b": rows(OLD, 1)}, {}, "not the same vocabulary"),
    "not `old`": ({"a": OLD}, {"old": ["ash", "birch", "oak", "cedar"]}, "'cedar' in row 2"),
    "text for ids": ({"a": OLD_IDS}, {"new": [11, "x9"]}, "'x9' is not spelled as"),
    "too wide": ({"a": np.int32([1, 2, 3, 4])}, {"new": [1, 2**40]}, "'a' holds int32"),
    "scalars too wide": ({"a": [*np.int16([1, 2, 3, 4])]}, {"new": [1, 2**40]}, "'a' holds int16"),
    "holes": ({"a": OLD}, {"new": "gaps.json"}, "a list cannot skip"),
    "appended": ({"a": LabelEncoder().fit(OLD)}, {"mode": "append"}, "must stay sorted"),
    "typo": ({"stoi": OLD}, {"stored_in": "stoy"}, "Did you mean 'stoi'"),
    "a size": ({"n": 4}, {}, "no dict, list or array"),
    "no size": ({"a": OLD}, {"size_in": "a"}, "no whole number"),
    "a table": ({}, {"stored_in": "table"}, "name it under `tensors`"),
    "unchanged": ({"a": OLD}, {"job": {"unchanged": "a"}}, "Remove one"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_right_is_refused(tmp_path, monkeypatch, case):
    entries, keys, message = REFUSED[case]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gaps.json").write_text('{"ash": 0, "oak": 2}')
    with pytest.raises(warmstart.WarmstartError, match=message):
        rewritten(tmp_path, entries, **keys)
    assert not (tmp_path / "out.pt").exists()


def test_a_dry_run_reports_the_entries_and_a_second_run_is_reused(tmp_path):
    torch.save({"table": table(4), "stoi": rows(OLD), "n": 4}, tmp_path / "in.pt")
    job = job_on(tmp_path / "in.pt", tmp_path / "out.pt", stored_in="stoi", size_in="n")
    job["overwrite"] = False
    items = warmstart.run(job | {"dry_run": True}).vocabularies["items"]
    assert (items.stored_in, items.sizes, items.num_present) == (["stoi"], {"n": 5}, 3)
    assert not (tmp_path / "out.pt").exists()
    assert [warmstart.run(job).reused for _ in range(2)] == [False, True]


def test_the_example_of_the_docs(tmp_path):
    run_example("stored-vocabularies.md", tmp_path)


def test_a_torch_file_is_a_vocabulary_file_too(tmp_path):
    saved = {"table": table(4), "keys": torch.tensor(OLD_IDS), "data": {"stoi": rows(OLD)}}
    torch.save(saved | {"encoder": LabelEncoder().fit(OLD)}, tmp_path / "v.ckpt")
    for column, tokens in (("keys", OLD_IDS), ("data.stoi", OLD), ("encoder", OLD)):
        found = warmstart.align({"path": tmp_path / "v.ckpt", "column": column}, tokens[::-1])
        assert found.old_ids.tolist() == [3, 2, 1, 0]
    for value in (OLD_IDS, torch.tensor(OLD_IDS)):
        torch.save(value, tmp_path / "v.pt")
        assert warmstart.align(tmp_path / "v.pt", OLD_IDS[::-1]).old_ids.tolist() == [3, 2, 1, 0]
