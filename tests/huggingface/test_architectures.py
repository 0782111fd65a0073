"""Real architectures with their real tokenizers, judged by transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers

import warmstart
from tests.huggingface.models import (
    BART,
    BERT,
    GPT2,
    PYTHIA,
    ROBERTA,
    SMOL,
    SMOL_CHAT,
    T5,
    TEXT,
    XLM_ROBERTA,
    edit_json,
    load,
    outputs_on,
    read_json,
    real_model,
    save_tiny_model,
    tensors_of,
    transplant,
    write_json,
)
from tests.support.jobs import verify

pytestmark = pytest.mark.heavy


FAMILIES = [GPT2, SMOL, PYTHIA, BERT, ROBERTA, T5, BART]
NEW_WORDS = ["zorblax", "quuxification", "Snarkleberry"]


@pytest.mark.parametrize("name", FAMILIES)
def test_added_tokens_leave_old_logits_on_old_text_alone(tiny, out, name):
    report = transplant(tiny(name), out, add=NEW_WORDS).vocabularies["tokenizer"]

    (old, old_tokenizer), (new, new_tokenizer) = load(tiny(name)), load(out)
    count = len(old_tokenizer)
    assert report.num_new == len(new_tokenizer) == count + 3
    # This BART has no row for <mask>, its last token.
    assert report.num_present == report.num_old == count - (name == BART)
    assert new.config.vocab_size == report.num_rows == max(old.config.vocab_size, count + 3)
    for id_, word in enumerate(NEW_WORDS, count):
        assert new_tokenizer.encode(word, add_special_tokens=False) == [id_]
    assert new_tokenizer(TEXT) == old_tokenizer(TEXT)
    before, after = outputs_on(TEXT, old, old_tokenizer), outputs_on(TEXT, new, new_tokenizer)
    torch.testing.assert_close(
        after.logits[..., : report.num_old], before.logits[..., : report.num_old]
    )
    assert after.logits.isfinite().all()


@pytest.mark.parametrize("name", FAMILIES)
def test_its_own_tokenizer_changes_no_tensor_and_no_config(tiny, out, name):
    report = transplant(tiny(name), out, new=real_model(name)).vocabularies["tokenizer"]

    assert (report.num_missing, report.num_dropped) == (0, 0)
    before, after = tensors_of(tiny(name)), tensors_of(out)
    assert {n: a.tobytes() for n, a in after.items()} == {n: a.tobytes() for n, a in before.items()}
    assert read_json(out / "config.json") == read_json(tiny(name) / "config.json")


@pytest.mark.parametrize(
    ("name", "other"),
    [(GPT2, BERT), (SMOL, GPT2), (PYTHIA, T5), (BERT, ROBERTA), (ROBERTA, T5), (BART, SMOL)],
)
def test_a_swapped_model_loads_and_splits_text_as_the_new_tokenizer_does(tiny, out, name, other):
    transplant(tiny(name), out, new=real_model(other))

    (old, old_tokenizer), (new, tokenizer) = load(tiny(name)), load(out)
    wanted = transformers.AutoTokenizer.from_pretrained(real_model(other))
    assert tokenizer.tokenize(TEXT) == wanted.tokenize(TEXT)
    assert wanted.get_vocab().items() <= tokenizer.get_vocab().items()
    assert len(tokenizer.encode("")) == len(old_tokenizer.encode(""))
    assert new.config.vocab_size == len(tokenizer)
    assert ("token_type_ids" in tokenizer(TEXT)) == (name == BERT)
    ends = (tokenizer.eos_token_id, tokenizer.sep_token_id)
    assert getattr(new.config, "eos_token_id", None) in (*ends, None)
    (old_id,) = old_tokenizer.encode(" winter", add_special_tokens=False)
    (new_id,) = tokenizer.encode(" winter", add_special_tokens=False)
    for table in ("get_input_embeddings", "get_output_embeddings"):
        assert getattr(new, table)().weight[new_id].equal(getattr(old, table)().weight[old_id])
    assert outputs_on(TEXT, new, tokenizer).logits.isfinite().all()


def test_matches_are_by_bytes_and_the_end_of_text_by_role(tiny, out):
    report = transplant(tiny(GPT2), out, new=real_model(T5), init="mean")

    assert report.vocabularies["tokenizer"].matches == {"bytes": 18_866, "role": 1, "name": 0}
    assert read_json(out / "generation_config.json")["eos_token_id"] == 1
    table = "transformer.wte.weight"
    assert (tensors_of(out)[table][1] == tensors_of(tiny(GPT2))[table][50256]).all()


def test_roles_win_over_names_and_the_chat_template_comes_along(tiny, out):
    transplant(tiny(SMOL), out, new=real_model(SMOL_CHAT))

    model, tokenizer = load(out)
    assert (model.config.bos_token_id, model.config.eos_token_id) == (1, 2)
    old = tensors_of(tiny(SMOL))["model.embed_tokens.weight"]
    assert (tensors_of(out)["model.embed_tokens.weight"][:4] == old[[0, 0, 0, 3]]).all()
    chat = tokenizer.apply_chat_template([{"role": "user", "content": "Hi"}], tokenize=False)
    assert chat.endswith("<|im_start|>user\nHi<|im_end|>\n")


def test_a_decoder_keeps_the_token_that_it_starts_from(tiny, out):
    report = transplant(tiny(T5), out, new=real_model(GPT2))

    model, tokenizer = load(out)
    assert model.config.decoder_start_token_id == tokenizer.pad_token_id == 50258
    assert model.config.pad_token_id == 50258 == model.config.vocab_size - 1
    assert (tensors_of(out)["shared.weight"][-1] == tensors_of(tiny(T5))["shared.weight"][0]).all()
    assert any("needs '<pad>'" in warning for warning in report.warnings)
    assert model.generate(**tokenizer(TEXT, return_tensors="pt"), max_new_tokens=2)[0, 0] == 50258


def test_positions_move_with_robertas_padding_id(tiny, out):
    transplant(tiny(ROBERTA), out, new=real_model(BERT), init="mean")

    (old, old_tokenizer), (new, tokenizer) = load(tiny(ROBERTA)), load(out)
    assert (new.config.pad_token_id, new.config.max_position_embeddings) == (0, 513)
    text = " the keeper of the winter"
    before, after = outputs_on(text, old, old_tokenizer), outputs_on(text, new, tokenizer)
    assert after.hidden_states[-1].equal(before.hidden_states[-1])


def test_positions_move_in_both_halves_of_a_model_made_of_two_robertas(tiny, tmp_path, out):
    halves = [transformers.AutoConfig.from_pretrained(tiny(ROBERTA)) for _ in range(2)]
    config = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(*halves)
    config.pad_token_id, config.decoder_start_token_id = 1, 0
    transformers.EncoderDecoderModel(config).save_pretrained(tmp_path / "pair")
    transformers.AutoTokenizer.from_pretrained(tiny(ROBERTA)).save_pretrained(tmp_path / "pair")
    transplant(tmp_path / "pair", out, new=real_model(BERT), init="mean")

    text = " the keeper of the winter"
    before, after = (outputs_on(text, *load(folder)) for folder in (tmp_path / "pair", out))
    assert after.encoder_hidden_states[-1].equal(before.encoder_hidden_states[-1])
    assert after.decoder_hidden_states[-1].equal(before.decoder_hidden_states[-1])


def test_roberta_refuses_a_tokenizer_without_padding(tiny, out):
    with pytest.raises(
        warmstart.WarmstartError, match="positions from pad_token_id.*has a padding"
    ):
        transplant(tiny(ROBERTA), out, new=real_model(GPT2))


@pytest.mark.parametrize("name", [PYTHIA, BERT, ROBERTA, T5])
def test_a_trimmed_model_sees_its_text_as_before(tiny, out, name):
    check_trimming(tiny(name), out, TEXT + "  Ça va?   日本語 🙂")


@pytest.mark.parametrize("name", [GPT2, XLM_ROBERTA])
def test_the_real_model_trimmed_gives_the_same_hidden_states(out, name):
    source, text = real_model(name, "model.safetensors"), TEXT + " Ça va? Привет, 日本語 🙂"
    check_trimming(source, out, text, lambda folder: transformers.AutoModel.from_pretrained(folder))
    shutil.rmtree(out)


def check_trimming(source, out, text, load_model=lambda folder: load(folder)[0]):
    old_tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokens = old_tokenizer.convert_ids_to_tokens(old_tokenizer.encode(text))

    transplant(source, out, retain=tokens)

    new, tokenizer = load_model(out), transformers.AutoTokenizer.from_pretrained(out)
    assert new.config.vocab_size == len(tokenizer) < 1000
    assert tokenizer.convert_ids_to_tokens(tokenizer.encode(text)) == tokens
    plain = transformers.PreTrainedTokenizerFast(tokenizer_file=str(out / "tokenizer.json"))
    assert plain.encode(text) == tokenizer.encode(text)
    assert max(tokenizer.encode("Jazz quixotically vexed")) < len(tokenizer)
    before, after = (
        outputs_on(text, load_model(source), old_tokenizer),
        outputs_on(text, new, tokenizer),
    )
    states = "decoder_hidden_states" if new.config.is_encoder_decoder else "hidden_states"
    assert after[states][-1].equal(before[states][-1])


def test_a_width_or_position_count_equal_to_the_vocabulary_is_left_alone(tiny, tmp_path, out):
    source = tmp_path / "clash"
    transplant(tiny(GPT2), source, retain=["Ġthe", "Ġwinter", "Ġwinters"])
    size = read_json(source / "config.json")["vocab_size"]
    config = transformers.AutoConfig.from_pretrained(source, n_positions=size, n_inner=size)
    transformers.GPT2LMHeadModel(config).save_pretrained(source)

    report = transplant(source, out, add=NEW_WORDS)

    assert [t.name for t in report.tensors if t.action != "copied"] == ["transformer.wte.weight"]
    assert not report.warnings
    assert load(out)[0].config.vocab_size == size + 3


def test_shards_keep_their_names_and_the_index_its_sums(tmp_path, out):
    source = save_tiny_model(PYTHIA, tmp_path / "sharded", max_shard_size="1MB")

    transplant(source, out, new=real_model(SMOL), init="pieces")

    index, tensors = read_json(out / "model.safetensors.index.json"), tensors_of(out)
    assert index["weight_map"] == read_json(source / "model.safetensors.index.json")["weight_map"]
    assert index["metadata"]["total_size"] == sum(array.nbytes for array in tensors.values())
    assert index["metadata"]["total_parameters"] == load(out)[0].num_parameters()


@pytest.mark.parametrize("shards", [1, 2])
def test_pytorch_weights_become_the_same_safetensors(tiny, tmp_path, out, shards):
    source = shutil.copytree(tiny(BERT), tmp_path / "bin")
    state = load(source)[0].state_dict()
    (source / "model.safetensors").unlink()
    files = {key: f"pytorch_model-{n % shards}.bin" for n, key in enumerate(state)}
    if shards == 1:
        torch.save(state, source / "pytorch_model.bin")
    else:
        for file in set(files.values()):
            torch.save({key: state[key] for key in state if files[key] == file}, source / file)
        write_json(source / "pytorch_model.bin.index.json", {"weight_map": files})

    transplant(source, out, add=NEW_WORDS)

    transplant(tiny(BERT), tmp_path / "expected", add=NEW_WORDS)
    found = tensors_of(out)
    assert all((found[n] == array).all() for n, array in tensors_of(tmp_path / "expected").items())
    assert np.array_equal(found["cls.predictions.decoder.bias"], found["cls.predictions.bias"])
    assert not list(out.glob("*.bin*"))
    load(out)


@pytest.mark.parametrize(
    ("name", "files"),
    [
        (GPT2, ["vocab.json", "merges.txt"]),
        (ROBERTA, ["vocab.json", "merges.txt"]),
        (BERT, ["vocab.txt"]),
    ],
)
def test_a_tokenizer_from_before_tokenizer_json_is_read(tiny, tmp_path, out, name, files):
    source = shutil.copytree(tiny(name), tmp_path / "older")
    (source / "tokenizer.json").unlink()
    for file in files:
        shutil.copyfile(real_model(name, file) / file, source / file)

    transplant(source, out, add=NEW_WORDS)

    wanted = transformers.AutoTokenizer.from_pretrained(tiny(name))
    plain = transformers.PreTrainedTokenizerFast(tokenizer_file=str(out / "tokenizer.json"))
    for tokenizer in (plain, load(out)[1]):
        assert tokenizer.encode(TEXT) == wanted.encode(TEXT)
        assert len(tokenizer) == len(wanted) + 3
    assert not any((out / file).exists() for file in files)


def test_a_trainers_optimizer_follows_and_training_resumes(tiny, tmp_path, out):
    source = shutil.copytree(tiny(GPT2), tmp_path / "checkpoint-1")
    model, tokenizer = load(source)

    def step(model, optimizer):
        ids = tokenizer(TEXT, return_tensors="pt")["input_ids"]
        model(ids, labels=ids).loss.backward()
        optimizer.step()

    optimizer = torch.optim.AdamW(model.parameters())
    step(model, optimizer)
    torch.save(optimizer.state_dict(), source / "optimizer.pt")
    (source / "trainer_state.json").write_text('{"global_step": 1}')

    transplant(source, out, add=NEW_WORDS)

    old, new = optimizer.state_dict()["state"][0], torch.load(out / "optimizer.pt")
    for moment in ("exp_avg", "exp_avg_sq"):
        assert new["state"][0][moment].equal(torch.cat([old[moment], torch.zeros(3, 16)]))
    assert read_json(out / "trainer_state.json") == {"global_step": 1}
    model = load(out)[0]
    optimizer = torch.optim.AdamW(model.parameters())
    optimizer.load_state_dict(new)
    step(model, optimizer)
    assert verify(out).compared_with_source


def test_the_weights_that_the_config_names_are_read_and_still_load(tiny, tmp_path, out):
    source = shutil.copytree(tiny(GPT2), tmp_path / "source")
    (source / "model.safetensors").rename(source / "mine.safetensors")
    (source / "model.safetensors").write_text("not these")
    edit_json(source / "config.json", transformers_weights="mine.safetensors")

    transplant(source, out, add=NEW_WORDS)

    assert len(load(out)[0].get_input_embeddings().weight) == 50_260


def test_a_classifier_finds_the_end_of_a_text_by_the_new_padding(tiny, tmp_path, out):
    source = shutil.copytree(tiny(GPT2), tmp_path / "source")
    edit_json(source / "config.json", pad_token_id=0)
    edit_json(source / "tokenizer_config.json", pad_token="<|endoftext|>")

    transplant(source, out, new=real_model(SMOL_CHAT), init="mean")

    model = transformers.AutoModelForSequenceClassification.from_pretrained(out)
    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    padded, alone = (
        model(**tokenizer(texts, padding=True, return_tensors="pt")).logits[0]
        for texts in (["A ship", TEXT], ["A ship"])
    )
    torch.testing.assert_close(padded, alone)


def test_adafactors_state_follows_and_training_resumes(tiny, tmp_path, out):
    source = shutil.copytree(tiny(T5), tmp_path / "checkpoint-1")

    def step(folder, state=None):
        model, tokenizer = load(folder)
        optimizer = transformers.Adafactor(model.parameters())
        if state:
            optimizer.load_state_dict(state)
        outputs = tokenizer(TEXT, return_tensors="pt")["input_ids"]
        model(outputs, labels=outputs).loss.backward()
        optimizer.step()
        assert all(parameter.isfinite().all() for parameter in model.parameters())
        return optimizer.state_dict()

    old = step(source)
    torch.save(old, source / "optimizer.pt")

    transplant(source, out, new=real_model(GPT2), init="mean")

    new = torch.load(out / "optimizer.pt")
    before, after = (state["state"][0]["exp_avg_sq_row"] for state in (old, new))
    assert after[load(out)[1].encode(" winter")[0]] == before[load(source)[1].encode("winter")[0]]
    step(out, new)
