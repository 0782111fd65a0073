"""Lists as people save them, and what particular families of models take for granted."""

import json

import numpy as np
import pytest

import warmstart
from tests.huggingface.models import (
    EMBEDDING,
    TOY_MERGES,
    TOY_ROWS,
    edit_json,
    read_json,
    tensors_of,
    transplant,
    write_json,
    write_tokenizer,
    write_toy,
)


def append_tokens(folder, *tokens, special=False):
    document = read_json(folder / "tokenizer.json")
    ids = [*document["model"]["vocab"].values(), *(t["id"] for t in document["added_tokens"])]
    for id_, token in enumerate(tokens, max(ids) + 1):
        document["added_tokens"].append({"id": id_, "content": token, "special": special})
    write_json(folder / "tokenizer.json", document)


def toy_with_rows(folder, count, **config):
    table = np.random.default_rng(0).normal(size=(count, 4)).astype(np.float32)
    return write_toy(folder, {EMBEDDING: table}, vocab_size=count, **config)


def added_in(folder):
    return {t["content"]: t["id"] for t in read_json(folder / "tokenizer.json")["added_tokens"]}


def test_empty_lines_of_a_list_are_passed_over(toy, tmp_path, out):
    (tmp_path / "list.txt").write_bytes(b"\r\nhag\r\n\r\nbad\r\n\r\n")

    transplant(toy, out, add=tmp_path / "list.txt")

    assert added_in(out) == {"<eos>": 0, "hag": 14, "bad": 15}
    (tmp_path / "list.txt").write_text("\n\n")
    with pytest.raises(warmstart.WarmstartError, match="has no tokens"):
        transplant(toy, tmp_path / "none", retain=tmp_path / "list.txt")


@pytest.mark.parametrize(
    ("text", "mention"),
    [("token\nhag\n", "header"), ("hag\t7\nbad\t3\n", "a count"), ("hag \nbad \n", "final space")],
)
def test_a_list_that_looks_misread_is_refused(toy, tmp_path, out, text, mention):
    (tmp_path / "list.txt").write_text(text)

    with pytest.raises(warmstart.WarmstartError, match=mention):
        transplant(toy, out, add=tmp_path / "list.txt")


def test_every_generation_config_follows(toy, other_tokenizer, out):
    name = "generation_config_for_summarization.json"
    write_json(toy / name, {"eos_token_id": 0})
    write_json(toy / "params.json", {"vocab_size": TOY_ROWS})

    transplant(toy, out, new=other_tokenizer)

    assert read_json(out / name) == {"eos_token_id": 1}
    assert not (out / "params.json").exists()


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja"])
def test_a_rerun_sees_a_file_that_has_appeared(toy, out, name):
    transplant(toy, out, add=["hag"])
    (toy / name).write_text("{}")

    with pytest.raises(warmstart.WarmstartError, match="overwrite"):
        transplant(toy, out, add=["hag"])
    transplant(toy, out, {"overwrite": True}, add=["hag"])
    assert (out / name).exists()


def test_an_output_inside_the_model_is_not_copied_into_its_successor(toy):
    transplant(toy, toy / "out", add=["hag"])
    assert transplant(toy, toy / "out", add=["hag"]).reused

    transplant(toy, toy / "out", {"overwrite": True}, add=["bad"])

    assert added_in(toy / "out") == {"<eos>": 0, "bad": 14}
    assert not (toy / "out" / "out").exists()


def test_an_id_that_was_left_to_the_class_is_written_out_when_it_moves(tmp_path, out):
    specials, text = ("<pad>", "<eos>", "<bos>"), {"model_type": "gemma3_text", "vocab_size": 16}
    source = toy_with_rows(tmp_path / "gemma", 16)
    write_tokenizer(source, TOY_MERGES, specials)
    config = {"model_type": "gemma3", "text_config": text, "boi_token_index": 3}
    write_json(source / "config.json", config)
    new = write_tokenizer(tmp_path / "new", (), ("<pad>", "<bos>", "<x>", "<eos>"))

    transplant(source, out, new=new)

    text |= {"bos_token_id": 1, "eos_token_id": 3, "vocab_size": 13}
    assert read_json(out / "config.json") == config | {"text_config": text, "boi_token_index": 4}


