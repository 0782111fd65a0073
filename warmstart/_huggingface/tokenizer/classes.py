"""Which class AutoTokenizer gives a folder's tokenizer, and how to make it give the right one."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace

from warmstart._core.findings import notice
from warmstart._huggingface.folder import Document
from warmstart._huggingface.known import model_type, tokenizer_class
from warmstart._huggingface.tokenizer.model import ROLES, Tokenizer
from warmstart._huggingface.tokenizer.spelling import steps

GENERIC_CLASS = "PreTrainedTokenizerFast"
"""Loads tokenizer.json as it is."""
_PIN_MODULE = "tokenization_stated"

# For a tokenizer of no known class: the usual spellings of each role, likeliest first.
_USUAL = {
    "eos": ("</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "[EOS]"),
    "bos": ("<s>", "<|begin_of_text|>", "<|startoftext|>", "<bos>", "[BOS]", "<|endoftext|>"),
    "sep": ("[SEP]", "<sep>"),
    "cls": ("[CLS]", "<cls>"),
    "mask": ("[MASK]", "<mask>"),
    "unk": ("[UNK]", "<unk>"),
    "pad": ("[PAD]", "<pad>", "<|padding|>"),
}


def stated_class(tokenizer_config: Document, model_config: Document) -> str | None:
    for config in (tokenizer_config, model_config):
        if isinstance(config.get("tokenizer_class"), str):
            return str(config["tokenizer_class"])
    return model_type(model_config.get("model_type")).tokenizer


def loaded_class(stated: str, config: Document, document: Document, model: Document) -> str:
    """The class that AutoTokenizer takes for a folder of `model` that states one."""
    known = model_type(model.get("model_type"))
    if config.get("auto_map"):
        return stated
    if known.forces_tokenizer and known.tokenizer and not _is_same(known.tokenizer, stated):
        return known.tokenizer
    is_byte_level = any(s.get("type") == "ByteLevel" for s in steps(document.get("pre_tokenizer")))
    return GENERIC_CLASS if is_byte_level and _is_same(stated, "LlamaTokenizer") else stated


def implied_roles(class_name: str | None, is_special: Callable[[str], bool]) -> Mapping[str, str]:
    """The special tokens of a known class, else those that are spelled as usual."""
    if known := tokenizer_class(class_name):
        return known.roles
    usual = {role: next(filter(is_special, _USUAL[role]), None) for role in ROLES}
    return {role: token for role, token in usual.items() if token}


def splitting_of(document: Document) -> str:
    """A checksum of the steps that split text, less the options that a config also has."""
    found = [
        [step.get("type"), step.get("pattern")]
        for key in ("normalizer", "pre_tokenizer")
        for step in steps(document.get(key))
        if step.get("type") not in ("Sequence", "Precompiled")
    ]
    return f"{zlib.crc32(json.dumps(found).encode()):08x}"


def splits_as_file(class_name: str, tokenizer: Tokenizer) -> bool:
    known = tokenizer_class(class_name)
    return not known or known.splitting in (None, splitting_of(tokenizer.document))


def without_code(tokenizer: Tokenizer) -> Tokenizer:
    config = {key: value for key, value in tokenizer.config.items() if key != "auto_map"}
    if not tokenizer.config.get("auto_map") or _is_pinned(tokenizer.config):
        return replace(tokenizer, config=config)
    notice(
        f"The tokenizer of {tokenizer.label} has code of its own, which needs files that the "
        "output lacks. Its tokenizer.json is used as it is."
    )
    return replace(tokenizer, config=config | {"tokenizer_class": GENERIC_CLASS})


def pin_class(tokenizer: Tokenizer, model: Document) -> Tokenizer:
    """Keep AutoTokenizer from splitting text otherwise beside `model` than it did at home."""
    wanted = tokenizer.config["tokenizer_class"]
    loaded = loaded_class(wanted, tokenizer.config, tokenizer.document, model)
    if _is_same(loaded, wanted) or (loaded == GENERIC_CLASS and splits_as_file(wanted, tokenizer)):
        return tokenizer
    # With an `auto_map`, the stated class counts. Its code runs only under `trust_remote_code`.
    notice(
        f"AutoTokenizer would split text as {loaded} does for every {model.get('model_type')} "
        f"model. An `auto_map` in tokenizer_config.json makes it take {wanted}, also without "
        f"`trust_remote_code`. Keep {_PIN_MODULE}.py, which it names, in the folder."
    )
    auto_map = {"AutoTokenizer": [None, f"{_PIN_MODULE}.StatedTokenizer"]}
    return replace(tokenizer, config=tokenizer.config | {"auto_map": auto_map})


def pin_files(config: Document) -> dict[str, bytes]:
    name = config["tokenizer_class"]
    if not _is_pinned(config):
        return {}
    # The name comes from an input, and must not become code.
    name = name if tokenizer_class(name) else GENERIC_CLASS
    code = f"from transformers import {name}\n\n\nclass StatedTokenizer({name}):\n    pass\n"
    return {f"{_PIN_MODULE}.py": code.encode()}


def _is_pinned(config: Document) -> bool:
    return f"{_PIN_MODULE}." in str(config.get("auto_map"))


def _is_same(first: str, second: str) -> bool:
    names = {name.replace("TokenizersBackend", GENERIC_CLASS) for name in (first, second)}
    return len({name.removesuffix("Fast") for name in names}) == 1
