"""Token maps and arrays beside the tensors: never stale in an output, and no false alarms."""

import argparse
import collections
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import save_file
from sklearn.preprocessing import LabelEncoder, OneHotEncoder
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import warmstart
from tests.checkpoints.pytorch.jobs import NEW, OLD, assert_rows_moved, remap
from tests.support.advice import offered

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]

IDS = [11, 5, 8, 300, 21, 70_000, 9]
TABLE = torch.rand(len(OLD), 4)


def rows(keys, start=0):
    return {key: row for row, key in enumerate(keys, start)}


STALE = {
    "dict": rows(OLD),
    "reversed dict": dict(enumerate(OLD)),
    "dict without the first token": rows(OLD[1:], 1),
    "dict of other spellings": rows(token.upper() for token in OLD),
    "dict of rows to other spellings": dict(enumerate(token.upper() for token in OLD)),
    "bytes keys": rows(token.encode() for token in OLD),
    "tuple keys": rows((token, 1) for token in OLD),
    "numpy text keys": rows(np.array(OLD)),
    "counter": collections.Counter(OLD),
    "default dict": collections.defaultdict(int, rows(OLD)),
    "list": OLD,
    "list with specials": ["<pad>", "<unk>", *OLD],
    "list of pairs": [*rows(OLD).items()],
    "tuple": tuple(OLD),
    "set": set(OLD),
    "frozen set": frozenset(OLD),
    "longer text array": np.array(["<pad>", *OLD]),
    "longer object array": np.array(["<pad>", *OLD], object),
    "counts": np.ones(len(OLD)),
    "matrix": np.ones((2, len(OLD))).T.T,
    "sparse matrix": scipy.sparse.csr_matrix(np.ones((2, len(OLD)))),
    "longer index": pd.Index(["<pad>", *OLD]),
    "series": pd.Series(range(len(OLD)), OLD),
    "frame": pd.DataFrame({"token": OLD}),
    "categories": pd.Categorical(OLD[1:] * 5),
    "label encoder": LabelEncoder().fit(OLD[1:]),
    "one-hot encoder": OneHotEncoder().fit([[token] for token in OLD]),
    "records": [{"id": row, "name": token} for row, token in enumerate(OLD)],
    "records by id": {row + 100: {"name": token} for row, token in enumerate(OLD)},
    "triples": [(row, token, 0.5) for row, token in enumerate(OLD)],
    "objects": [argparse.Namespace(token=token, count=2) for token in OLD],
    "JSON text": json.dumps(rows(OLD)),
    "long JSON text": json.dumps({"notes": "x" * 20_000, "stoi": rows(OLD)}),
    "alphabet": "".join(OLD),
    "namespace": argparse.Namespace(lr=0.1, vocab={"stoi": rows(OLD)}),
}
STALE_IDS = {
    "dict": rows(IDS),
    "numpy keys": rows(np.array(IDS[1:])),
    "float keys": dict.fromkeys(np.array(IDS, float), "sold"),
    "list": IDS,
    "longer array": np.array([0, *IDS], ">i4"),
    "longer index": pd.Index([0, *IDS]),
    "records": [{"row": row, "id": np.int64(id)} for row, id in enumerate(IDS)],
    "longer tensor": torch.tensor([0, *IDS]),
}
ORDINARY = {
    "losses": [0.5 / epoch for epoch in range(1, 8)],
    "layers": [f"layer{i}" for i in range(7)],
    "widths": [8] * 7,
    "steps": list(range(100, 107)),
    "history": dict.fromkeys(range(7), 0.5),
    "sizes": {f"layer{i}": 64 for i in range(7)},
    "a few tokens": OLD[:3],
    "another vocabulary": rows(f"user{i}" for i in range(9)),
    "random state": np.random.RandomState(0).get_state(),
    "log": [{"epoch": epoch, "loss": 0.5} for epoch in range(7)],
    "activation": "face",
    "note": "[draft]",
    "counters": {"step": torch.tensor(70), "epoch": torch.tensor(7)},
    "best": np.float32(7),
}


def refusal_of(*arguments, **keys):
    with pytest.raises(warmstart.WarmstartError) as refusal:
        remap(*arguments, **keys)
    assert {problem["code"] for problem in refusal.value.problems} == {"stale_entry"}
    return refusal.value


