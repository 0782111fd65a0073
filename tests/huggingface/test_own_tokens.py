"""Extending, trimming and adding to a model's own tokenizer, judged by transformers."""

import inspect
import json
import shutil
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import warmstart
from tests.cli.running import warmstart as command
from tests.huggingface.models import (
    BART,
    BERT,
    GPT2,
    LLAMA,
    PYTHIA,
    SMOL_CHAT,
    T5,
    TEXT,
    edit_json,
    hidden,
    load,
    outputs_on,
    transplant,
)
from tests.support.recipes import run_example

pytestmark = pytest.mark.heavy

CODE = inspect.getsource(textwrap)
HEAD = CODE[: CODE.index("\n", 200)]
GREEK = "Ο φαροφύλακας μέτρησε τα πλοία εκείνο τον χειμώνα.\n"
THAI = "ผู้ดูแลประภาคารนับเรือ 2024\n"
TEMPLATE = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|bot|>"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text(CODE + GREEK + THAI * 30, encoding="utf-8")
    return path


def rows(model):
    return model.get_input_embeddings().weight.detach()


@pytest.mark.parametrize("name", [GPT2, PYTHIA, LLAMA, BERT, T5])
def test_learned_tokens_are_reachable_and_old_ids_stay(tiny, corpus, out, name):
    report = transplant(tiny(name), out, extend={"corpus": corpus, "num_tokens": 150})

    (old_model, old), (model, new) = load(tiny(name)), load(out)
    assert len(new) == len(old) + 150 and old.get_vocab().items() <= new.get_vocab().items()
    assert torch.equal(rows(model)[: len(old)], rows(old_model)[: len(old)])
    cut = new.backend_tokenizer.model.tokenize
    for id_ in range(len(old), len(new)):
        assert [token.id for token in cut(new.convert_ids_to_tokens(id_))] == [id_]
    before, after = (t.encode(CODE, add_special_tokens=False) for t in (old, new))
    assert len(after) < 0.95 * len(before) and len(set(after) - set(before)) > 60
    assert new.decode(new.encode(THAI.strip()), skip_special_tokens=True).endswith("อ 2024")
    if name not in (BERT, T5):  # Those gain letters too.
        text = corpus.read_text(encoding="utf-8")
        assert new.decode(after) == old.decode(before)
        saved = 1 - len(new.encode(text)) / len(old.encode(text))
        assert report.vocabularies["tokenizer"].tokens_saved == pytest.approx(saved, abs=0.01)
    assert outputs_on(HEAD, model, new).logits.isfinite().all()


def test_sentencepiece_gains_letters_and_keeps_its_digits_apart(tiny, corpus, out):
    transplant(tiny(LLAMA), out, extend={"corpus": corpus, "num_tokens": 150})

    _, new = load(out)
    assert new.tokenize(f"a\n{THAI}")[2:] == [THAI.split()[0], "▁", *"2024", "<0x0A>"]


@pytest.mark.parametrize("name", [GPT2, PYTHIA, LLAMA, BERT, T5])
def test_a_corpus_is_split_as_before_and_other_text_is_not_lost(tiny, corpus, out, name):
    report = transplant(tiny(name), out, retain={"corpus": corpus}).vocabularies["tokenizer"]

    (old_model, old), (model, new) = load(tiny(name)), load(out)
    assert report.coverage == 1 and len(new) == len(rows(model)) < min(3000, len(old))
    for text in (corpus.read_text(encoding="utf-8"), *CODE.splitlines()):
        assert new.tokenize(text) == old.tokenize(text)
    assert torch.equal(hidden(HEAD, model, new), hidden(HEAD, old_model, old))
    for word in f"{TEXT} Zoë’s façade — 5 € à Århus ψυχή".split():
        assert new.decode(new.encode(word)) == old.decode(old.encode(word))


