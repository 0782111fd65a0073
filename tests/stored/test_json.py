"""`stored_in` and `size_in` in safetensors metadata and zarr attributes."""

import json

import numpy as np
import pytest
import zarr
from safetensors import safe_open
from safetensors.numpy import save_file

import warmstart
from tests.stored.jobs import FRESH, NEW, NEW_IDS, OLD, OLD_IDS, inspect, job_on, rows, verify
from tests.support.advice import offered

TABLE = np.arange(4, dtype=np.float32)[:, None].repeat(2, 1)
MOVED = [3, FRESH, 0, FRESH, 2]
TOKENS = pytest.mark.parametrize(("old", "new"), [(OLD, NEW), (OLD_IDS, NEW_IDS)])


def values(tokens):
    maps = {"stoi": rows(tokens), "id2label": dict(enumerate(tokens)), "itos": tokens}
    return json.loads(json.dumps(maps | {"n_items": len(tokens), "epoch": 4}))


def follow_the_refusal(source, output, old, new):
    with pytest.raises(warmstart.StaleEntryError) as refusal:
        warmstart.run(job_on(source, output, old=old, new=new))
    keys = offered(refusal.value, "stored_in") | offered(refusal.value, "size_in")
    warmstart.run(job_on(source, output, new=new, **keys))
    verify(output)
    (drafted,) = inspect(source, "--json")["job"]["vocabularies"].values()
    assert {key: sorted(drafted[key]) for key in keys} == {k: sorted(v) for k, v in keys.items()}


@TOKENS
def test_safetensors_metadata_stays_text(tmp_path, old, new):
    source, output = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"table": TABLE}, source, {k: json.dumps(v) for k, v in values(old).items()})
    follow_the_refusal(source, output, old, new)
    with safe_open(output, "np") as saved:
        assert {key: json.loads(text) for key, text in saved.metadata().items()} == values(new)
        assert saved.get_tensor("table")[:, 0].tolist() == MOVED


@TOKENS
def test_zarr_attributes(tmp_path, old, new):
    group = zarr.open_group(tmp_path / "in.zarr", mode="w", attributes=values(old))
    group.create_array("table", data=TABLE)
    follow_the_refusal(tmp_path / "in.zarr", tmp_path / "out.zarr", old, new)
    saved = zarr.open_group(tmp_path / "out.zarr")
    assert {key: saved.attrs[key] for key in values(new)} == values(new)
    assert saved["table"][:, 0].tolist() == MOVED


def test_a_size_inside_a_config_is_doubted_and_rewritten(tmp_path):
    source, output = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    config = {"model": {"vocab_size": 4, "num_layers": 4}}
    save_file({"table": TABLE}, source, {"config": json.dumps(config), "itos": json.dumps(OLD)})
    follow_the_refusal(source, output, OLD, NEW)
    with safe_open(output, "np") as saved:
        assert json.loads(saved.metadata()["config"]) == {
            "model": {"vocab_size": 5, "num_layers": 4}
        }
