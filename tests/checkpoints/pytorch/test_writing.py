import argparse
import collections
import zipfile
import zlib

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import warmstart
from tests.checkpoints.pytorch.jobs import DTYPES, NEW, OLD, assert_rows_moved, bits, remap
from tests.support.advice import offered
from tests.support.jobs import verify
from warmstart._checkpoints.pickles.nodes import mapping
from warmstart._checkpoints.pickles.writer import write_pickle
from warmstart._checkpoints.torch.archive import archive_segments
from warmstart._checkpoints.torch.views import encode
from warmstart._core.layout import Computed, TensorBytes

pytestmark = pytest.mark.heavy


@pytest.fixture
def through(tmp_path):
    """Save a value, run a job on it, and load the output with real PyTorch."""

    def through(value, *names, weights_only=True, **keys):
        torch.save(value, tmp_path / "old.pt")
        through.report = remap(tmp_path / "old.pt", tmp_path / "new.pt", *names, **keys)
        with zipfile.ZipFile(tmp_path / "new.pt") as archive:
            assert archive.testzip() is None
        return torch.load(tmp_path / "new.pt", weights_only=weights_only)

    return through


def table(width=4):
    return torch.rand(len(OLD), width)


def test_every_dtype_keeps_its_bits(through):
    old = {name: (table() * 9).to(getattr(torch, name)) for name in DTYPES}
    new = through(
        old, tensors=[{"name": "*", "rows": "items", "init": {"kind": "constant", "value": 1}}]
    )
    for name in DTYPES:
        assert_rows_moved(old[name], new[name])


def test_the_output_can_be_memory_mapped(through, tmp_path):
    old = {"odd": torch.ones(3, dtype=torch.uint8), "none": torch.ones(0, 2), "emb": table()}
    through(old, "emb")
    new = torch.load(tmp_path / "new.pt", mmap=True, weights_only=True)
    assert_rows_moved(old["emb"], new["emb"])
    assert new["emb"].data_ptr() % 64 == 0
    assert new["none"].shape == (0, 2)


def test_training_state_keeps_all_that_is_not_a_tensor(through):
    model = torch.nn.Sequential(torch.nn.Embedding(len(OLD), 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rest = {
        "epoch": 3,
        "scheduler": torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 5]).state_dict(),
        "optimizer": optimizer.state_dict(),
        "other": [None, True, -1 << 70, 0.1, "naïve", b"\xff", (1, "a"), {1: {2}}, {}, torch.int8],
    }
    new = through({"model": model.state_dict(), "rng": torch.get_rng_state(), **rest}, "*.0.weight")
    assert {key: new[key] for key in rest} == rest
    assert torch.equal(new["rng"], torch.get_rng_state())
    assert type(new["model"]) is collections.OrderedDict
    assert new["model"]._metadata == model.state_dict()._metadata
    assert list(new["model"]) == list(model.state_dict())


def test_a_lightning_checkpoint_keeps_its_objects(tmp_path):
    rest = {
        "pytorch-lightning_version": "2.5.0",
        "hyper_parameters": argparse.Namespace(lr=np.float32(0.5), sizes=range(3)),
    }
    score = {"ModelCheckpoint{'monitor': 'loss'}": {"best_model_score": torch.tensor(0.25)}}
    old = {"state_dict": {"emb.weight": table()}, "callbacks": score, **rest}
    torch.save(old, tmp_path / "last.ckpt", pickle_protocol=4)
    remap(tmp_path / "last.ckpt", tmp_path / "next.ckpt", "state_dict.emb.weight")
    new = torch.load(tmp_path / "next.ckpt", weights_only=False)
    assert_rows_moved(old["state_dict"]["emb.weight"], new["state_dict"]["emb.weight"])
    assert {key: new[key] for key in rest} == rest
    assert new["callbacks"] == score


def test_two_tied_names_get_the_same_random_row_and_stay_one_storage(through):
    emb = table()
    rule = {"name": "emb", "rows": "items", "init": "normal"}
    new = through({"emb": emb, "head": {"weight": emb.detach()}}, tensors=[rule])
    assert_rows_moved(emb, new["emb"])
    assert new["emb"].data_ptr() == new["head"]["weight"].data_ptr()
    assert new["emb"][NEW.index("x")].any()