def load(path):
    if path.is_dir():
        dcp_to_torch_save(path, path := path.with_suffix(".converted"))
    return torch.load(path, weights_only=False)


def check_both_answers(source, **keys):
    """Refused; then carried over or gone, as the user answers. Gives both outputs."""
    kept, dropped = source.with_stem("kept"), source.with_stem("dropped")
    error = refusal_of(source, kept, "emb", **keys)
    assert not kept.exists()
    remap(source, kept, "emb", **keys, **offered(error, "unchanged"))
    sizes = offered(error, "size_in")["size_in"] if "size_in" in str(error) else []
    remap(source, dropped, "emb", **keys, **offered(error, "exclude"), unchanged=sizes)
    remap(dropped, source.with_stem("unused"), dry_run=True)
    outputs = load(kept), load(dropped)
    for output in outputs:
        assert_rows_moved(TABLE, output["emb"])
        assert output["epoch"] == 3
    return outputs


def same(first, second):
    if isinstance(first, np.ndarray):
        return np.array_equal(first, second)
    return repr(first) == repr(second) or first == second


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("kind", STALE)
def test_a_stored_vocabulary_is_refused_then_kept_or_dropped(tmp_path, kind, protocol):
    saved = {"emb": TABLE, "epoch": 3, "value": STALE[kind]}
    torch.save(saved, tmp_path / "old.pt", pickle_protocol=protocol)
    kept, dropped = check_both_answers(tmp_path / "old.pt")
    assert same(kept["value"], STALE[kind])
    left = dropped.get("value")
    assert left is None or len(pickle.dumps(left)) < len(pickle.dumps(STALE[kind]))
    assert not getattr(left, "vocab", None) and not hasattr(left, "classes_")


@pytest.mark.parametrize("kind", STALE_IDS)
def test_integer_ids_are_found_in_any_type(tmp_path, kind):
    torch.save({"emb": TABLE, "epoch": 3, "value": STALE_IDS[kind]}, tmp_path / "old.pt")
    spelt = dict(zip(OLD, IDS, strict=True))
    new = [spelt.get(token, 1000 + row) for row, token in enumerate(NEW)]
    vocabularies = {"items": {"old": IDS, "new": new}}
    kept, dropped = check_both_answers(tmp_path / "old.pt", vocabularies=vocabularies)
    assert same(kept["value"], STALE_IDS[kind])
    assert "value" not in dropped


@pytest.mark.parametrize("suffix", [".pt", ""])
@pytest.mark.parametrize("tokens", [OLD, [f"{token}@shop.com" for token in OLD]])
def test_a_map_whose_ids_are_tensors_is_refused(tmp_path, suffix, tokens):
    ids = {token: torch.tensor(row) for row, token in enumerate(tokens)}
    saved, source = (
        {"emb": TABLE, "more": {"map": ids, "w": torch.ones(2)}},
        tmp_path / f"old{suffix}",
    )
    torch.save(saved, source) if suffix else dcp.save(saved, checkpoint_id=source)
    arguments = source, tmp_path / f"new{suffix}", "emb"
    vocabularies = {"items": {"old": tokens, "new": tokens[::-1]}}
    keys = offered(refusal_of(*arguments, vocabularies=vocabularies), "exclude")
    remap(*arguments, vocabularies=vocabularies, **keys)
    more = load(arguments[1])["more"]
    assert "w" in more and not more.get("map")


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_range_of_the_old_ids_is_refused(tmp_path, protocol):
    torch.save({"emb": TABLE, "ids": range(10, 17)}, tmp_path / "old.pt", pickle_protocol=protocol)
    vocabularies = {"items": {"old": [*range(10, 17)], "new": [16, 10]}}
    error = refusal_of(tmp_path / "old.pt", tmp_path / "new.pt", "emb", vocabularies=vocabularies)
    assert offered(error, "exclude") == {"exclude": ["ids"]}


