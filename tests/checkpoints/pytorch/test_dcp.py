import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

import warmstart
from tests import ROOT
from tests.checkpoints.pytorch.jobs import (
    DTYPES,
    KEPT,
    NEW,
    OLD,
    assert_rows_moved,
    bits,
    ids,
    read_all,
    remap,
)
from tests.support.fuzz import fuzz_file
from tests.support.tensors import comparable
from warmstart._checkpoints.dcp import writer

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]


def run_ranks(*arguments):
    command = [sys.executable, "-m", "tests.checkpoints.pytorch.ranks", *map(str, arguments)]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def load(folder):
    """The nested state dict, by PyTorch's own converter."""
    dcp_to_torch_save(folder, folder.with_suffix(".converted"))
    return torch.load(folder.with_suffix(".converted"), weights_only=False)


@pytest.fixture
def old(tmp_path):
    state = {"model": {"emb": torch.rand(len(OLD), 4), "bias": torch.ones(2)}, "day": 41}
    dcp.save(state, checkpoint_id=tmp_path / "old")
    return tmp_path / "old"


def test_saved_from_two_ranks_it_resumes_on_one_and_on_three(tmp_path):
    run_ranks("save", tmp_path, 2)
    assert (tmp_path / "old" / "__1_0.distcp").exists()
    remap(tmp_path / "old", tmp_path / "new", "model.emb.weight", "by_columns")
    run_ranks("resume", tmp_path, 1, 3)

    unmapped = torch.load(tmp_path / "save-2.pt")
    for ranks in (1, 3):
        resumed = torch.load(tmp_path / f"resume-{ranks}.pt")
        assert resumed["day"] == 41
        assert_rows_moved(unmapped["by_columns"], resumed["by_columns"])
        # Averaging gradients over three ranks rounds in its own way.
        torch.testing.assert_close(resumed["out.weight"], unmapped["out.weight"])
        torch.testing.assert_close(
            resumed["emb.weight"][ids(KEPT, NEW)], unmapped["emb.weight"][ids(KEPT, OLD)]
        )


def test_dtypes_scalars_and_other_values_carry_over(tmp_path):
    tables = {name: (torch.rand(len(OLD), 2) * 9).to(getattr(torch, name)) for name in DTYPES}
    rest = {"groups": [{"lr": 0.1, "betas": (0.9, 0.99)}], "name": "naïve"}
    state = {"tables": tables, "step": torch.tensor(5), "none": torch.ones(0, 3), **rest}
    dcp.save(state, checkpoint_id=tmp_path / "old")
    rule = {"name": "tables.*", "rows": "items", "init": {"kind": "constant", "value": 1}}
    remap(tmp_path / "old", tmp_path / "new", tensors=[rule])
    new = load(tmp_path / "new")
    for name in DTYPES:
        assert_rows_moved(tables[name], new["tables"][name])
    assert {key: new[key] for key in rest} == rest
    assert (new["step"].shape, new["step"], new["none"].shape) == ((), 5, (0, 3))


@pytest.mark.parametrize("chunk_bytes", [12, 48])
def test_a_table_is_cut_into_chunk_files(old, tmp_path, monkeypatch, chunk_bytes):
    monkeypatch.setattr(writer, "_USUAL_CHUNK_BYTES", chunk_bytes)
    remap(old, tmp_path / "new", "model.emb")
    assert len(list((tmp_path / "new").glob("*.distcp"))) > 4
    new = load(tmp_path / "new")["model"]["emb"]
    assert_rows_moved(load(old)["model"]["emb"], new)
    assert bits(read_all(tmp_path / "new")["model.emb"]) == bits(new)


def test_renames_and_exclusions_keep_the_nesting(old, tmp_path):
    rename = [{"pattern": r"model\.emb", "to": "model.items.weight"}]
    remap(old, tmp_path / "new", rename=rename, exclude=["model.bias"])
    new = load(tmp_path / "new")
    assert (list(new["model"]), new["day"]) == (["items.weight"], 41)


def test_tied_tensors_of_another_format_share_their_chunks(tmp_path):
    emb = torch.rand(len(OLD), 4).bfloat16()
    torch.save({"emb": emb, "head": emb}, tmp_path / "old.pt")
    remap(tmp_path / "old.pt", tmp_path / "new", "emb", format="dcp")
    new = load(tmp_path / "new")
    assert_rows_moved(emb, new["head"])
    assert len(list((tmp_path / "new").glob("*.distcp"))) == 1
    assert warmstart.open_checkpoint(tmp_path / "new")["head"].alias_of == "emb"


def test_a_trainer_s_own_files_carry_over_and_others_are_reported(old, tmp_path):
    (old / "meta.pt").write_bytes(b"Lightning's")
    (old / "vocab.txt").write_text("stale")
    report = remap(old, tmp_path / "new", "model.emb")
    assert (tmp_path / "new" / "meta.pt").read_bytes() == b"Lightning's"
    assert not (tmp_path / "new" / "vocab.txt").exists()
    assert any("vocab.txt" in warning for warning in report.warnings)


def test_chunks_grow_rather_than_become_too_many(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_CHUNKS", 2)
    table = torch.rand(len(OLD), 1 << 21)
    dcp.save({"emb": table}, checkpoint_id=tmp_path / "old")
    with pytest.raises(warmstart.WarmstartError, match=r"max_memory to at least \d+MiB"):
        remap(tmp_path / "old", tmp_path / "new", "emb", max_memory="48MiB")
    remap(tmp_path / "old", tmp_path / "new", "emb")
    assert len(list((tmp_path / "new").glob("*.distcp"))) == 2
    assert_rows_moved(table, load(tmp_path / "new")["emb"])


def test_torchrec_row_wise_state_follows_its_table(tmp_path):
    table, accumulator = "sparse.embedding_bags.t.weight", torch.arange(1.0, len(OLD) + 1)
    state = {
        "model": {table: torch.rand(len(OLD), 4)},
        "optim": {"state": {table: {"t.momentum1": accumulator}}},
    }
    dcp.save(state, checkpoint_id=tmp_path / "old")
    remap(tmp_path / "old", tmp_path / "new", f"model.{table}")
    new = load(tmp_path / "new")["optim"]["state"][table]["t.momentum1"]
    assert_rows_moved(accumulator, new)
    assert new[NEW.index("x")] == 1


def edit_index(folder, edit):
    index = pickle.loads((folder / ".metadata").read_bytes())
    edit(index)
    (folder / ".metadata").write_bytes(pickle.dumps(index))


def edit_spans(folder, **fields):
    def edit(index):
        for key, info in index.storage_data.items():
            index.storage_data[key] = dataclasses.replace(info, **fields)

    edit_index(folder, edit)


def edit_emb(folder, edit):
    edit_index(folder, lambda index: edit(index.state_dict_metadata["model.emb"]))


def cut(path):
    path.write_bytes(path.read_bytes()[:-200])


DAMAGE = {
    "shard '__0_0.distcp' is missing": lambda old: (old / "__0_0.distcp").unlink(),
    "has no .metadata": lambda old: (old / ".metadata").unlink(),
    "an index for each rank": lambda old: (old / ".metadata").rename(old / "__0.metadata"),
    "truncated": lambda old: cut(old / "__0_0.distcp"),
    "pickle in .* is damaged": lambda old: cut(old / ".metadata"),
    "'../secret', which is outside": lambda old: edit_spans(old, relative_path="../secret"),
    "outside its folder": lambda old: edit_spans(old, relative_path=str(old / "__0_0.distcp")),
    "compressed": lambda old: edit_spans(old, transform_descriptors=["stream.zstd/1"]),
    "do not cover": lambda old: edit_emb(old, lambda emb: emb.chunks.clear()),
    "the index says <Tensor float16": lambda old: edit_emb(
        old, lambda emb: setattr(emb.properties, "dtype", torch.float16)
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_gets_a_clear_error_and_no_output(old, tmp_path, message):
    DAMAGE[message](old)
    with pytest.raises(warmstart.WarmstartError, match=message):
        remap(old, tmp_path / "new", "model.emb")
    assert not (tmp_path / "new").exists()


def test_one_shard_is_not_taken_for_the_checkpoint(old):
    with pytest.raises(warmstart.WarmstartError, match="Name its folder"):
        warmstart.open_checkpoint(old / "__0_0.distcp")
    np.testing.assert_equal(read_all(old / ".metadata"), read_all(old))


def test_fuzz_shard(old):
    fuzz_file(old / "__0_0.distcp", lambda: comparable(read_all(old)), checksummed=True)


def test_fuzz_index(old):
    """It has no checksum, so a name may change. The values behind it may not."""
    sound = comparable(read_all(old))

    def read():
        for name, found in comparable(read_all(old)).items():
            assert found == sound[name] if name in sound else found in sound.values()

    fuzz_file(old / ".metadata", read)


@pytest.mark.parametrize("file", ["__0_0.distcp", "meta.pt"])
def test_a_damaged_value_that_is_no_tensor_is_not_carried_over(old, tmp_path, file):
    torch.save(41, old / "meta.pt")
    sound = (old / file).read_bytes()
    assert sound.count(pickle.dumps(41, 2)) == 1
    (old / file).write_bytes(sound.replace(pickle.dumps(41, 2), pickle.dumps(40, 2)))
    assert 40 in (load(old)["day"], torch.load(old / "meta.pt")), "PyTorch notices nothing"
    with pytest.raises(warmstart.CorruptCheckpointError, match="checksum"):
        remap(old, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_checkpoint_saved_as_safetensors_is_read(tmp_path):
    from torch.distributed.checkpoint.filesystem import SerializationFormat

    emb, twin = torch.randn(2, len(OLD), 3).to(torch.bfloat16)
    state = {"emb": emb.clone(), "twin": twin.clone(), "step": torch.tensor(4), "epoch": 2}
    source = tmp_path / "old"
    writer = dcp.FileSystemWriter(source, serialization_format=SerializationFormat.SAFETENSORS)
    dcp.save(state, storage_writer=writer)
    remap(source, tmp_path / "new", "emb", unchanged=["twin"])
    new = load(tmp_path / "new")
    assert_rows_moved(emb, new["emb"])
    assert (bits(new["twin"]), new["step"], new["epoch"]) == (bits(twin), 4, 2)
    fuzz_file(source / "__0_0.distcp", lambda: comparable(read_all(source)))