def test_parameters_stay_parameters(through):
    emb, frozen = torch.nn.Parameter(table()), torch.nn.Parameter(torch.ones(2), False)
    noted = torch.ones(2)
    noted.note = "kept"
    new = through({"emb": emb, "head": emb, "frozen": frozen, "noted": noted}, "emb")
    assert type(new["emb"]) is type(new["frozen"]) is torch.nn.Parameter
    assert new["emb"] is new["head"]
    assert (new["emb"].requires_grad, new["frozen"].requires_grad) == (True, False)
    assert new["noted"].note == "kept"


def test_views_of_one_buffer_come_out_right(through):
    flat = torch.rand(100)
    old = {
        "emb": flat[10:38].view(4, len(OLD)).T,
        "bias": flat[40:43],
        "kernel": flat[50:80].view(5, 6)[:, ::2],
    }
    new = through(old, "emb")
    assert_rows_moved(old["emb"], new["emb"])
    assert torch.equal(new["bias"], old["bias"])
    assert torch.equal(new["kernel"], old["kernel"])


def test_untouched_views_still_share_their_storage(through, tmp_path):
    base = torch.rand(3, 5)
    old = {"base": base, "turned": base.T, "part": base[1:, 2], "emb": table()}
    new = through(old, "emb", rename=[{"pattern": "part", "to": "piece"}])
    assert verify(tmp_path / "new.pt").compared_with_source
    assert_rows_moved(old["emb"], new["emb"])
    assert torch.equal(new["turned"], base.T)
    new["base"][2, 2] = 9
    assert new["turned"][2, 2] == new["piece"][1] == 9


@pytest.mark.parametrize("view", [lambda flat: flat[4:12], lambda flat: flat])
def test_a_view_of_a_remapped_table_is_refused_until_the_job_speaks_of_it(through, view):
    flat = torch.rand(40)
    old = {"emb": flat[4:32].view(len(OLD), 4), "part": view(flat), "apart": flat[32:]}
    with pytest.raises(warmstart.WarmstartError, match="'part' and the remapped 'emb'") as refusal:
        through(old, "emb")
    assert list(through(old, "emb", **offered(refusal.value, "exclude"))) == ["emb", "apart"]
    new = through(old, "emb", overwrite=True, **offered(refusal.value, "unchanged"))
    assert torch.equal(new["part"], old["part"])
    assert_rows_moved(old["emb"], new["emb"])


def test_a_pickled_module_gets_its_new_sizes_and_padding_row(through):
    model = torch.nn.Sequential(
        torch.nn.Embedding(len(OLD), 4, padding_idx=OLD.index("a")),
        torch.nn.Linear(4, len(OLD)),
        torch.nn.Linear(len(OLD), 2),
    )
    model[0].__dict__["owner"] = model
    rules = [{"name": "[01].*", "rows": "items"}, {"name": "2.weight", "cols": "items"}]
    new = through(model, tensors=rules, weights_only=False)
    assert_rows_moved(model[0].weight, new[0].weight)
    assert new[0].owner is new
    assert [layer.extra_repr() for layer in new] == [
        f"{len(NEW)}, 4, padding_idx={NEW.index('a')}",
        f"in_features=4, out_features={len(NEW)}, bias=True",
        f"in_features={len(NEW)}, out_features=2, bias=True",
    ]
    assert not through.report.warnings


def test_a_pickled_module_that_loses_its_padding_token_is_refused(through):
    model = torch.nn.Sequential(torch.nn.Embedding(len(OLD), 4, padding_idx=OLD.index("d")))
    with pytest.raises(warmstart.WarmstartError, match="Row 3 of '0.weight'") as refusal:
        through(model, "0.weight")
    keys = offered(refusal.value, "unchanged")
    assert through(model, "0.weight", weights_only=False, **keys)[0].padding_idx == 3


def test_a_bare_tensor_stays_bare(through):
    old = table()
    assert_rows_moved(old, through(old, "array"))


def test_excluded_tensors_leave_no_keys_behind(through):
    one = torch.ones(1)
    optimizer = {"state": {0: {"sum": one}}, "param_groups": []}
    old = {"keep": one, "ema": {"a": one}, "list": [one, 2], "optimizer": optimizer}
    new = through(old, include=["keep"])
    assert new == {"keep": one, "list": [None, 2], "optimizer": {"state": {}, "param_groups": []}}


@pytest.mark.parametrize(
    ("pattern", "to", "expected"),
    [
        (r"model\.module\.(.*)", r"model.\1", {"model": {"emb.weight": 1}}),
        (r"model\.(.*)", r"\1", {"module.emb.weight": 1}),
        (r"model\.(.*)", r"net.\1", {"net": {"module.emb.weight": 1}}),
        (r".*", "table", {"table": 1}),
    ],
)
def test_a_renamed_tensor_lands_where_its_name_says(through, pattern, to, expected):
    old = {"model": {"module.emb.weight": torch.ones(1)}, "epoch": 2}
    assert through(old, rename=[{"pattern": pattern, "to": to}]) == {**expected, "epoch": 2}