def test_a_map_of_integers_belongs_to_the_table_that_has_its_size(tmp_path):
    items, paths = [*range(1, 1001)], (tmp_path / "old.pt", tmp_path / "new.pt")
    saved = {"emb": torch.ones(1000, 4), "user2idx": rows(range(1, 944))}
    vocabularies = {"items": {"old": items, "new": items[::-1]}}
    torch.save(saved, paths[0])
    refusal_of(*paths, "emb", vocabularies=vocabularies)
    torch.save(saved | {"users": torch.ones(943, 4), "item2idx": rows(items)}, paths[0])
    error = refusal_of(*paths, "emb", vocabularies=vocabularies)
    assert offered(error, "exclude") == {"exclude": ["item2idx"]}


@pytest.mark.parametrize("suffix", [".pt", ""])
@pytest.mark.parametrize("size", [4, 624])
def test_the_state_of_numpys_generators_is_no_doubt(tmp_path, suffix, size):
    legacy, generator = np.random.RandomState(0), np.random.Generator(np.random.Philox(0))
    states = [legacy.get_state(), legacy.get_state(legacy=False), legacy, generator]
    states.append(generator.bit_generator.state)
    saved = {"emb": torch.ones(size, 3), "rng": {f"s{i}": state for i, state in enumerate(states)}}
    source, tokens = tmp_path / f"old{suffix}", [f"t{row}" for row in range(size)]
    torch.save(saved, source) if suffix else dcp.save(saved, checkpoint_id=source)
    vocabularies = {"items": {"old": tokens, "new": tokens[::-1]}}
    assert not remap(source, tmp_path / f"new{suffix}", "emb", vocabularies=vocabularies).warnings


def test_a_stale_map_is_listed_beside_a_vocabulary_of_the_wrong_size(tmp_path):
    torch.save({"emb": TABLE, "stoi": rows(OLD)}, tmp_path / "old.pt")
    vocabularies = {"items": {"old": [*OLD, "z"], "new": NEW}}
    with pytest.raises(warmstart.WarmstartError) as refusal:
        remap(tmp_path / "old.pt", tmp_path / "new.pt", "emb", vocabularies=vocabularies)
    codes = [problem["code"] for problem in refusal.value.problems]
    assert codes == ["vocab_size_mismatch", "stale_entry"]


def test_tensors_as_keys_are_a_map_too(tmp_path):
    torch.save({"emb": TABLE, "map": rows(torch.tensor(IDS))}, tmp_path / "old.pt")
    error = refusal_of(tmp_path / "old.pt", tmp_path / "new.pt", "emb")
    remap(tmp_path / "old.pt", tmp_path / "new.pt", "emb", **offered(error, "exclude"))
    assert list(load(tmp_path / "new.pt")) == ["emb"]


@pytest.mark.parametrize("tokens", [OLD, list(range(7))])
@pytest.mark.parametrize("suffix", [".pt", ""])
def test_ordinary_training_state_is_no_doubt(tmp_path, tokens, suffix):
    model = torch.nn.ParameterList(torch.ones(2) for _ in range(7))
    optimizer = torch.optim.SGD(model.named_parameters(), lr=0.1, momentum=0.9)
    sum(model).sum().backward()
    optimizer.step()
    saved = {"emb": TABLE, "optimizer": optimizer.state_dict(), **ORDINARY}
    if tokens != OLD:
        del saved["history"]  # Its keys are this vocabulary.
    source = tmp_path / f"old{suffix}"
    torch.save(saved, source) if suffix else dcp.save(saved, checkpoint_id=source)
    vocabularies = {"items": {"old": tokens, "new": tokens[::-1]}}
    assert not remap(source, tmp_path / f"new{suffix}", "emb", vocabularies=vocabularies).warnings


def test_there_is_no_doubt_where_nothing_moves_or_the_map_is_not_written(tmp_path):
    source = tmp_path / "old.pt"
    torch.save({"emb": TABLE, "stoi": rows(OLD)}, source)
    remap(source, tmp_path / "same.pt", "emb", vocabularies={"items": {"old": OLD, "new": OLD}})
    assert load(tmp_path / "same.pt")["stoi"] == rows(OLD)
    (warning,) = remap(source, tmp_path / "new.safetensors", "emb").warnings
    assert "leaves out the values that are not tensors" in warning
    job = {
        "source": source,
        "output": tmp_path / "new.pt",
        "tensors": [{"name": "emb", "rows": "v"}],
    }
    arrays = warmstart.load(job | {"vocabularies": {"v": {"old": OLD, "new": NEW}}})
    assert_rows_moved(TABLE, torch.from_numpy(arrays["emb"]))


