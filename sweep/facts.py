"""What can be read off a model type without running it: its fields and its tables."""

import copy
import tempfile

import torch
from safetensors import safe_open
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from sweep import configs, models
from warmstart._huggingface.known import name_end
from warmstart._huggingface.model.tables import may_be_embedding

_GROWTH = 6


def config_facts(model_type):
    """Where its default config keeps ids and sizes. Nested models with a type keep their own."""
    try:
        config = configs.default_config(model_type)
    except Exception:
        return {}
    text = configs.text_path(config)
    if text is None:
        return {}
    size = configs.at(config, text)["vocab_size"]
    parts = {
        key: part["model_type"]
        for key, part in config.items()
        if isinstance(part, dict)
        and part.get("model_type") in CONFIG_MAPPING
        and (path := configs.text_path(part)) is not None
        and configs.at(part, path)["vocab_size"] == size
    }
    ids, sizes = (
        {
            ".".join((*path, key)): configs.at(config, path)[key]
            for path, key in fields
            if not (path and path[0] in parts)
        }
        for fields in configs.token_fields(config)
    )
    bounds = [n for n, value in sizes.items() if value != size and n.split(".")[-1] != "vocab_size"]
    text = "".join(f"{key}." for key in text)
    return {"parts": parts, "text": text, "ids": ids, "sizes": sizes, "bounds": bounds}


def table_facts(classes, config, model):
    """A table is a tensor whose first axis grows with the vocabulary, under any of the heads."""
    larger = copy.deepcopy(config)
    for path, key in configs.token_fields(configs.default_config(model.config.model_type))[1]:
        configs.at(larger, path)[key] += _GROWTH
    tables, others = {}, set()
    for cls in classes:
        try:
            small, large = (models.without_values(cls, c) for c in (config, larger))
        except Exception:  # Not every head can be built from one config.
            continue
        modules, grown = dict(small.named_modules()), large.state_dict()
        for name, tensor in small.state_dict().items():
            shape = tuple(tensor.shape)
            if shape and grown[name].shape == (shape[0] + _GROWTH, *shape[1:]):
                if tensor.is_floating_point() and len(shape) <= 2:
                    is_embedding = not isinstance(modules[name.rpartition(".")[0]], torch.nn.Linear)
                    use = "bias" if len(shape) == 1 else "embedding" if is_embedding else "head"
                    tables.setdefault(name_end(name), use)
            elif grown[name].shape == shape and len(shape) == 2 and may_be_embedding(name):
                others.add(name_end(name))
    # Some models are saved under their tensors' earlier names.
    for name, shape in _saved_shapes(model).items():
        end, is_renamed = name_end(name), name not in model.state_dict()
        if is_renamed and end not in tables and shape[:1] == [configs.SIZE] and len(shape) <= 2:
            tables[end] = "bias" if len(shape) == 1 else "embedding" if "emb" in name else "head"
        elif is_renamed and len(shape) == 2 and shape[0] != configs.SIZE and may_be_embedding(name):
            others |= {end} - tables.keys()
    return {"tables": dict(sorted(tables.items())), "other_tables": sorted(others)}


def _saved_shapes(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        with safe_open(f"{folder}/model.safetensors", "pt") as file:
            return {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
