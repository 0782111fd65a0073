"""What a new alphabet changes in a CTC model. Its letters are classes: it has no embedding."""

from dataclasses import replace

import numpy as np

from warmstart._core.errors import ModelError, UnsupportedError, VocabSizeError
from warmstart._core.findings import doubt, notice
from warmstart._huggingface.classifier.alphabet import (
    VOCABULARY_FILE,
    match_alphabets,
    read_alphabet,
)
from warmstart._huggingface.classifier.heads import unrelated_to_classes
from warmstart._huggingface.classifier.new_classes import competing
from warmstart._huggingface.folder import Document, Folder, document_bytes
from warmstart._huggingface.inputs import only_new, open_tokenizer
from warmstart._huggingface.token_rows import TokenRows
from warmstart._job.binding import Binding
from warmstart._job.huggingface_keys import TOKENIZER_VOCABULARY
from warmstart._planner.context import JobContext
from warmstart._planner.plan import Expansion
from warmstart._planner.selection import select
from warmstart._planner.sources import Sources

_WEIGHT, _BIAS = "lm_head.weight", "lm_head.bias"


def is_ctc(folder: Folder, config: Document) -> bool:
    return "ForCTC" in str(config.get("architectures")) and not folder.has("tokenizer.json")


def expand_alphabet(
    context: JobContext, folder: Folder, config: Document, sources: Sources
) -> Expansion:
    assert sources.main
    location = only_new(
        context.job,
        f"{folder.label} is a CTC model",
        "Write its whole new alphabet, with the blank, as a vocab.json, and name that",
    )
    tensors = sources.main.checkpoint.tensors
    if _WEIGHT not in tensors or len(tensors[_WEIGHT].shape) != 2:
        raise ModelError(f"{folder.label} has no {_WEIGHT}. Name a model that was trained for CTC.")
    num_rows = tensors[_WEIGHT].shape[0]
    old = read_alphabet(folder, VOCABULARY_FILE)
    new = read_alphabet(*open_tokenizer(context, location, VOCABULARY_FILE), like=old)
    _check_model(folder, config, len(old.ids), old.marks["pad"], num_rows)
    old_ids, matches = match_alphabets(old, new, num_rows)
    count = min(len(old.tokens), num_rows)
    rows = TokenRows.of(
        folder.storage, old_ids, np.arange(num_rows) < count, old.tokens, new.tokens
    )
    rows.report.matches = matches
    if not matches["name"] + matches["case"]:
        notice("The new alphabet has none of the model's letters, so the model must be trained.")

    selection, bindings = select(context.job, sources), {}
    for name in {_WEIGHT, _BIAS} & selection.kept.keys() - selection.unchanged:
        found = Binding({0: TOKENIZER_VOCABULARY}, note="output head", free_axes=frozenset({1}))
        binding = selection.bindings.get(name, found)
        fill = competing(0, old_ids, count, is_bias=name == _BIAS, has_bias=_BIAS in tensors)
        bindings[name] = replace(binding, init=binding.init or fill)
    config["vocab_size"] = len(old_ids)
    config |= {f"{role}_token_id": new.marks.get(role) for role in ("pad", "bos", "eos")}
    if "tokenizer_class" in config:
        config["tokenizer_class"] = new.config["tokenizer_class"]
    files = {"config.json": document_bytes(config), **new.files()}
    unrelated = unrelated_to_classes(tensors, num_rows) - bindings.keys()
    return Expansion(sources, {TOKENIZER_VOCABULARY: rows}, bindings, unrelated, files)


def _check_model(folder: Folder, config: Document, count: int, blank: int, num_rows: int) -> None:
    if count > num_rows:
        raise VocabSizeError(
            f"vocab.json of {folder.label} has {count:,} tokens, but the model has only "
            f"{num_rows:,} rows. Put the alphabet that it was trained with into its folder."
        )
    if (stated := config.get("pad_token_id", 0)) != blank:
        doubt(
            ModelError(
                f"{folder.label} trains with the id {stated} as its blank (`pad_token_id` in "
                f"config.json), but decodes with {blank} (its tokenizer's `pad_token`). In a copy "
                "of the model, make both name the one that it writes between letters."
            )
        )
    if folder.has("alphabet.json"):
        doubt(
            UnsupportedError(
                f"{folder.label} has a decoder with a language model, which is built for the old "
                "alphabet. In a copy of the model, remove alphabet.json, language_model and each "
                "config's `processor_class`. Then build a decoder for the output."
            )
        )
