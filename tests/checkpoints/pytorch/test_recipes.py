import numpy as np
import pytest
import torch

from tests.checkpoints.pytorch.jobs import read_all
from tests.support.recipes import run_example, run_recipe

pytestmark = pytest.mark.heavy


def test_the_opening_example(tmp_path):
    run_example("pytorch.md", tmp_path)
    assert torch.load(tmp_path / "new.pt")["epoch"] == 7


def test_trimmed_fairseq_dictionary(tmp_path):
    recipe = run_recipe("recipes/fairseq-dictionary.md", tmp_path)
    new = torch.load(tmp_path / "checkpoint_en.pt", weights_only=False)
    assert new["args"] == recipe["checkpoint"]["args"]
    assert len({table.data_ptr() for table in new["model"].values()}) == 1
    for name in recipe["names"]:
        assert torch.equal(new["model"][f"{name}.weight"], recipe["table"][[0, 1, 2, 3, 4, 7]])


def test_sharded_table(tmp_path):
    run_recipe("recipes/sharded-table.md", tmp_path)
    assert len(list((tmp_path / "day42").glob("*.distcp"))) == 3
    old, new = read_all(tmp_path / "day41"), read_all(tmp_path / "day42")
    # Kettle and lamp were never trained on, and mug once on each day.
    np.testing.assert_array_equal(new["model.weight"][[2, 4]], old["model.weight"][[0, 1]])
    assert new["optimizer.state.weight.step"] == 2
    moment = "optimizer.state.weight.exp_avg"
    expected = 0.9 * old[moment][2] + 0.1 * 2 * old["model.weight"][2]
    np.testing.assert_allclose(new[moment][0], expected, rtol=1e-5)