def test_trimming_keeps_what_the_class_and_the_chat_template_use(tmp_path, out):
    source = toy_with_rows(tmp_path / "gemma", 17)
    append_tokens(source, "<unused>", "<mask>", "<think>")
    edit_json(source / "tokenizer_config.json", tokenizer_class="GemmaTokenizer", mask_token_id=15)
    (source / "chat_template.jinja").write_text("<think>{{ messages }}")

    transplant(source, out, retain=["a"])

    assert added_in(out) == {"<eos>": 0, "<mask>": 10, "<think>": 11}
    assert read_json(out / "tokenizer_config.json")["mask_token_id"] == 10


@pytest.fixture
def whisper(tmp_path):
    source = toy_with_rows(tmp_path / "whisper", 18)
    append_tokens(source, "<|en|>", "<|notimestamps|>", special=True)
    append_tokens(source, "<|0.00|>", "<|0.02|>")
    ids = {"lang_to_id": {"<|en|>": 14}, "no_timestamps_token_id": 15}
    write_json(source / "generation_config.json", ids)
    return source


def test_a_trimmed_whisper_keeps_its_languages_and_timestamps(whisper, out):
    transplant(whisper, out, retain=["a"])

    ids = {"lang_to_id": {"<|en|>": 10}, "no_timestamps_token_id": 11}
    assert read_json(out / "generation_config.json") == ids
    assert (tensors_of(out)[EMBEDDING][10:] == tensors_of(whisper)[EMBEDDING][14:]).all()


def test_a_swap_leaves_whispers_special_tokens_and_timestamps_last(whisper, other_tokenizer, out):
    append_tokens(other_tokenizer, "<|notimestamps|>", "<|en|>", special=True)
    append_tokens(other_tokenizer, "hag")

    transplant(whisper, out, new=other_tokenizer)

    assert list(added_in(out))[2:] == ["hag", *list(added_in(whisper))[1:]]
    assert (tensors_of(out)[EMBEDDING][-4:] == tensors_of(whisper)[EMBEDDING][-4:]).all()


def test_clip_no_longer_takes_the_highest_id_for_the_end(toy, out):
    edit_json(toy / "config.json", model_type="clip_text_model", eos_token_id=2)

    transplant(toy, out, add=["hag"])

    assert read_json(out / "config.json")["eos_token_id"] == 0


def test_a_forced_start_that_becomes_the_end_is_dropped(tmp_path, out):
    source = toy_with_rows(tmp_path / "bart", 15, forced_bos_token_id=1)
    write_tokenizer(source, TOY_MERGES, ("<eos>", "<s>"), bos_token="<s>")
    new = write_tokenizer(tmp_path / "new", TOY_MERGES, bos_token="<eos>")

    assert "is now null" in transplant(source, out, new=new).warnings[0]
    assert read_json(out / "config.json")["forced_bos_token_id"] is None


def test_numbers_to_retain_could_be_ids(toy, out):
    append_tokens(toy, "7")
    with pytest.raises(warmstart.WarmstartError, match="all numbers"):
        transplant(toy, out, retain=["7"])
    transplant(toy, out, retain=["7", "<eos>"])
    assert "7" in added_in(out)


def test_a_size_under_an_unknown_name_is_not_left_stale(toy, out):
    config = read_json(toy / "config.json")
    config["num_symbols"] = config.pop("vocab_size")
    (toy / "config.json").write_text(json.dumps(config))
    with pytest.raises(warmstart.WarmstartError, match="'num_symbols'"):
        transplant(toy, out, add=["hag", "bad", "cab"])


