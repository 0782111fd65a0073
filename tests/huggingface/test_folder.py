"""Everything in the folder agrees with the new table, or the job is refused by name."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import warmstart
from tests.cli.running import warmstart as command
from tests.huggingface.models import (
    EMBEDDING,
    TOY_ROWS,
    edit_json,
    read_json,
    tensors_of,
    transplant,
    write_json,
    write_tokenizer,
    write_toy,
)
from tests.support.s3 import shared_s3
from warmstart._job.model import Job
from warmstart._job.settings import Settings
from warmstart._run.job import run_job


def refusal(source, out, job=None, **change):
    with pytest.raises(warmstart.WarmstartError) as caught:
        transplant(source, out, job, **(change or {"add": ["hag"]}))
    assert not out.exists()
    return caught.value.code, str(caught.value)


def floats(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def test_every_id_in_the_configs_moves_with_its_token(toy, other_tokenizer, out):
    text = {"vocab_size": TOY_ROWS, "eos_token_id": [0, 10], "pad_token_id": -1}
    audio = {"vocab_size": 99, "eos_token_id": 0}
    config = {"text_config": text, "audio_config": audio, "image_token_index": 11}
    write_json(toy / "config.json", config | {"label2id": {"a": 2}, "type_vocab_size": TOY_ROWS})
    generation = {
        "forced_bos_token_id": 2,
        "suppress_tokens": [2, 12, 10],
        "bad_words_ids": [[2, 3], [2, 13]],
        "sequence_bias": [[[10, 2], -1], [[12], 2]],
        "forced_decoder_ids": [[1, None], [2, 10]],
        "max_new_tokens": 12,
    }
    write_json(toy / "generation_config.json", generation)

    report = transplant(toy, out, new=other_tokenizer)

    assert read_json(out / "config.json") == {
        "text_config": {"vocab_size": 15, "eos_token_id": [1, 14], "pad_token_id": -1},
        "audio_config": audio,
        "image_token_index": 11,
        "label2id": {"a": 2},
        "type_vocab_size": TOY_ROWS,
    }
    assert read_json(out / "generation_config.json") == {
        "forced_bos_token_id": 3,
        "suppress_tokens": [3, 14],
        "bad_words_ids": [[3, 4]],
        "sequence_bias": [[[14, 3], -1]],
        "forced_decoder_ids": [[1, None], [2, 14]],
        "max_new_tokens": 12,
    }
    assert sum("loses 1 of its" in warning for warning in report.warnings) == 3


@pytest.mark.parametrize(
    "field", [{"think_token_id": 2}, {"stop_ids": [2]}, {"eos_index": 0}, {"lang_to_id": {"x": 13}}]
)
def test_an_unknown_id_field_is_refused_only_if_its_token_moves(toy, other_tokenizer, out, field):
    edit_json(toy / "config.json", **field)

    assert f"`{next(iter(field))}` in config.json" in refusal(toy, out, new=other_tokenizer)[1]
    transplant(toy, out, add=["hag"])
    assert field.items() <= read_json(out / "config.json").items()


def test_trimming_keeps_the_tokens_that_the_config_needs(toy, out):
    edit_json(toy / "config.json", decoder_start_token_id=12)

    transplant(toy, out, retain=["a"])

    vocab = read_json(out / "tokenizer.json")["model"]["vocab"]
    assert list(vocab)[10:] == ["ab", "Ġab"]
    assert read_json(out / "config.json")["decoder_start_token_id"] == vocab["Ġab"] == 11


def test_no_stale_file_remains_and_the_others_are_copied(toy, other_tokenizer, out):
    stale = ["vocab.json", "merges.txt", "vocab.txt", "spiece.model", "sentencepiece.bpe.model"]
    stale += ["chat_template.jinja", "additional_chat_templates/tools.jinja", "tf_model.h5"]
    stale += ["pytorch_model.bin", "onnx/model.onnx", "onnx/config.json", "optimizer.pt"]
    stale += ["scheduler.pt", "warmstart.json", ".git/HEAD"]
    kept = ["README.md", "preprocessor_config.json", "1_Pooling/config.json", "2_Dense/model.bin"]
    for name in stale + kept:
        (toy / name).parent.mkdir(exist_ok=True)
        (toy / name).write_text(name)
    write_json(toy / "added_tokens.json", {"<eos>": 0})

    report = transplant(toy, out, new=other_tokenizer)

    written = ["config.json", "model.safetensors", "warmstart.json", "tokenizer.json"]
    written += ["tokenizer_config.json", "special_tokens_map.json"]
    found = {str(path.relative_to(out)) for path in out.rglob("*") if path.is_file()}
    assert found == {*kept, *written}
    assert all((out / name).read_text() == name for name in kept)
    for mention in ("'optimizer.pt'", "'tf_model.h5'", "'onnx'", "chat template"):
        assert any(mention in warning for warning in report.warnings)


def test_adding_tokens_keeps_the_chat_template(toy, out):
    (toy / "chat_template.jinja").write_text("{{ messages }}<eos>")

    transplant(toy, out, add=["hag"])

    assert (out / "chat_template.jinja").read_text() == "{{ messages }}<eos>"


def test_a_tensor_of_unknown_meaning_must_be_settled_in_the_job(tmp_path, out):
    unknown = {"scorer.weight": floats(4, TOY_ROWS), "gate.weight": floats(TOY_ROWS, 4)}
    source = write_toy(tmp_path / "odd", unknown)

    code, message = refusal(source, out)

    assert code == "ambiguous_tensor"
    assert "'scorer.weight' [4, 14]" in message and "'gate.weight' [14, 4]" in message
    job = {"tensors": [{"name": "scorer.weight", "cols": "tokenizer"}], "unchanged": "gate.weight"}
    transplant(source, out, job, add=["hag"], init="pieces")
    found = tensors_of(out)
    expected = unknown["scorer.weight"][:, [9, 2, 8]].mean(axis=1)
    np.testing.assert_allclose(found["scorer.weight"][:, -1], expected, rtol=1e-5)
    assert found["gate.weight"].shape == (TOY_ROWS, 4) and len(found[EMBEDDING]) == TOY_ROWS + 1


def test_a_layers_name_excuses_a_tensor_only_if_the_config_explains_its_size(tmp_path, out):
    source = write_toy(tmp_path / "odd", {"layers.0.mlp.up.weight": floats(TOY_ROWS, 4)})

    assert refusal(source, out)[0] == "ambiguous_tensor"
    edit_json(source / "config.json", intermediate_size=TOY_ROWS)
    transplant(source, out, add=["hag"])
    assert len(tensors_of(out)["layers.0.mlp.up.weight"]) == TOY_ROWS


def test_a_size_that_was_left_to_the_default_is_written_out(toy, out):
    write_json(toy / "config.json", {"text_config": {}})

    transplant(toy, out, add=["hag"])

    assert read_json(out / "config.json") == {"text_config": {"vocab_size": TOY_ROWS + 1}}


def test_a_lost_token_with_a_task_is_reported(toy, other_tokenizer, out):
    edit_json(toy / "config.json", eos_token_id=[0, 12], forced_bos_token_id=13)

    report = transplant(toy, out, new=other_tokenizer)

    config = read_json(out / "config.json")
    assert (config["eos_token_id"], config["forced_bos_token_id"]) == ([1], None)
    assert "`eos_token_id` in config.json named the token 'Ġab' (id 12)" in report.warnings[0]


def test_an_embedding_is_never_picked_by_its_shape(tmp_path, out):
    source = write_toy(tmp_path / "odd", {EMBEDDING: None, "lookup": floats(TOY_ROWS, 4)})

    assert "'lookup' [14, 4]" in refusal(source, out)[1]
    transplant(source, out, {"tensors": [{"name": "lookup", "rows": "tokenizer"}]}, add=["hag"])
    assert len(tensors_of(out)["lookup"]) == TOY_ROWS + 1


@pytest.mark.parametrize("rules", [[], [{"name": "lm_head.weight", "rows": "tokenizer"}]])
@pytest.mark.parametrize("init", ["fitted", "normal"])
def test_copies_of_a_tied_table_stay_identical(tmp_path, out, init, rules):
    table = floats(TOY_ROWS, 4)
    source = write_toy(tmp_path / "twice", {EMBEDDING: table, "lm_head.weight": table.copy()})

    transplant(source, out, {"tensors": rules}, add=["hag", "bad"], init=init)

    found = tensors_of(out)
    assert found[EMBEDDING][TOY_ROWS:].all()
    assert found[EMBEDDING].tobytes() == found["lm_head.weight"].tobytes()


def test_padding_rows_are_used_up_kept_or_dropped_but_never_averaged(
    tmp_path, other_tokenizer, out
):
    table = floats(20, 4)
    table[TOY_ROWS:] = 1000
    source = write_toy(tmp_path / "padded", {EMBEDDING: table}, vocab_size=20)

    transplant(source, out, add=["hag"], init="mean")
    transplant(source, tmp_path / "swapped", new=other_tokenizer)

    added, swapped = tensors_of(out)[EMBEDDING], tensors_of(tmp_path / "swapped")[EMBEDDING]
    np.testing.assert_allclose(added[TOY_ROWS], table[:TOY_ROWS].mean(axis=0), rtol=1e-5)
    assert added.shape == (20, 4) and (added[TOY_ROWS + 1 :] == 1000).all()
    assert len(swapped) == 15 and abs(swapped).max() < 10


def test_a_token_that_the_table_never_grew_for_is_new(toy, out):
    edit_json(toy / "tokenizer_config.json", pad_token="[PAD]")

    report = transplant(toy, out, add=["hag"]).vocabularies["tokenizer"]

    assert report.missing_sample == ["[PAD]", "hag"]
    assert read_json(out / "config.json")["vocab_size"] == len(tensors_of(out)[EMBEDDING]) == 16


@pytest.mark.parametrize(
    ("tensors", "mention"),
    [
        ({EMBEDDING: np.zeros((TOY_ROWS, 4), np.int8)}, EMBEDDING),
        ({"lm_head.qweight": np.zeros((1, TOY_ROWS), np.int32)}, "lm_head.qweight"),
        ({"model.embed_tokens.weight_scale": floats(1)}, "weight_scale"),
    ],
)
def test_a_quantised_table_is_refused(tmp_path, out, tensors, mention):
    message = refusal(write_toy(tmp_path / "packed", tensors), out)[1]

    assert "quantised" in message and mention in message


@pytest.mark.parametrize(
    ("spoil", "mention"),
    [
        (lambda toy: (toy / "adapter_config.json").write_text("{}"), "adapter"),
        (lambda toy: (toy / "config.json").unlink(), "no config.json"),
        (lambda toy: (toy / "config.json").write_text("{"), "not valid JSON"),
        (lambda toy: (toy / "model.safetensors").unlink(), "holds no weights"),
        (lambda toy: (toy / "tokenizer.json").unlink(), "holds no tokenizer"),
        (lambda toy: (toy / "tokenizer.json").rename(toy / "spiece.model"), "save_pretrained"),
        (lambda toy: edit_json(toy / "config.json", vocab_size=99), "vocabulary of 99"),
        (lambda toy: write_tokenizer(toy, letters="abcdefghijklmnopq"), "only 14 rows"),
        (lambda toy: write_tokenizer(toy, ["a z"]), "merge 1 needs 'z'"),
        (shutil.rmtree, "does not exist"),
    ],
)
def test_a_folder_that_is_no_whole_model_is_refused_with_the_cause(toy, out, spoil, mention):
    spoil(toy)

    assert mention in refusal(toy, out)[1]


def test_a_tokenizer_with_nothing_in_common_is_refused(toy, tmp_path, out):
    alien = write_tokenizer(tmp_path / "alien", letters="stuvwxyz")

    assert refusal(toy, out, new=alien)[0] == "low_overlap"


def test_a_lone_tokenizer_file_takes_its_roles_from_the_model(toy, other_tokenizer, out):
    file = (other_tokenizer / "tokenizer.json").rename(toy.parent / "mine.json")

    transplant(toy, out, new=file)

    assert read_json(out / "special_tokens_map.json")["eos_token"] == "<eos>"
    assert read_json(out / "config.json")["eos_token_id"] == 1


def test_a_separate_optimizer_can_be_a_companion(toy, tmp_path, out):
    moment = floats(TOY_ROWS, 4)
    save_file({f"{EMBEDDING}.exp_avg": moment}, tmp_path / "state.safetensors")
    companion = {"source": tmp_path / "state.safetensors", "output": tmp_path / "new.safetensors"}

    transplant(toy, out, {"companions": [companion]}, add=["hag"])

    with warmstart.open_checkpoint(companion["output"]) as state:
        assert (state[f"{EMBEDDING}.exp_avg"].read() == np.vstack([moment, np.zeros(4)])).all()


def test_a_dry_run_a_rerun_and_load_work_as_for_any_job(toy, out):
    assert transplant(toy, out, {"dry_run": True}, add=["hag"]).dry_run and not out.exists()
    assert not transplant(toy, out, add=["hag"]).reused
    assert transplant(toy, out, add=["hag"]).reused
    arrays = warmstart.load({"source": toy, "tokenizer": {"add": ["hag"]}})
    assert arrays.tokens("tokenizer")[-2:] == ["abcd", "hag"]
    assert (arrays[EMBEDDING] == tensors_of(out)[EMBEDDING]).all()
    edit_json(toy / "tokenizer_config.json", model_max_length=9)
    with pytest.raises(warmstart.WarmstartError, match="overwrite"):
        transplant(toy, out, add=["hag"])


@pytest.mark.heavy
def test_a_model_in_an_object_store_gives_the_same_folder(
    toy, other_tokenizer, out, tmp_path_factory, monkeypatch
):
    s3 = shared_s3(tmp_path_factory)
    s3.use(monkeypatch)
    remote = s3.new_folder()
    (toy / "README.md").write_text("A toy.")
    s3.upload(toy, f"{remote}/model")
    s3.upload(other_tokenizer, f"{remote}/tokenizer")

    transplant(f"{remote}/model", f"{remote}/out", new=f"{remote}/tokenizer")

    transplant(toy, out, new=other_tokenizer)
    found, expected = s3.contents(f"{remote}/out"), {f.name: f.read_bytes() for f in out.iterdir()}
    assert found | {"warmstart.json": None} == expected | {"warmstart.json": None}


def test_roots_and_the_ban_on_downloads_hold(toy, other_tokenizer):
    settings = Settings(roots=(str(toy),), allow_downloads=False)

    for new, mention in [(other_tokenizer, "not inside"), ("some/name", "turned off")]:
        with pytest.raises(warmstart.WarmstartError, match=mention):
            run_job(Job(source=toy, output=toy / "out", tokenizer={"new": new}), settings)


@pytest.mark.parametrize("is_model", [True, False])
def test_transplant_is_only_offered_for_a_folder_that_it_takes(toy, out, is_model):
    if not is_model:
        (toy / "config.json").unlink()
    tokens = [*map(str, range(TOY_ROWS))]
    job = {"vocabularies": {"v": {"old": tokens, "new": tokens[::-1]}}}
    job["tensors"] = [{"name": EMBEDDING, "rows": "v"}]

    (warning,) = warmstart.run(job | {"source": toy, "output": out}).warnings

    assert ("warmstart transplant" in warning) == is_model


def test_the_sentence_quotes_a_token_with_a_space(toy, tmp_path, out):
    (tmp_path / "terms.txt").write_text(" hag\n")

    result = command("transplant", toy, out, "--add-tokens", tmp_path / "terms.txt")

    assert ' " hag" ' in result.out.partition("  after  ")[2]
