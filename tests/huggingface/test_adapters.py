"""An adapter follows its new base: old tokens stay adapted, and new ones are the base's."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import save_file

import warmstart
from tests.huggingface.models import (
    EMBEDDING,
    TOY_MERGES,
    TOY_ROWS,
    edit_json,
    load,
    read_json,
    tensors_of,
    transplant,
    write_json,
    write_tokenizer,
    write_toy,
)
from tests.support.recipes import run_example
from warmstart._job.settings import Settings
from warmstart._run.job import run_job
from warmstart._run.verify import verify

OLD_IDS = [0, *range(1, 10), 10, 11]
NEW_IDS = [1, *range(2, 11), 14, 11]
FRESH = [0, 12, 13]
"""Where the toy's tokens are in the other tokenizer, and that one's own: <pad>, ef and cdef."""
TABLES = ["embed_tokens", "lm_head"]
ADAPTERS = {
    "layers only": {},
    "modules to save": {"modules_to_save": TABLES},
    "lora": {"target_modules": ["q_proj", *TABLES]},
    "dora": {"target_modules": ["q_proj", "lm_head"], "use_dora": True},
    "trainable tokens": {"trainable_token_indices": [10, 2]},
    "trainable tokens of each": {
        "trainable_token_indices": {"embed_tokens": [10], "lm_head": [0, 3]}
    },
}


@pytest.fixture(scope="module", params=["tied", "untied"])
def bases(request, tmp_path_factory):
    """A model, and its transplant to the other tokenizer."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("bases")
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=2, vocab_size=TOY_ROWS, bos_token_id=None, eos_token_id=0,
        tie_word_embeddings=request.param == "tied",
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "old")
    write_tokenizer(folder / "old", TOY_MERGES)
    merges = ("c d", "e f", "cd ef", "a b")
    other = write_tokenizer(folder / "other", merges, ("<pad>", "<eos>"), pad_token="<pad>")
    transplant(folder / "old", folder / "new", new=other)
    return folder / "old", folder / "new"


def trained(base, settings, grown=0):
    import peft
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(str(base))
    if grown:
        model.resize_token_embeddings(TOY_ROWS + grown, mean_resizing=False)
    if isinstance(settings, dict):
        settings = peft.LoraConfig(**{"r": 2, "target_modules": ["q_proj"]} | settings)
    settings.task_type = "CAUSAL_LM"
    model = peft.get_peft_model(model, settings)
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += tensor.requires_grad * 0.1 * torch.randn_like(tensor)
    return model.eval()


def loaded(folder):
    """From the adapter alone, which must lead PEFT to its base."""
    import peft

    return peft.AutoPeftModelForCausalLM.from_pretrained(str(folder)).eval()


def logits_of(model, ids):
    import torch

    with torch.no_grad():
        return model(input_ids=torch.tensor([ids])).logits[0]


def check_follows(model, out, new_base):
    import torch
    import transformers

    new, base = loaded(out), transformers.AutoModelForCausalLM.from_pretrained(new_base)
    expected = logits_of(model, OLD_IDS)[:, OLD_IDS]
    torch.testing.assert_close(logits_of(new, NEW_IDS)[:, NEW_IDS], expected)
    ids, states = torch.tensor(FRESH), torch.randn(5, 16)
    torch.testing.assert_close(new.get_input_embeddings()(ids), base.get_input_embeddings()(ids))
    heads = (each.get_output_embeddings()(states)[:, FRESH] for each in (new, base))
    torch.testing.assert_close(*heads)


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("with_tables", [False, True])
@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_follows_its_base(bases, kind, with_tables, tmp_path, out):
    model = trained(bases[0], ADAPTERS[kind])
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=with_tables)

    report = transplant(tmp_path / "adapter", out, new=bases[1])

    check_follows(model, out, bases[1])
    assert report.warnings == []
    assert verify(str(out), Settings()).compared_with_source
    example = report.vocabularies["tokenizer"].example
    assert example.new == load(bases[1])[1].tokenize(example.text, add_special_tokens=True)


@pytest.mark.heavy
def test_trainable_tokens_alone_in_a_torch_file_lose_only_the_dropped(bases, tmp_path, out):
    import peft

    model = trained(bases[0], peft.TrainableTokensConfig(token_indices=[13, 10, 0]))
    model.save_pretrained(tmp_path / "adapter", safe_serialization=False)

    report = transplant(tmp_path / "adapter", out, new=bases[1])

    check_follows(model, out, bases[1])
    assert read_json(out / "adapter_config.json")["token_indices"] == [14, 1]
    assert "'abcd'" in report.warnings[0]


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_keeps_its_own_tokens_roles_template_and_optimizer(bases, tmp_path, out):
    import torch
    import transformers

    model, adapter = trained(bases[0], ADAPTERS["modules to save"], grown=1), tmp_path / "adapter"
    optimizer = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
    model(input_ids=torch.tensor([[2, 14, 3]]), labels=torch.tensor([[2, 14, 3]])).loss.backward()
    optimizer.step()
    model.save_pretrained(adapter, save_embedding_layers=False)
    torch.save(optimizer.state_dict(), adapter / "optimizer.pt")
    tokenizer = transformers.AutoTokenizer.from_pretrained(bases[0])
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.chat_template = "{{ messages[0].content }}<end>"
    tokenizer.save_pretrained(adapter)
    with pytest.raises(warmstart.DroppedError, match="'<end>' added"):
        transplant(adapter, out, new=bases[1])

    transplant(bases[1], tmp_path / "base", add=["<end>"])
    transplant(adapter, out, new=tmp_path / "base")

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    ids = tokenizer.apply_chat_template([{"role": "user", "content": "ab"}])["input_ids"]
    assert ids == [14, 15] and tokenizer.eos_token_id == 15
    before, after = logits_of(model, [10, 14]), logits_of(loaded(out), ids)
    torch.testing.assert_close(after[:, [*NEW_IDS, 15]], before[:, [*OLD_IDS, 14]])
    old, new = optimizer.state_dict()["state"][0], torch.load(out / "optimizer.pt")["state"][0]
    assert torch.equal(new["exp_avg"][[*NEW_IDS, 15]], old["exp_avg"][[*OLD_IDS, 14]])


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("bases", ["tied"], indirect=True)
def test_the_opening_example_runs(bases, tmp_path):
    import torch

    shutil.copytree(bases[0], tmp_path / "my-model")
    model = trained(tmp_path / "my-model", ADAPTERS["lora"])
    model.save_pretrained(tmp_path / "my-adapter")
    (tmp_path / "terms.txt").write_text("hag\n")

    new = run_example("adapters.md", tmp_path)["model"]

    torch.testing.assert_close(logits_of(new, OLD_IDS)[:, :-1], logits_of(model, OLD_IDS))


A = "base_model.model.model.embed_tokens.lora_embedding_A"
FACTOR = np.arange(2 * TOY_ROWS, dtype=np.float32).reshape(2, -1) + 1


def write_adapter(folder, base, tensors=None, **config):
    folder.mkdir()
    save_file({A: FACTOR} | (tensors or {}), folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base)} | config
    write_json(folder / "adapter_config.json", config)
    return folder


@pytest.fixture
def new_base(toy, other_tokenizer, tmp_path):
    transplant(toy, tmp_path / "base", new=other_tokenizer)
    return tmp_path / "base"


def test_a_relative_base_is_found_above_the_adapter(new_base, tmp_path, out):
    adapter = write_adapter(tmp_path / "adapter", "toy", revision="v1")

    transplant(adapter, out, new=new_base)

    assert np.array_equal(tensors_of(out)[A][:, NEW_IDS], FACTOR[:, OLD_IDS])
    config = read_json(out / "adapter_config.json")
    assert (config["base_model_name_or_path"], config["revision"]) == (str(new_base), None)
    assert transplant(adapter, out, new=new_base).reused


def test_the_old_base_obeys_the_roots_and_the_ban_on_downloads(new_base, tmp_path, out):
    adapter = write_adapter(tmp_path / "adapter", tmp_path / "toy")
    job = warmstart.Job(source=adapter, output=out / "new", tokenizer={"new": new_base})
    settings = Settings(roots=[*map(str, (adapter, new_base, out))], allow_downloads=False)
    with pytest.raises(warmstart.OutsideRootsError, match="base_model_name_or_path"):
        run_job(job, settings)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="someone/model")
    with pytest.raises(warmstart.UnsupportedError, match="downloads .* are turned off"):
        run_job(job, settings)

    write_tokenizer(adapter, TOY_MERGES)
    run_job(job, settings)

    assert np.array_equal(tensors_of(out / "new")[A][:, NEW_IDS], FACTOR[:, OLD_IDS])


def test_the_adapters_own_end_of_text_does_not_take_the_bases_place(toy, tmp_path, out):
    adapter = write_adapter(tmp_path / "adapter", tmp_path / "gone")
    write_tokenizer(adapter, TOY_MERGES, eos_token="abcd")
    transplant(toy, tmp_path / "base", add=["hag"])

    transplant(adapter, out, new=tmp_path / "base")

    assert np.array_equal(tensors_of(out)[A], np.pad(FACTOR, ((0, 0), (0, 1))))


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        ({A.replace("embedding_A", "magnitude_vector"): np.ones(4)}, {}, "DoRA scales"),
        ({"base_model.model.lm_head.ia3_l": np.ones((TOY_ROWS, 1))}, {}, "is not known"),
        ({}, {"init_lora_weights": "pissa"}, "pissa decomposes"),
        ({}, {"alora_invocation_tokens": [10]}, "as the old tokenizer splits it"),
        ({}, {"trainable_token_indices": [13]}, "none of the tokens"),
        ({A: np.ones((2, TOY_ROWS + 2))}, {}, "Save the tokenizer"),
        ({"base_model.model.gate.weight": np.ones((TOY_ROWS, 3))}, {}, "stay in the old order"),
    ],
)
def test_what_cannot_follow_is_refused(toy, new_base, tmp_path, out, tensors, config, message):
    adapter = write_adapter(tmp_path / "adapter", toy, tensors, **config)
    with pytest.raises(warmstart.WarmstartError, match=message):
        transplant(adapter, out, new=new_base)


def test_a_saved_table_of_positions_that_has_moved_is_refused(toy, tmp_path, out):
    name = "model.position_embeddings.weight"
    base = write_toy(tmp_path / "base", {name: np.ones((9, 4), np.float32)})
    adapter = write_adapter(
        tmp_path / "adapter", toy, {f"base_model.model.{name}": np.ones((8, 4))}
    )
    with pytest.raises(warmstart.UnsupportedError, match="changed its size"):
        transplant(adapter, out, new=base)


def test_only_a_transplant_of_its_base_is_taken(toy, other_tokenizer, tmp_path, out):
    adapter = write_adapter(tmp_path / "adapter", toy)
    table = np.random.default_rng(5).normal(size=(TOY_ROWS, 4)).astype(np.float32)
    for change, message in [
        ({"new": write_toy(tmp_path / "stranger", {EMBEDDING: table})}, "is no transplant"),
        ({"new": other_tokenizer}, "no model's folder"),
        ({"add": ["hag"]}, "`add` does not apply"),
    ]:
        with pytest.raises(warmstart.WarmstartError, match=message):
            transplant(adapter, out, **change)
