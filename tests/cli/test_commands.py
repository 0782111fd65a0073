import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests import CONFORMANCE
from tests.cli.running import finish, start, warmstart

VOCABULARIES = ("--old-vocab", "old.txt", "--new-vocab", "new.txt")
SAVED_MODELS = CONFORMANCE / "saved_models"
REMAPPED = [[4, 5], [3, 4], [0, 1]]


def job(output, **keys):
    return {
        "source": "in.npy",
        "output": output,
        "vocabularies": {"v": {"old": "old.txt", "new": "new.txt"}},
        "tensors": [{"name": "array", "rows": "v"}],
        **keys,
    }


def test_remap_finds_the_tensor_and_the_output_verifies(folder):
    result = warmstart("remap", "in.safetensors", "out.safetensors", *VOCABULARIES)
    assert (result.status, result.err) == (0, "")
    assert load_file("out.safetensors")["emb"].tolist() == REMAPPED
    lines = [line.split() for line in result.out.splitlines()]
    assert [line[:2] for line in lines[1:4]] == [["kept", "2"], ["added", "1"], ["dropped", "2"]]
    assert ["remapped", "emb", "[4,", "2]", "->", "[3,", "2]", "float32"] in lines
    assert ["copied", "200", "tensors,", "unchanged"] in lines
    assert len(lines) < 12

    assert warmstart("verify", "out.safetensors", "--json").json["compared_with_source"]
    with open("out.safetensors", "r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x55")
    damaged = warmstart("verify", "out.safetensors", "--json")
    assert (damaged.status, damaged.json["code"]) == (1, "verification_failed")


def test_remap_passes_every_flag_on(folder):
    np.save("wide.npy", np.arange(10, dtype=np.float32).reshape(2, 5))
    (folder / "out").write_text("earlier")
    result = warmstart(
        *("remap", "wide.npy", "out", "--old-vocab", "{path: old.txt, before: [no]}"),
        *("--new-vocab", "new.txt", "--axis", "1", "--init", '{"kind": "constant", "value": -1}'),
        *("--mode", "append", "--save-vocab", "v.txt", "--format", "safetensors", "--seed", "3"),
        *("--max-memory", "300MiB", "--max-rows-in-memory", "1", "--threads", "1"),
        *("--scratch", ".", "--overwrite", "--json"),
    )
    assert result.json["vocabularies"]["vocab"]["num_rows"] == 6
    assert load_file("out")["array"].tolist() == [[0, 1, 2, 3, 4, -1], [5, 6, 7, 8, 9, -1]]
    assert (folder / "v.txt").read_text() == "a\nb\nc\nd\ne\n"


def test_remap_lists_candidates_and_takes_several_names(folder):
    table = np.load("in.npy")
    save_file({"emb": table, "head bias": table[:, 0].copy(), "x": np.ones(7)}, "two.safetensors")
    command = ("remap", "two.safetensors", "out.safetensors", *VOCABULARIES, "--json")
    refused = warmstart(*command)
    assert (refused.status, refused.json["code"]) == (1, "ambiguous_tensor")
    assert "--tensor emb --tensor 'head bias'" in refused.json["detail"]
    assert not (folder / "out.safetensors").exists()
    assert warmstart(*command, "--tensor", "emb", "--tensor", "head*").status == 0
    assert load_file("out.safetensors")["head bias"].tolist() == [4, 3, 0]


def test_remap_says_what_there_is_when_nothing_fits(folder):
    save_file({"emb": np.ones((5, 2)), "head": np.ones((2, 4))}, "odd.safetensors")
    detail = warmstart("remap", "odd.safetensors", "o", *VOCABULARIES, "--json").json["detail"]
    assert "4 rows" in detail and "'emb' [5, 2]" in detail and "--axis 1" in detail


@pytest.mark.heavy
def test_tied_tensors_count_once_and_slots_not_at_all(folder):
    import torch

    table = torch.from_numpy(np.load("in.npy"))
    model = {"emb": table, "head": table, "other": torch.ones(3)}
    state = {"state": {0: {"exp_avg": table + 1}}, "param_groups": [{"params": [0]}]}
    torch.save({"model": model, "optimizer": state}, "in.pt")
    assert warmstart("remap", "in.pt", "out.pt", *VOCABULARIES).status == 0
    saved = torch.load("out.pt")
    assert saved["model"]["emb"].tolist() == saved["model"]["head"].tolist() == REMAPPED
    assert saved["optimizer"]["state"][0]["exp_avg"].tolist() == [[5, 6], [0, 0], [1, 2]]
    listed = warmstart("inspect", "in.pt").out
    assert "tied to model.emb" in listed and "slot exp_avg" in listed


def test_a_dry_run_writes_nothing(folder):
    before = sorted(folder.iterdir())
    result = warmstart("remap", "in.npy", "out.npy", *VOCABULARIES, "--dry-run")
    assert result.status == 0 and "Dry run" in result.out
    assert sorted(folder.iterdir()) == before


def test_align_saves_the_map(folder):
    result = warmstart("align", "old.txt", "new.txt", "--save-map", "map.npy", "--json")
    assert result.json["vocabularies"]["vocab"]["num_present"] == 2
    assert np.load("map.npy").tolist() == [2, -1, 0]


def test_inspect_lists_tensors(folder):
    facts = warmstart("inspect", "in.safetensors", "--json").json
    assert (facts["format"], len(facts["tensors"])) == ("safetensors", 201)
    assert facts["tensors"]["emb"] == {"dtype": "float32", "shape": [4, 2]}
    assert "bindings" not in facts


@pytest.mark.parametrize("model", sorted(SAVED_MODELS.iterdir()), ids=lambda path: path.name)
def test_inspect_traces_a_saved_model_and_prints_a_job_that_runs(folder, model):
    expected = json.loads((model / "expected.json").read_text())
    facts = warmstart("inspect", model, "--json").json
    assert (facts["bindings"], facts["unbound"]) == (expected["bindings"], expected["unbound"])
    shown = warmstart("inspect", model).out
    (folder / "job.yaml").write_text(shown[shown.index("# A job") :])
    for vocabulary in facts["job"]["vocabularies"].values():
        shutil.copy(vocabulary["old"]["path"], vocabulary["new"])
    tensors = warmstart("run", "job.yaml", "--json").json["tensors"]
    assert {t["name"] for t in tensors if t["action"] == "remapped"} == set(facts["bindings"])


def test_transplant_adds_tokens(folder):
    from tokenizers import Tokenizer, models

    (folder / "model").mkdir()
    Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, "c": 3}, [("a", "b")])).save(
        "model/tokenizer.json"
    )
    (folder / "model/config.json").write_text('{"model_type": "novel", "vocab_size": 4}')
    save_file({"table": np.load("in.npy")}, "model/model.safetensors")
    (folder / "add.txt").write_text("cab\n")
    result = warmstart(
        *("transplant", "model", "out", "--add-tokens", "add.txt", "--tensor", "table"),
        *("--init", "pieces", "--json"),
    )
    assert result.json["vocabularies"]["tokenizer"]["num_missing"] == 1
    assert load_file("out/model.safetensors")["table"][3:].tolist() == [[6, 7], [5, 6]]


def test_a_batch_goes_on_and_its_paths_start_at_its_folder(folder):
    jobs = [job("a.npy"), job("b.npy", source="none.npy"), None, job("c.npy")]
    lines = [json.dumps(keys) if keys else "{oops" for keys in jobs]
    (folder / "batch.jsonl").write_text("\n".join(lines))
    (folder / "elsewhere").mkdir()
    result = warmstart("run", "none.yaml", "../batch.jsonl", "--json", cwd="elsewhere")
    assert (result.status, result.err) == (1, "")
    codes = [line.get("code") for line in result.lines]
    assert codes == ["file_not_found", None, "file_not_found", "invalid_job", None]
    assert np.load("a.npy").tolist() == np.load("c.npy").tolist() == REMAPPED
    again = warmstart("run", "batch.jsonl")
    assert again.out.count("Up to date") == 2 and "2 jobs done, 2 failed" in again.out


def test_a_job_can_come_from_a_pipe(folder):
    process = start("run", "-", "--dry-run", "--json", stdin=-1)
    assert finish(process, json.dumps(job("a.npy")).encode()).json["dry_run"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Give a command"),
        (("remap", "in.npy", "out.npy"), "--old-vocab"),
        (("remap", "in.npy", "o", *VOCABULARIES, "--max-memory", "lots"), "512MiB"),
        (("remap", "in.npy", "o", *VOCABULARIES, "--init", "zero"), "zeros"),
        (("remap", "in.npy", "o", *VOCABULARIES, "--init", "{kind: "), "not valid YAML"),
        (("run", "a.yaml", "--server", "http://127.0.0.1:1", "--threads", "2"), "--threads"),
        (("transplant", "m", "o"), "Give --tokenizer"),
        (("transplant", "m", "o", "--tokenizer", "t", "--add-tokens", "f"), "second job"),
        (("transplant", "m", "o", "--extend-from", "f"), "needs --num-tokens"),
        (("transplant", "m", "o", "--add-tokens", "f", "--num-tokens", "5"), "goes with"),
    ],
)
def test_wrong_usage_exits_with_2(folder, arguments, message):
    result = warmstart(*arguments, "--json")
    assert (result.status, result.json["code"], result.err) == (2, "bad_argument", "")
    assert message in result.json["detail"]


def test_an_error_for_people_goes_to_stderr_with_the_flag_that_fixes_it(folder):
    (folder / "out.npy").write_text("mine")
    result = warmstart("remap", "in.npy", "out.npy", *VOCABULARIES)
    assert (result.status, result.out) == (1, "")
    assert result.err.startswith("Error: ") and "--overwrite" in result.err