def test_appended_tokens_make_a_map_stale_too(tmp_path):
    torch.save({"emb": TABLE, "stoi": rows(OLD)}, tmp_path / "old.pt")
    vocabularies = {"items": {"old": OLD, "new": [*OLD, "h"]}}
    refusal_of(tmp_path / "old.pt", tmp_path / "new.pt", "emb", vocabularies=vocabularies)


def test_a_key_settles_only_the_entry_that_it_names_or_holds(tmp_path):
    paths = tmp_path / "old.pt", tmp_path / "new.pt"
    torch.save(({"emb": TABLE}, {"stoi": rows(OLD), "itos": list(OLD)}, [*OLD]), paths[0])
    error = refusal_of(*paths, "0.emb", unchanged=["1.stoi"])
    assert offered(error, "exclude") == {"exclude": ["2", "1.itos"]}
    refusal_of(*paths, "0.emb", exclude=["1.*", "2"])
    remap(*paths, "0.emb", unchanged=["1"], exclude=["2"])
    assert torch.load(paths[1], weights_only=True)[1:] == ({"stoi": rows(OLD), "itos": OLD}, None)


def test_a_companion_and_a_pickled_module_are_looked_into(tmp_path):
    model = torch.nn.Sequential(torch.nn.Embedding(len(OLD), 4))
    model[0].stoi = rows(OLD)
    torch.save(model, tmp_path / "old.pt")
    torch.save(rows(OLD), tmp_path / "ids.pt")
    companions = [{"source": tmp_path / "ids.pt", "output": tmp_path / "new-ids.pt"}]
    arguments = tmp_path / "old.pt", tmp_path / "new.pt", "0.weight"
    keys = offered(refusal_of(*arguments, companions=companions), "exclude")
    assert keys == {"exclude": ["0.stoi", "ids.pt"]}
    remap(*arguments, companions=companions, **keys)
    assert not hasattr(load(tmp_path / "new.pt")[0], "stoi")
    assert load(tmp_path / "new-ids.pt") is None


@pytest.mark.parametrize(
    "name", ["n_items", "num_skus", "vocab_size", "itemnum", "ntoken", "item_size", "numClasses"]
)
@pytest.mark.parametrize("make", [int, torch.tensor])
def test_a_stale_size_is_refused_then_changed_or_kept(tmp_path, name, make):
    settings = ["epoch", "num_layers", "batch_size", "item_dim", "embedding_size", "n_users"]
    hyper = dict(zip([*settings, name], map(make, [7] * 7), strict=True)) | {
        "lr": torch.tensor(0.5)
    }
    torch.save({"emb": TABLE, "user_table": TABLE.clone(), "hyper": hyper}, tmp_path / "old.pt")
    arguments, keys = (tmp_path / "old.pt", tmp_path / "new.pt", "emb"), {"overwrite": True}
    error = refusal_of(*arguments, unchanged=["user_table"])
    assert offered(error, "size_in") == {"size_in": [f"hyper.{name}"]} and "by +4" in str(error)
    remap(*arguments, **keys, unchanged=["user_table", *offered(error, "unchanged")["unchanged"]])
    assert load(arguments[1])["hyper"] == hyper
    vocabularies = {"items": {"old": OLD, "new": NEW, **offered(error, "size_in")}}
    remap(*arguments, **keys, unchanged=["user_table"], vocabularies=vocabularies)
    assert load(arguments[1])["hyper"] == hyper | {name: 11}


CROWDS = {
    "numbers": {f"loss {step}": 0.5 for step in range(1500)},
    "records": {f"step{step}": {"step": step} for step in range(1500)},
    "histories": {f"{user}x": [user, 1] for user in range(1500)},
    "many lists": {f"run{run}": {f"log{n}": [n] for n in range(30)} for run in range(400)},
}


