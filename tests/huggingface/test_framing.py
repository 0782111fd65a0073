"""The special tokens that a model was trained to see, and to stop at, stay the model's."""

import shutil

import pytest
import torch
import transformers

import warmstart
from tests.cli.running import warmstart as command
from tests.huggingface.models import (
    BERT,
    GPT2,
    LLAMA,
    ROBERTA,
    SMOL,
    SMOL_CHAT,
    T5,
    TEXT,
    edit_json,
    hidden,
    load,
    real_model,
    transplant,
    write_json,
)

pytestmark = pytest.mark.heavy

WORDS = " the end of the winter"
"""Each is one token in all of these tokenizers."""


def tokens_of(tokenizer, *texts):
    return tokenizer.convert_ids_to_tokens(tokenizer.encode(*texts))


def stops_at(model, id_):
    made = model.generate(
        torch.tensor([[9]]), max_new_tokens=3, prefix_allowed_tokens_fn=lambda *_: [id_]
    )
    return made.tolist() == [[9, id_]]


@pytest.mark.parametrize(("name", "other"), [(T5, GPT2), (BERT, GPT2), (GPT2, T5), (GPT2, BERT)])
def test_a_swap_keeps_the_models_framing_and_its_rows(tiny, out, name, other):
    report = transplant(tiny(name), out, new=real_model(other), init="mean")

    assert hidden(WORDS, *load(out)).equal(hidden(WORDS, *load(tiny(name))))
    old, new = load(tiny(name))[1], load(out)[1]
    assert new(WORDS, WORDS).get("token_type_ids") == old(WORDS, WORDS).get("token_type_ids")
    example = report.vocabularies["tokenizer"].example
    assert example.old == tokens_of(old, example.text)
    assert example.new == tokens_of(new, example.text)


@pytest.mark.parametrize("name", [T5, ROBERTA])
@pytest.mark.parametrize("key", ["extend", "retain"])
def test_a_corpus_and_special_tokens_leave_the_framing_alone(tiny, tmp_path, out, name, key):
    (tmp_path / "corpus.txt").write_text(f"{WORDS}\n" + "zorblax quuxify\n" * 9)
    change = {"corpus": tmp_path / "corpus.txt"} | ({"num_tokens": 3} if key == "extend" else {})

    transplant(tiny(name), out, **{key: change}, add=[{"token": "<x>", "special": True}])

    assert hidden(WORDS, *load(out)).equal(hidden(WORDS, *load(tiny(name))))


@pytest.mark.parametrize("entry", [{"token": "<extra_id_0>"}, {"token": "<x>", "like": "the"}])
def test_a_role_cannot_put_another_row_around_the_text(tiny, out, entry):
    with pytest.raises(warmstart.UnsupportedError, match="trained on `TEXT </s>`"):
        transplant(tiny(T5), out, add=[entry | {"role": "eos"}])


def test_an_old_stop_token_that_survives_a_swap_still_stops(tiny, tmp_path, out):
    tokenizer = transformers.AutoTokenizer.from_pretrained(real_model(SMOL_CHAT))
    tokenizer.add_special_tokens({"eos_token": "<|done|>"})
    tokenizer.save_pretrained(tmp_path / "new")

    report = transplant(tiny(SMOL_CHAT), out, new=tmp_path / "new").vocabularies["tokenizer"]

    model, new = load(out)
    assert (report.num_old, report.num_present, report.num_missing) == (49_152, 49_152, 1)
    assert new.eos_token == "<|done|>" and not stops_at(model, 99)
    assert all(stops_at(model, id_) for id_ in new.encode("<|im_end|><|done|>"))


def test_the_old_stop_token_outlasts_a_trim_with_a_new_one(tiny, tmp_path, out):
    (tmp_path / "corpus.txt").write_text(TEXT)

    result = command(
        "transplant", tiny(SMOL_CHAT), out, "--retain-from", tmp_path / "corpus.txt",
        "--eos", "<|done|>",
    )  # fmt: skip

    model, new = load(out)
    assert all(stops_at(model, id_) for id_ in new.encode("<|im_end|><|done|>"))
    assert "before  We Ġread Ġabout" in result.out and "after   " in result.out


@pytest.mark.parametrize("name", [SMOL_CHAT, BERT, T5, LLAMA])
def test_a_trim_keeps_the_tokens_around_the_messages_of_a_chat(tiny, tmp_path, out, name):
    source = shutil.copytree(tiny(name), tmp_path / "source")
    if name != SMOL_CHAT:
        (source / "chat_template.jinja").write_text(
            "{% for m in messages %}{{ m.role + ' writes:\\n' + m.content }} Finished.\n"
            "{% endfor %}"
        )
    (tmp_path / "corpus.txt").write_text("a")
    chat = [{"role": role, "content": "a"} for role in ("user", "assistant", "system")]

    transplant(source, out, retain={"corpus": tmp_path / "corpus.txt"})

    old, new = (transformers.AutoTokenizer.from_pretrained(folder) for folder in (source, out))
    text = old.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert new.tokenize(text) == old.tokenize(text)


@pytest.mark.parametrize("entry", [{"token": "<|done|>", "role": "eos"}, "C++20", " zorblax"])
def test_the_sentence_shows_an_added_token_of_any_kind(tiny, out, entry):
    report = transplant(tiny(SMOL_CHAT), out, add=[entry], init="mean")

    example = report.vocabularies["tokenizer"].example
    old, new = (transformers.AutoTokenizer.from_pretrained(f) for f in (tiny(SMOL_CHAT), out))
    assert example.old == tokens_of(old, example.text) != example.new
    assert example.new == tokens_of(new, example.text)


@pytest.mark.parametrize("model_type", ["olmo_hybrid", "qwen2"])
def test_a_tokenizer_splits_text_as_it_did_in_its_own_folder(tiny, tmp_path, out, model_type):
    home = tmp_path / "home"
    home.mkdir()
    shutil.copyfile(real_model(SMOL) / "tokenizer.json", home / "tokenizer.json")
    write_json(home / "tokenizer_config.json", {"tokenizer_class": "GPT2Tokenizer"})
    write_json(home / "config.json", {"model_type": model_type})

    transplant(tiny(GPT2), out, new=home, init="mean")

    assert load(out)[1].encode(TEXT) == transformers.AutoTokenizer.from_pretrained(home).encode(
        TEXT
    )


@pytest.mark.parametrize(("model_type", "other"), [("qwen2", GPT2), ("olmo2", BERT)])
def test_a_model_type_does_not_force_its_class_on_a_new_tokenizer(
    tiny, tmp_path, out, model_type, other
):
    source = shutil.copytree(tiny(SMOL), tmp_path / "source")
    edit_json(source / "config.json", model_type=model_type)

    transplant(source, out, new=real_model(other), init="mean")
    transplant(out, tmp_path / "again", add=["zorblax"], init="mean")

    wanted = transformers.AutoTokenizer.from_pretrained(real_model(other)).tokenize(TEXT)
    for folder in (out, tmp_path / "again"):
        assert transformers.AutoTokenizer.from_pretrained(folder).tokenize(TEXT) == wanted
