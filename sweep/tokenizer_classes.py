"""What each tokenizer class assumes and rebuilds, whatever tokenizer.json says."""

import json
import tempfile

import tokenizers
import transformers
from transformers.models.auto import tokenization_auto

from warmstart._huggingface.tokenizer.classes import splitting_of
from warmstart._huggingface.tokenizer.model import ROLES

_GENERIC = ("TokenizersBackend", "PythonBackend", "PreTrainedTokenizerFast", "MistralCommonBackend")


def registered_classes():
    """For each model type that has one, the facts about its class of tokenizer."""
    forced = tokenization_auto.MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS
    found = {}
    for model_type, name in tokenization_auto.TOKENIZER_MAPPING_NAMES.items():
        if name in _GENERIC:
            found[model_type] = {"tokenizer": "PreTrainedTokenizerFast", "forces_tokenizer": True}
        elif name:
            found[model_type] = {"tokenizer": name.removesuffix("Fast")}
            found[model_type] |= {"forces_tokenizer": True} if model_type in forced else {}
    return found


def class_facts():
    names = {facts["tokenizer"] for facts in registered_classes().values()} - {*_GENERIC}
    # Folders also state these, which are other names of a registered class.
    names |= {"DistilBertTokenizer", "ElectraTokenizer", "LongformerTokenizer", "MT5Tokenizer"}
    found = {name: _probe(tokenization_auto.tokenizer_class_from_name(name)) for name in names}
    return {name: facts for name, facts in sorted(found.items()) if facts}


def _probe(cls):
    if not (cls and issubclass(cls, transformers.TokenizersBackend)):
        return None
    try:
        tokenizer = cls()
    except (TypeError, ValueError, ImportError):  # It has no default vocabulary.
        return None
    roles = {role: getattr(tokenizer, f"{role}_token") for role in ROLES}
    facts = {"roles": {role: token for role, token in roles.items() if token}}
    if tokenizer.padding_side == "left":
        facts["pads_left"] = True
    if "__init__" in vars(cls):
        facts["splitting"] = splitting_of(json.loads(tokenizer.backend_tokenizer.to_str()))
        if _frames(cls, tokenizer):
            facts["frames"] = True
    return facts


def _frames(cls, tokenizer):
    """Whether it puts its own special tokens around a text, and not those of the file."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single="x x x $A", special_tokens=[("x", 0)]
        )
        tokenizer.save_pretrained(folder)
        return cls.from_pretrained(folder).backend_tokenizer.encode("").tokens != ["x"] * 3
