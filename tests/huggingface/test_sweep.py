"""known.json is what `make sweep` finds in the installed transformers."""

import pytest

from sweep.counts import WRONG, counts_table
from tests.support.recipes import DOCS
from warmstart._huggingface.known import knowledge

TYPES = knowledge()["model_types"]
# One for each trait and each kind of table, and some that have none.
SAMPLE = [
    "llama", "t5", "mobilebert", "roberta", "mpnet", "gemma3n_text", "mllama_text_model",
    "owlvit_text_model", "clip_text_model", "qwen2", "blt_patcher",
]  # fmt: skip


def test_no_type_is_wrong_and_the_docs_have_the_counts():
    assert [name for name, facts in TYPES.items() if WRONG in facts.get("verdicts", ())] == []
    assert counts_table(TYPES) in (DOCS / "model-types.md").read_text(encoding="utf-8")


@pytest.mark.heavy
def test_the_file_has_every_config_and_tokenizer_class_as_it_is():
    import transformers

    from sweep.survey import all_static_facts
    from sweep.tokenizer_classes import class_facts

    measured = ("tables", "other_tables", "traits", "verdicts")
    stated = {n: {k: v for k, v in f.items() if k not in measured} for n, f in TYPES.items()}

    assert knowledge()["transformers"] == transformers.__version__, "Run `make sweep`."
    assert stated == all_static_facts()
    assert knowledge()["tokenizer_classes"] == class_facts()


@pytest.mark.heavy
@pytest.mark.parametrize("model_type", SAMPLE)
def test_a_sample_of_the_sweep_comes_out_as_recorded(model_type):
    from sweep.survey import survey

    facts, notes = survey(model_type)

    assert facts == TYPES[model_type] and facts["verdicts"], notes