def test_tokenizer_json_settles_the_ids_of_added_tokens(toy, other_tokenizer, out):
    append_tokens(other_tokenizer, "<x>")
    edit_json(
        other_tokenizer / "tokenizer_config.json", added_tokens_decoder={"12": {"content": "<x>"}}
    )
    write_json(other_tokenizer / "added_tokens.json", {"<gone>": 13})

    transplant(toy, out, new=other_tokenizer)

    assert added_in(out) == {"<pad>": 0, "<eos>": 1, "<x>": 15}
    assert list(read_json(out / "tokenizer_config.json")["added_tokens_decoder"])[-1] == "15"


def test_a_class_that_is_ignored_at_home_does_not_come_along(toy, other_tokenizer, out):
    edit_json(other_tokenizer / "tokenizer_config.json", tokenizer_class="GPT2Tokenizer")
    write_json(other_tokenizer / "config.json", {"model_type": "olmo2"})

    transplant(toy, out, new=other_tokenizer)

    assert read_json(out / "tokenizer_config.json")["tokenizer_class"] == "PreTrainedTokenizerFast"


def test_a_classifier_with_a_label_for_each_token_is_not_taken_for_a_head(tmp_path, out):
    labels = {"classifier.out_proj.weight": np.ones((TOY_ROWS, 4), np.float32)}

    with pytest.raises(warmstart.WarmstartError, match="candidates are 'classifier.out_proj"):
        transplant(write_toy(tmp_path / "labels", labels), out, add=["hag"])


def test_a_bias_of_zeros_stays_zero(tmp_path, other_tokenizer, out):
    bias = {"final_logits_bias": np.zeros((1, TOY_ROWS), np.float32)}

    transplant(write_toy(tmp_path / "bart", bias), out, new=other_tokenizer)

    assert tensors_of(out)["final_logits_bias"].tolist() == [[0] * 15]


def test_a_classifier_as_wide_as_the_vocabulary_is_left_alone(tmp_path, out):
    score = {"score.weight": np.ones((2, TOY_ROWS), np.float32)}
    square = {EMBEDDING: np.eye(TOY_ROWS, dtype=np.float32)}

    with pytest.raises(warmstart.WarmstartError, match="candidates are 'score.weight"):
        transplant(write_toy(tmp_path / "narrow", score), out, add=["hag"])
    transplant(write_toy(tmp_path / "wide", score | square), out, add=["hag"])
    assert tensors_of(out)["score.weight"].shape == (2, TOY_ROWS)


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "clap", "text_config": {"vocab_size": TOY_ROWS}},
        {"model_type": "trocr", "use_learned_position_embeddings": False},
        {"model_type": "prophetnet", "pad_token_id": 1},
        {"model_type": "xglm", "pad_token_id": 3},
    ],
)
def test_positions_that_cannot_follow_the_padding_id_are_refused(toy, other_tokenizer, out, config):
    edit_json(toy / "config.json", **config)
    with pytest.raises(warmstart.WarmstartError, match="numbers its positions from pad_token_id"):
        transplant(toy, out, new=other_tokenizer)


@pytest.mark.parametrize("kind", ["trocr", "xglm"])
def test_positions_that_the_new_padding_id_leaves_alone_are_no_bar(toy, other_tokenizer, out, kind):
    edit_json(toy / "config.json", model_type=kind, pad_token_id=1)
    transplant(toy, out, new=other_tokenizer)
    assert read_json(out / "config.json")["pad_token_id"] == 0


def test_an_end_that_stood_in_for_padding_gives_way_to_a_real_one(toy, other_tokenizer, out):
    edit_json(toy / "config.json", pad_token_id=0)
    transplant(toy, out, new=other_tokenizer)
    config = read_json(out / "config.json")
    assert (config["pad_token_id"], config["eos_token_id"]) == (0, 1)
