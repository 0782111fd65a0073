"""The nightly recipe: Lightning loads and resumes the output as it is."""

import pytest
import torch
import yaml

from tests.stored.jobs import inspect, rows, verify
from tests.support.recipes import run_recipe

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

KEPT = ["kettle", "lamp", "mug", "vase"]


def test_predictions_stay_and_training_goes_on_as_it_would_have(tmp_path, monkeypatch):
    recipe = run_recipe("recipes/pytorch-nightly.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    verify(tmp_path / "day2-start.ckpt")
    load = recipe["Recommender"].load_from_checkpoint
    old, new = load("day1.ckpt"), load("day2-start.ckpt")
    catalogue = ["mug", "teapot", "kettle", "vase", "lamp", "clock"]
    assert dict(new.hparams) == {"item2idx": rows(catalogue, 1), "n_items": 6}
    assert torch.equal(new(KEPT), old(KEPT))
    assert not torch.equal(load("day2.ckpt")(["teapot"]), new(["teapot"]))

    for model, start in ((old, "day1.ckpt"), (new, "day2-start.ckpt")):
        recipe["train"](model, ["vase", "mug"], day=3, start=start)
    assert torch.equal(new(KEPT), old(KEPT))
    assert not torch.equal(new(KEPT), load("day1.ckpt")(KEPT))

    facts, job = (
        inspect("day1.ckpt", "--json"),
        yaml.safe_load((tmp_path / "nightly.yaml").read_text()),
    )
    job["vocabularies"]["item"]["new"] = "new-item.txt"
    assert not facts["decide"]
    assert facts["job"] | {"source": "day1.ckpt", "output": job["output"]} == job
