"""In a model that the sweep has not run, whatever may follow the vocabulary is a doubt."""

import numpy as np
import pytest

import warmstart
from tests.huggingface.models import TOY_ROWS, edit_json, read_json, transplant, write_toy


def test_an_unexplained_table_is_refused_until_it_is_named(tmp_path, out):
    name = "model.embed_tokens_per_layer.weight"
    table = {name: np.ones((TOY_ROWS - 2, 4), np.float32)}
    source = write_toy(tmp_path / "odd", table, model_type="novel")

    with pytest.raises(warmstart.AmbiguousTensorError, match=f"{name}.* indexed by token id"):
        transplant(source, out, retain=["a"])
    transplant(source, out, {"unchanged": [name]}, retain=["a"])


@pytest.mark.parametrize("field", [{"vocab_offset": 12}, {"ngram_vocab_size": 99}])
def test_an_unexplained_field_is_refused_until_it_is_named(toy, out, field):
    edit_json(toy / "config.json", model_type="novel", type_vocab_size=2, **field)
    name = f"config.json:{min(field)}"

    with pytest.raises(warmstart.UnsupportedError, match=f"list '{name}' in `unchanged`"):
        transplant(toy, out, retain=["a"])
    transplant(toy, out, {"unchanged": [name]}, retain=["a"])
    assert field.items() <= read_json(out / "config.json").items()


def test_a_model_that_pools_at_its_highest_id_keeps_its_end_of_text_there(tmp_path, out):
    source = write_toy(tmp_path / "owl", model_type="owlvit_text_model")

    with pytest.raises(warmstart.UnsupportedError, match="pools at a text's highest id"):
        transplant(source, out, add=["hag"])