@pytest.mark.parametrize("name", [GPT2, BERT, T5])
def test_a_size_is_met_exactly_with_the_most_useful_tokens(tiny, corpus, tmp_path, name):
    with pytest.raises(warmstart.VocabSizeError, match="or more") as refusal:
        transplant(tiny(name), tmp_path / "none", retain={"corpus": corpus, "num_tokens": 9})
    least = int(str(refusal.value).split()[-3])
    _, old = load(tiny(name))
    before, coverages = old.encode(corpus.read_text(encoding="utf-8")), []
    before = old.convert_ids_to_tokens(before)

    for size in (least + 300, 5000):
        out = tmp_path / str(size)
        report = transplant(tiny(name), out, retain={"corpus": corpus, "num_tokens": size})

        model, new = load(out)
        assert len(new) == len(rows(model)) == size
        assert new.decode(new.encode(CODE + TEXT)) == old.decode(old.encode(CODE + TEXT))
        kept = new.get_vocab()
        coverages.append(report.vocabularies["tokenizer"].coverage)
        assert coverages[-1] == pytest.approx(np.mean([t in kept for t in before]), abs=0.01)
    assert 0.7 < coverages[0] < coverages[1] == 1
    assert new.tokenize(" people") == old.tokenize(" people") and "[unused7]" not in kept


def test_trimming_extending_and_adding_combine(tiny, corpus, tmp_path, out):
    (tmp_path / "prose.txt").write_text(TEXT)
    (tmp_path / "terms.txt").write_text("zorblax\n elephant\n")
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    prose = f"{{corpus: {tmp_path}/p*.txt, num_tokens: 600}}"

    result = command(
        "transplant", tiny(GPT2), out, "--retain-from", prose,
        "--extend-from", corpus, "--num-tokens", 300, "--add-tokens", tmp_path / "terms.txt",
        "--add-special", "<|user|>", "--eos", "<|end|>", "--pad", "<pad>",
        "--chat-template", tmp_path / "chat.jinja",
    )  # fmt: skip

    assert "cover 100.00%" in result.out and "writes '<|bot|>', which" in result.err, result.err
    (old_model, old), (model, new) = load(tiny(GPT2)), load(out)
    assert len(new) == 600 + 300 + 4 and new.tokenize(" elephant") == old.tokenize(" elephant")
    was = old.get_vocab()
    shared = {id_: was[token] for token, id_ in new.get_vocab().items() if token in was}
    assert sum(id_ >= 600 for id_ in shared) > 100
    assert torch.equal(rows(model)[list(shared)], rows(old_model)[list(shared.values())])
    chat = new.apply_chat_template([{"role": "user", "content": "zorblax"}])["input_ids"]
    assert chat[:3] == [901, 900, 902] and (new.eos_token_id, new.pad_token_id) == (902, 903)
    assert model.config.pad_token_id == model.generation_config.pad_token_id == 903


def test_no_token_is_learned_that_an_added_one_would_cut(tiny, tmp_path, out):
    text = "<|user|>the zorblaxes and a quuxling<|done|>" * 9
    (tmp_path / "chat.txt").write_text(text)
    add = ["zorblax", {"token": "<|user|>", "special": True}, {"token": "<|done|>", "role": "eos"}]

    transplant(tiny(GPT2), out, extend={"corpus": tmp_path / "chat.txt", "num_tokens": 50}, add=add)

    _, new = load(out)
    learned = new.convert_ids_to_tokens(range(50257, len(new) - 3))
    assert learned[-1] == "Ġquuxling" and all(token in "Ġquuxling" for token in learned)


def test_the_word_none_is_no_unknown_token(tiny, tmp_path, out):
    (tmp_path / "code.py").write_text("x=None\n")

    add = [{"token": "<unk>", "role": "unk"}]
    report = transplant(tiny(GPT2), out, retain={"corpus": tmp_path / "code.py"}, add=add)

    assert not report.warnings and load(out)[1].unk_token == "<unk>"


