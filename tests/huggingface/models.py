"""Model folders to transplant: tiny ones with real tokenizers, and some written by hand."""

import argparse
import json
import shutil
from pathlib import Path

import ml_dtypes  # noqa: F401  Lets safetensors read bfloat16.
import numpy as np
from safetensors.numpy import load_file, save_file

import warmstart
from tests.support.requirements import model_file

GPT2 = "openai-community/gpt2"
SMOL = "HuggingFaceTB/SmolLM2-135M"
SMOL_CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PYTHIA = "EleutherAI/pythia-70m"
BERT = "google-bert/bert-base-uncased"
ROBERTA = "FacebookAI/roberta-base"
XLM_ROBERTA = "FacebookAI/xlm-roberta-base"
T5 = "google-t5/t5-small"
BART = "facebook/bart-large-cnn"
LLAMA = "a tiny Llama"
WHISPER = "openai/whisper-tiny"

TEXT = (
    "The keeper of the lighthouse counted 1,204 ships that winter, and wrote each one down. "
    "Nobody asked him to; the ledger simply seemed unfinished without them."
)

_ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_ENCODER["intermediate_size"] = 24
_SMALL = {
    GPT2: {"n_embd": 16, "n_layer": 1, "n_head": 2},
    SMOL: _ENCODER | {"num_key_value_heads": 2, "head_dim": 8},
    SMOL_CHAT: _ENCODER | {"num_key_value_heads": 2, "head_dim": 8},
    T5: {"d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_decoder_layers": 1},
    WHISPER: {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1}
    | {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24},
    BART: {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    | {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24},
}


def real_model(name, *more):
    """The cached folder of a model, with its config, its tokenizer and `more` in it."""
    files = ["config.json", "tokenizer.json", *([] if name == BART else ["tokenizer_config.json"])]
    paths = [model_file(name, file) for file in (*files, *more)]
    return paths[0].parent


def save_tiny_model(name, folder, **saving):
    """The model's own architecture and tokenizer files, a few numbers wide and at random."""
    import torch
    import transformers

    if name == LLAMA:
        return save_tiny_llama(folder)
    source = real_model(name)
    config = transformers.AutoConfig.from_pretrained(source, **_SMALL.get(name, _ENCODER))
    torch.manual_seed(0)
    model = getattr(transformers, config.architectures[0])(config)
    with torch.no_grad():
        for key, tensor in model.state_dict().items():
            if key.endswith("bias") and config.vocab_size in tensor.shape:
                tensor.normal_()
    model.save_pretrained(folder, **saving)
    for file in source.glob("tokenizer*.json"):
        shutil.copyfile(file, folder / file.name)
    return folder


def load(folder):
    """The model and its tokenizer, which transformers must take without a complaint."""
    import torch
    import transformers

    architecture = getattr(transformers, read_json(folder / "config.json")["architectures"][0])
    model, loading = architecture.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["mismatched_keys"]
    assert not loading["unexpected_keys"]
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder)


def outputs_on(text, model, tokenizer):
    import torch

    inputs = tokenizer(text, return_tensors="pt")
    labels = {"labels": inputs["input_ids"]} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(**inputs, **labels, output_hidden_states=True)


def hidden(text, model, tokenizer):
    outputs = outputs_on(text, model, tokenizer)
    return (outputs.get("hidden_states") or outputs.encoder_hidden_states)[-1]


def transplant(source, output, job=None, **change):
    keys = {"source": source, "output": output, "tokenizer": change}
    return warmstart.run(keys | (job or {}))


def tensors_of(folder):
    files = sorted(Path(folder).glob("*.safetensors"))
    return {name: array for file in files for name, array in load_file(file).items()}


def read_json(path):
    return json.loads(path.read_bytes())


def write_json(path, content):
    path.write_text(json.dumps(content))


def edit_json(path, **keys):
    write_json(path, (read_json(path) if path.exists() else {}) | keys)


def write_tokenizer(folder, merged=(), specials=("<eos>",), letters="Ġabcdefgh", **config):
    """Byte-level BPE: the specials, the letters, then the result of each merge."""
    folder.mkdir(exist_ok=True)
    tokens = [*specials, *letters, *(merge.replace(" ", "") for merge in merged)]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    vocab = {token: id_ for id_, token in enumerate(tokens)}
    document = {
        "added_tokens": [
            {"id": vocab[t], "content": t, "special": True, **flags} for t in specials
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": list(merged)},
    }
    write_json(folder / "tokenizer.json", document)
    write_json(folder / "tokenizer_config.json", {"eos_token": "<eos>"} | config)
    return folder


TOY_MERGES = ("a b", "c d", "Ġ ab", "ab cd")
TOY_ROWS = 14
"""<eos> Ġ a b c d e f g h ab cd Ġab abcd"""
EMBEDDING = "model.embed_tokens.weight"


def write_toy(folder, tensors=None, **config):
    """A folder that looks like a model, for tests that need no forward pass."""
    write_tokenizer(folder, TOY_MERGES)
    table = np.random.default_rng(0).normal(size=(TOY_ROWS, 4)).astype(np.float32)
    tensors = {EMBEDDING: table, "model.norm.weight": np.ones(4, np.float32)} | (tensors or {})
    kept = {name: array for name, array in tensors.items() if array is not None}
    save_file(kept, folder / "model.safetensors", {"format": "pt"})
    write_json(folder / "config.json", {"vocab_size": TOY_ROWS, "eos_token_id": 0} | config)
    return folder


def save_tiny_llama(folder):
    """With SentencePiece's BPE, trained on English with Llama's options."""
    import sentencepiece
    import torch
    import transformers

    prose = "\n".join([TEXT, argparse.__doc__, json.__doc__, shutil.make_archive.__doc__])
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(prose.splitlines()),
            model_writer=file,
            model_type="bpe",
            vocab_size=700,
            byte_fallback=True,
            split_digits=True,
            character_coverage=1.0,
            normalization_rule_name="identity",
            minloglevel=2,
        )
    tokenizer = transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), **_ENCODER)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder
