"""Build a tiny random model of a type, and find a way to run it on text."""

import copy
import importlib
import inspect
import re
from unittest import mock

import torch
import transformers
from transformers.models.auto.configuration_auto import CONFIG_MAPPING

from sweep.configs import SIZE, tiny_configs

_MAX_PARAMETERS = 80_000_000
_PREFERRED = (
    "ForTextToText", "ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "ForMaskedLM",
    "ForCTC", "ForRNNT", "ForTDT", "ForPreTraining", "Model", "",
)  # fmt: skip


def model_classes(model_type):
    """The classes that take this type's config, those with a head over the tokens first."""
    config = CONFIG_MAPPING[model_type]
    try:
        module = importlib.import_module(config.__module__.replace("configuration_", "modeling_"))
    except ModuleNotFoundError:
        return []
    found = [
        value
        for name, value in vars(module).items()
        if inspect.isclass(value)
        and issubclass(value, transformers.PreTrainedModel)
        and value.config_class is config
        and name in getattr(module, "__all__", ())
        and "pretrained" not in name.lower()
    ]
    return sorted(
        found,
        key=lambda cls: [re.search(f"{end}$", cls.__name__) is None for end in _PREFERRED],
    )


def without_timm():
    """Puts an empty image tower in place of timm's, which text never passes through."""
    base = transformers.PreTrainedModel
    return mock.patch.object(transformers.TimmWrapperModel, "__init__", base.__init__)


def without_values(cls, config):
    with torch.device("meta"):
        return cls(parsed(cls, config))


def parsed(cls, config):
    return cls.config_class.from_dict(copy.deepcopy(config))


def build(model_type, classes):
    """The first tiny model that runs: its config, the model, and a function of it and a batch."""
    errors = []
    for cls in classes[:3]:
        for config in tiny_configs(model_type):
            try:
                if without_values(cls, config).num_parameters() > _MAX_PARAMETERS:
                    raise MemoryError("too many parameters")
                model = random_model(cls, config)
                return config, model, _way_to_run(model)
            except Exception as error:
                errors.append(error)
    raise ExceptionGroup("no tiny model runs", errors)


def random_model(cls, config):
    torch.manual_seed(0)
    model = cls(parsed(cls, config)).float().eval()
    with torch.no_grad():
        # Gates and biases that start at zero would hide what passes through them.
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter), alpha=0.05)
    return model


def _way_to_run(model):
    """Tries the whole model, and then the parts that take text, with ever more other inputs."""
    ids = torch.arange(120, 144).reshape(2, 12)
    errors = []
    for name, part in model.named_modules():
        is_model = isinstance(part, transformers.PreTrainedModel)
        if not (is_model and any(len(p) >= SIZE for p in part.parameters() if p.dim())):
            continue
        for method in ("forward", "get_text_features"):
            for keys in _input_sets(getattr(part, method, None)):

                def run(model, ids, mask, name=name, method=method, keys=keys):
                    part = model.get_submodule(name)
                    torch.manual_seed(0)
                    inputs = {key: _input(key, part.config, ids, mask) for key in keys}
                    with torch.no_grad():
                        return dict(_tensors(getattr(part, method)(**inputs)))

                try:
                    _check_run(run, model, ids, keys)
                    return run
                except Exception as error:
                    errors.append(error)
    raise errors[0] if errors else TypeError("no part of it takes text")


def _check_run(run, model, ids, keys):
    first, other = (run(model, batch, torch.ones_like(ids)) for batch in (ids, ids + 30))
    if not all(tensor.isfinite().any() and not tensor.isnan().any() for tensor in first.values()):
        raise ArithmeticError("its outputs are not numbers")
    if not any("input_ids" in key for key in keys):
        if not any(tensor.shape[-1:] == (SIZE,) for tensor in first.values()):
            raise TypeError("it neither takes nor gives tokens")
    elif all(
        a.shape == b.shape and a.allclose(b, atol=1e-3)
        for a, b in zip(first.values(), other.values(), strict=True)
    ):
        raise ArithmeticError("its outputs do not depend on the text")


def _input_sets(method):
    taken = inspect.signature(method).parameters if method else {}
    text = [key for key in ("input_ids", "attention_mask") if key in taken and "input_ids" in taken]
    if "decoder_input_ids" in taken:
        text.append("decoder_input_ids")
    if "use_cache" in taken:
        text.append("use_cache")
    if "input_ids" in text or "decoder_input_ids" in text:
        yield text
    for key in (
        "pixel_values",
        "input_features",
        "input_values",
        "flattened_patches",
        "bbox",
        "visual_feats",
    ):
        if key in taken:
            yield [*text, key, *taken.keys() & {"image_attention_mask", "visual_pos"}]
            if "decoder_input_ids" in taken:
                yield ["decoder_input_ids", key]


def _input(key, config, ids, mask):
    if key == "use_cache":
        return False
    if key == "pixel_values":
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        images = torch.randn(len(ids), 3, vision.image_size, vision.image_size)
        return images[:, None] if config.model_type == "idefics" else images
    if key == "input_features":
        if config.model_type == "whisper":
            return torch.randn(len(ids), config.num_mel_bins, 2 * config.max_source_positions)
        audio = getattr(config, "encoder_config", config)
        names = ("feature_projection_input_dim", "num_mel_bins", "input_feat_per_channel")
        return torch.randn(
            len(ids), 160, next(getattr(audio, n) for n in names if hasattr(audio, n))
        )
    if key == "input_values":
        return torch.randn(len(ids), 4000)
    if key == "flattened_patches":
        return torch.ones(len(ids), 4, 2 + config.vision_config.patch_embed_hidden_size)
    if key == "image_attention_mask":
        return mask[..., None]
    if key in ("visual_feats", "visual_pos"):
        return torch.randn(len(ids), 2, getattr(config, f"{key.removesuffix('s')}_dim", 4))
    if key == "bbox":
        return torch.zeros(*ids.shape, 4, dtype=torch.long)
    return mask if key == "attention_mask" else ids


def _tensors(value, name=""):
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        yield name, value
    elif isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors(item, f"{name}.{key}".lstrip("."))
