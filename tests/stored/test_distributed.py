"""`stored_in` and `size_in` in distributed checkpoints, which store each value apart."""

import argparse

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from sklearn.preprocessing import LabelEncoder
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import warmstart
from tests.stored.jobs import FRESH, NEW, NEW_IDS, OLD, OLD_IDS, job_on, rows, table, verify
from tests.support.advice import offered

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]


def converted(folder):
    dcp_to_torch_save(folder, folder.with_suffix(".pt"))
    return torch.load(folder.with_suffix(".pt"), weights_only=False)


def state(tokens):
    arguments = argparse.Namespace(itos=np.array(tokens), n=len(tokens), scale=torch.ones(2))
    maps = {"stoi": rows(tokens), "itos": dict(enumerate(tokens)), "list": tokens}
    maps["numpy"] = dict(zip(tokens, np.arange(9, dtype=np.int16), strict=False))
    return {"maps": maps, "hyper": {"n_items": len(tokens), "lr": 0.1}, "args": arguments}


@pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (OLD_IDS, NEW_IDS), (OLD, ["oak", "a.b.c"])])
def test_the_output_is_what_torch_would_save(tmp_path, old, new):
    dcp.save({"table": table(4), **state(old)}, checkpoint_id=tmp_path / "in")
    names = ["maps.stoi", "maps.itos", "maps.list", "maps.numpy", "args.itos"]
    keys = {"stored_in": names, "size_in": ["hyper.n_items", "args.n"], "new": new}
    job = job_on(tmp_path / "in", tmp_path / "out", **keys) | {"overwrite": False}
    assert [warmstart.run(job).reused for _ in range(2)] == [False, True]
    verify(tmp_path / "out")
    moved = torch.tensor([[old.index(token) if token in old else FRESH] * 2 for token in new])
    dcp.save({"table": moved, **state(new)}, checkpoint_id=tmp_path / "expected")
    found, expected = converted(tmp_path / "out"), converted(tmp_path / "expected")
    assert found.keys() == expected.keys()
    for key in ("table", "args"):
        assert repr(found[key]) == repr(expected[key])
    for key in ("hyper", "maps"):
        assert repr(sorted(found[key].items())) == repr(sorted(expected[key].items()))


def test_a_list_and_a_size_load_without_knowing_the_tokens(tmp_path):
    saved = {"table": table(4), "encoder": LabelEncoder().fit(OLD), "itos": OLD, "n_items": 4}
    dcp.save(saved, checkpoint_id=tmp_path / "in")
    torch.save({"hyper_parameters": {"n_items": 4}, "itos": OLD}, tmp_path / "in" / "meta.pt")
    paths = tmp_path / "in", tmp_path / "out"
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        warmstart.run(job_on(*paths, old=OLD))
    keys = offered(refusal.value, "stored_in") | offered(refusal.value, "size_in")
    warmstart.run(job_on(*paths, **keys))
    loaded = {"table": table(5), "encoder": None, "itos": [], "n_items": 0}
    dcp.load(loaded, checkpoint_id=tmp_path / "out")
    assert loaded["itos"] == loaded["encoder"].classes_.tolist() == sorted(NEW)
    assert (loaded["table"][:, 0].tolist(), loaded["n_items"]) == ([0, 2, FRESH, 3, FRESH], 5)
    meta = {"hyper_parameters": {"n_items": 5}, "itos": sorted(NEW)}
    assert torch.load(tmp_path / "out" / "meta.pt") == meta


def test_a_map_is_found_among_many_other_items(tmp_path):
    log = {f"loss {step}": 0.5 for step in range(1100)} | {"itos": OLD, "stoi": rows(OLD)}
    dcp.save({"table": table(4), "log": log}, checkpoint_id=tmp_path / "in")
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        warmstart.run(job_on(tmp_path / "in", tmp_path / "out", old=OLD))
    assert offered(refusal.value, "stored_in") == {"stored_in": ["log.itos", "log.stoi"]}