@pytest.mark.parametrize("crowd", CROWDS)
def test_a_map_is_found_among_any_number_of_other_values(tmp_path, crowd):
    state = CROWDS[crowd] | {"data": {"vocab": {"stoi": rows(OLD), "n_items": 7}}}
    torch.save({"emb": TABLE, "state": state}, tmp_path / "old.pt")
    arguments = tmp_path / "old.pt", tmp_path / "new.pt", "emb"
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        remap(*arguments)
    keys = offered(refusal.value, "stored_in") | offered(refusal.value, "size_in")
    remap(*arguments, vocabularies={"items": {"new": NEW, **keys}})
    state["data"] = {"vocab": {"stoi": rows(NEW), "n_items": 11}}
    assert load(arguments[1])["state"] == state


REWRITTEN = ["dict", "reversed dict", "list", "tuple", "namespace", "numpy text keys"]


@pytest.mark.parametrize("kind", [*REWRITTEN, "counter", "set", "counts", "frame", "tuple keys"])
def test_stored_in_is_offered_for_what_it_can_rewrite(tmp_path, kind):
    torch.save({"emb": TABLE, "value": STALE[kind]}, tmp_path / "old.pt")
    arguments = tmp_path / "old.pt", tmp_path / "new.pt", "emb"
    error = refusal_of(*arguments)
    if kind in REWRITTEN:
        vocabularies = {"items": {"old": OLD, "new": NEW, **offered(error, "stored_in")}}
        remap(*arguments, vocabularies=vocabularies)
        assert_rows_moved(TABLE, load(arguments[1])["emb"])
    else:
        assert "stored_in" not in str(error)


@pytest.mark.parametrize(
    "value",
    [
        *(STALE[kind] for kind in ("dict", "dict of rows to other spellings", "list", "counts")),
        *(STALE[kind] for kind in ("records", "JSON text", "alphabet")),
        {"encoder": STALE["label encoder"]},
        (torch.ones(len(OLD), 2), 1),
    ],
)
def test_a_distributed_checkpoint_is_looked_into(tmp_path, value):
    dcp.save({"emb": TABLE, "epoch": 3, "value": value}, checkpoint_id=tmp_path / "old")
    kept, dropped = check_both_answers(tmp_path / "old")
    assert "value" in kept and ("value" not in dropped or not vars(dropped["value"]["encoder"]))


def test_large_values_and_the_trainers_own_file_in_a_distributed_checkpoint(tmp_path):
    old = [f"item {i}" for i in range(60_000)]
    saved = {"emb": torch.ones(len(old), 1), "few": rows(old[:1500]), "itos": old}
    dcp.save(saved, checkpoint_id=tmp_path / "old")
    torch.save({"hyper_parameters": {"stoi": rows(old)}}, tmp_path / "old" / "meta.pt")
    arguments = tmp_path / "old", tmp_path / "new", "emb"
    vocabularies = {"items": {"old": old, "new": old[::-1]}}
    keys = offered(refusal_of(*arguments, vocabularies=vocabularies), "exclude")
    assert keys == {"exclude": ["itos", "hyper_parameters.stoi"]}
    remap(*arguments, vocabularies=vocabularies, **keys)
    assert torch.load(tmp_path / "new" / "meta.pt") == {"hyper_parameters": {}}
    remap(*arguments, vocabularies=vocabularies, exclude=["itos", "meta.pt"], overwrite=True)
    assert not (tmp_path / "new" / "meta.pt").exists()

    dcp.save(saved | {"emb": torch.ones(1500, 1)}, checkpoint_id=tmp_path / "few")
    vocabularies = {"items": {"old": old[:1500], "new": old[1:1500]}}
    error = refusal_of(tmp_path / "few", tmp_path / "out", "emb", vocabularies=vocabularies)
    assert offered(error, "exclude") == {"exclude": ["few"]}


def test_a_vocabulary_in_safetensors_metadata(tmp_path):
    metadata = {"format": "pt", "note": "[draft]", "labels": json.dumps({"ids": rows(OLD)})}
    save_file({"emb": TABLE}, tmp_path / "old.safetensors", metadata)
    arguments = tmp_path / "old.safetensors", tmp_path / "new.safetensors", "emb"
    error = refusal_of(*arguments)
    for key, expected in (("unchanged", {*metadata}), ("exclude", {"format", "note"})):
        remap(*arguments, overwrite=True, **offered(error, key))
        with safe_open(arguments[1], "pt") as new:
            assert new.metadata() == {name: metadata[name] for name in expected}