def test_the_examples_run(tiny, tmp_path):
    model = {"distilbert/distilgpt2": str(tiny(GPT2))}
    run_example("corpus.md", tmp_path, replace=model)
    run_example("corpus.md", tmp_path, "Trimming", "Special tokens", "As a job", replace=model)

    assert len(load(tmp_path / "build" / "small")[1]) == 8000
    assert len(load(tmp_path / "build" / "all")[1]) == 8000 + 200 + 3


def test_special_tokens_start_apart_and_like_what_they_name(tiny, out):
    add = [{"token": f"<|{name}|>", "special": True} for name in "abc"]
    add += [{"token": f"<|{name}|>", "special": True, "like": "<|im_start|>"} for name in "de"]
    add += ["plainword", {"token": "kitteh", "like": " cat"}]

    report = transplant(tiny(SMOL_CHAT), out, add=add)

    model, new = load(out)
    ids = new.encode("<|a|><|b|><|c|><|d|><|e|>plainwordkitteh")
    assert ids == list(range(len(new) - 7, len(new))) and set(ids[:5]) <= set(new.all_special_ids)
    assert new.decode(ids, skip_special_tokens=True) == "plainwordkitteh"
    table, (start, cat) = rows(model), new.encode("<|im_start|> cat")
    assert len(table[ids].unique(dim=0)) == report.vocabularies["tokenizer"].num_missing == 7
    assert torch.equal(table[[ids[3], ids[6]]], table[[start, cat]])
    assert torch.cosine_similarity(table[ids[4]], table[start], dim=0) > 0.99


@pytest.mark.parametrize("token", ["<|done|>", "<|endoftext|>"])
def test_a_new_end_of_text_stops_and_so_does_the_old_one(tiny, out, token):
    transplant(tiny(SMOL_CHAT), out, add=[{"token": token, "role": "eos"}], init="mean")

    model, new = load(out)
    assert new.eos_token == token
    for stop in new.convert_tokens_to_ids([token, "<|im_end|>"]):

        def only(batch, ids, stop=stop):
            return [stop]

        made = model.generate(torch.tensor([[9]]), max_new_tokens=5, prefix_allowed_tokens_fn=only)
        assert made.tolist() == [[9, stop]]


@pytest.mark.parametrize(
    ("name", "role"), [(LLAMA, "bos"), (BART, "eos"), (T5, "eos"), (BERT, "cls")]
)
def test_a_token_that_takes_over_the_framing_changes_no_output(tiny, out, name, role):
    transplant(tiny(name), out, add=[{"token": "<new>", "role": role}])

    (old_model, old), (model, new) = load(tiny(name)), load(out)
    assert new.encode(TEXT)[-1 if role == "eos" else 0] == len(old) == len(new) - 1
    assert set(old.all_special_ids) < set(new.all_special_ids)
    assert torch.equal(hidden(TEXT, model, new), hidden(TEXT, old_model, old))


def test_padding_with_the_end_of_text_needs_no_row(tiny, out):
    report = transplant(tiny(GPT2), out, add=[{"token": "<|endoftext|>", "role": "pad"}])

    model, new = load(out)
    assert report.vocabularies["tokenizer"].num_missing == 0 and not report.warnings
    assert new(["a", "a b"], padding=True)["input_ids"][0][1] == model.config.pad_token_id == 50256


def test_a_template_replaces_the_default_one_wherever_it_is_stored(tiny, tmp_path, out):
    source = Path(shutil.copytree(tiny(LLAMA), tmp_path / "source"))
    named = [{"name": name, "template": "{{ 'old' }}"} for name in ("default", "tool_use")]
    edit_json(source / "tokenizer_config.json", chat_template=named)
    (source / "chat_template.json").write_text(json.dumps({"chat_template": "{{ 'old' }}"}))
    template = "{% generation %}{{ messages[0].content }}{% endgeneration %}!"

    transplant(source, out, chat_template=template)

    _, new = load(out)
    chat = [{"role": "user", "content": "hi"}]
    assert new.apply_chat_template(chat, tokenize=False) == "hi!"
    assert new.apply_chat_template(chat, tokenize=False, chat_template="tool_use") == "old"
    assert not (out / "chat_template.json").exists()