def test_a_renamed_tensor_keeps_its_turn(through):
    old = {"model": {key: torch.ones(1) for key in ("emb", "hidden", "head")}}
    new = through(old, rename=[{"pattern": "model.emb", "to": "model.items"}])
    assert list(new["model"]) == ["items", "hidden", "head"]


def test_a_rename_cannot_replace_another_value(through):
    with pytest.raises(warmstart.WarmstartError, match="key 'epoch'"):
        through({"a": torch.ones(1), "epoch": 2}, rename=[{"pattern": "a", "to": "epoch"}])


def test_converted_recurrent_weights_land_beside_their_source(through):
    lstm = torch.nn.LSTM(3, 2)
    old = {"model": {f"rnn.{key}": value for key, value in lstm.state_dict().items()}, "epoch": 1}
    shape = {"rnn_mode": "lstm", "num_layers": 1, "num_units": 2, "input_size": 3}
    rule = {"name": "model.rnn.", "from": "torch", "to": "cudnn", "prefix": "model.flat", **shape}
    new = through(old, rnn=[rule])
    assert list(new["model"]) == ["flat"]
    assert new["model"]["flat"].numel() == sum(p.numel() for p in lstm.parameters())


def test_another_format_becomes_a_flat_state_dict(tmp_path):
    old = {"emb.weight": table().bfloat16(), "step": torch.tensor(3)}
    save_file(old, tmp_path / "old.safetensors")
    remap(tmp_path / "old.safetensors", tmp_path / "new.pt", "emb.weight")
    new = torch.load(tmp_path / "new.pt", weights_only=True)
    assert_rows_moved(old["emb.weight"], new["emb.weight"])
    assert bits(new["step"]) == bits(old["step"])


def test_a_change_of_format_reports_the_values_that_it_loses(tmp_path):
    torch.save({"emb": table(), "epoch": 1}, tmp_path / "old.pt")
    report = remap(tmp_path / "old.pt", tmp_path / "new.safetensors", "emb")
    assert any("not tensors" in warning for warning in report.warnings)


def test_an_archive_over_4_gib_loads_in_pytorch_and_here(tmp_path):
    """The large tensor is a hole in a sparse file, and is never read whole."""
    rows, tail = (1 << 20) + 1, np.arange(4, dtype=np.float32)
    nodes = [encode("0", (rows, 1024), tail.dtype), encode("1", (4,), tail.dtype)]
    pickled = write_pickle(mapping(zip(["large", "tail"], nodes, strict=True)))
    storages = {"0": TensorBytes("large", rows * 4096), "1": TensorBytes("tail", 16)}
    with open(tmp_path / "large.pt", "wb") as file:
        for segment in archive_segments(pickled, storages):
            if isinstance(segment, TensorBytes):
                file.seek(segment.size - 16, 1)
                file.write(tail.tobytes())
            elif isinstance(segment, Computed):
                file.write(segment.make({"large": 0, "tail": zlib.crc32(tail)}))
            else:
                file.write(segment)

    loaded = torch.load(tmp_path / "large.pt", mmap=True, weights_only=True)
    ours = warmstart.open_checkpoint(tmp_path / "large.pt")
    assert loaded["large"][-1, -4:].tolist() == loaded["tail"].tolist() == tail.tolist()
    assert ours["large"].read(slice(rows - 1, rows))[0, -4:].tolist() == tail.tolist()
    assert ours["tail"].read().tolist() == tail.tolist()


def test_renaming_state_out_of_its_optimizer_is_refused_unless_it_is_meant(through):
    optimizer = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"params": [0]}]}
    old = {"w": torch.ones(2), "a_state": {"opt": optimizer}}
    rename = [{"pattern": r"(.*)opt(.*)", "to": r"\1o\2"}]
    with pytest.raises(warmstart.WarmstartError, match="out of their optimizer") as refusal:
        through(old, rename=rename)
    new = through(old, rename=rename, **offered(refusal.value, "unchanged"))
    assert list(new["a_state"]) == ["opt", "o.state.0"]
    new = through(old, overwrite=True, rename=[{"pattern": "w", "to": "v"}])
    assert new["a_state"]["opt"]["state"][0]["exp_avg"].tolist() == [1, 1]
