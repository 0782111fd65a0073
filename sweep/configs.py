"""What a model type's default config says about tokens, and tiny configs made from it."""

import copy
import json
import re

from transformers.models.auto.configuration_auto import CONFIG_MAPPING

SIZE = 1009
"""The tokens of every tiny model. It is prime, so that no width comes to the same."""
_OTHER_SIZE = 211
_LOW_IDS, _HIGH_IDS = 110, 600
"""So many ids at either end of a vocabulary keep their distance from that end."""
_ID = re.compile(r".*_(ids?|index)")
_USUAL_ID = re.compile(
    r"(forced_)?(bos|eos|eod|pad|sep|cls|mask|unk|decoder_start|user|blank|question|document|yes|no)_(token_)?(id|index)"
)
_SIZE = re.compile(r".*(vocab_size.*|_offset)")
# Defaults that stand in a model's code, or that all of its checkpoints state.
_UNSTATED = {
    "esm": {"vocab_size": 33, "pad_token_id": 1, "mask_token_id": 32},
    "shieldgemma2": {"yes_token_index": 10_784, "no_token_index": 3771},
}
_MROPE = {
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [3, 3, 2]}
}
_MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_expand": 2}
_NGRAMS = {"eos_token_id": 2, "ple_layer_ids": [1], "ple_embed_dim": 32, "split_ngram_parts": 2}
_NGRAMS |= {"indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16}
_NGRAMS |= {"indexer_budget": 16, "indexer_compress_ratio": 4}
# For tiny configs, by the type of a config or of one nested in it: what its defaults lack, what
# shrinking breaks, and options that read ids.
_GIVEN = {
    "apertus1p5": {"image_token_offset": SIZE - 16, "audio_token_offset": SIZE - 8},
    "apertus1p5_vision_tokenizer": {"codebook_size": 8},
    "bailing_hybrid": {"num_expert_group": 1},
    "bamba": _MAMBA,
    "chameleon": {"vocabulary_map": {"<image>": 3}},
    "cohere_compass_text": {"rope_parameters": {"full_attention": _MROPE["rope_parameters"]}},
    "dbrx": {"attn_config": {"rope_theta": 1e4, "kv_n_heads": 2, "clip_qkv": 8.0}},
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] * 4},
    "emu3": {"vocabulary_map": {"<image>": 3}},
    "falcon_h1": _MAMBA | {"mamba_d_ssm": 64},
    "granitemoehybrid": _MAMBA,
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mimi": {"upsample_groups": 32},
    "mobilebert": {"embedding_size": 16, "true_hidden_size": 32},
    "qwen2_5_omni_thinker": {"vision_start_token_id": 5},
    "qwen4_exp_text": _NGRAMS,
    "qwen4_moe_text": _NGRAMS,
    "step3p5": {"sliding_window": 8},
    "wavtokenizer_encoder": {"codebook_size": 8},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"attention_hidden_size": 64, "attention_head_dim": 32, "tie_word_embeddings": False},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"] * 2, "hybrid_layer_ids": [1, 3]}
    | {"mamba_headdim": 32, "attention_hidden_size": 64, "attention_head_dim": 32},
}
_WITH_MROPE = re.compile(
    r"(glm4v(_moe)?|glm_image|qwen2(_5)?_(vl|omni)|ernie4_5_vl_moe|hunyuan_vl)_text"
)
_IF_UNSET = {
    "head_dim": 16, "num_key_value_heads": 2, "n_routed_experts": 4, "num_experts": 4,
    "num_experts_per_tok": 2, "n_shared_experts": 1, "moe_intermediate_size": 48,
    "top_k_experts": 2,
}  # fmt: skip

_WIDTH = re.compile(
    r"(.*_)?(dims?|size|sizes|channels?|width|rank|units|embd|features)(_.*)?|(.*_)?d_\w+|dff"
)
_NO_WIDTH = re.compile(
    r"vocab|image_size|img_|patch_size|kernel|window|chunk|block|stride|crop|grid|frame|context"
    r"|pool_size|merge|num_|max_|codebook_size|feature_size|scale|in_channels|conv_size"
)
_HEAD_WIDTH = re.compile(r"head_?(dim|size)|d_kv|d_head|dim_head|kv_channels|rotary_dim|rank|state")
_HEADS = re.compile(r".*(_heads?|query_groups)")
_LAYERS = re.compile(r"(.*_)?(layers?|depth|num_blocks|layers_per_stack)")
_EXPERTS = re.compile(r".*(_experts|expert_num)")
_CHOSEN = re.compile(r".*(experts_per_tok(en)?|moe_topk|moe_k|top_k_experts)")
_COUNT = re.compile(r"max_position_embeddings|model_max_length|.*vocab.*|codebook_size")


def default_config(model_type):
    config = CONFIG_MAPPING[model_type]().to_dict()
    return json.loads(json.dumps(config, default=str)) | _UNSTATED.get(model_type, {})


def sections(config, path=()):
    yield path, config
    for key, value in config.items():
        if isinstance(value, dict) and ("model_type" in value or key.endswith("_config")):
            yield from sections(value, (*path, key))


def text_path(config):
    """Where the size of the text's vocabulary stands, or None if there is no vocabulary."""
    paths = [path for path, part in sections(config) if type(part.get("vocab_size")) is int]

    def rank(path):
        is_text = bool(path) and re.match("text|llm|language", path[-1]) is not None
        return not is_text, len(path)

    return min(paths, key=rank, default=None)


def at(config, path):
    for key in path:
        config = config[key]
    return config


def numbers(value):
    return [item for item in (value if type(value) is list else [value]) if type(item) is int]


def token_fields(config):
    """The (path, key) of each field that holds ids of the text's tokens, and of each size."""
    size = at(config, text_path(config))["vocab_size"]
    ids, sizes = [], []
    for path, part in sections(config):
        is_own = part.get("vocab_size") in (None, size)
        for key, value in part.items():
            found = numbers(value)
            if _SIZE.fullmatch(key):
                # A count that is close to the vocabulary's, or an offset, marks a place in it.
                least = size / 4 if key.endswith("_offset") else size * 0.99
                is_unset = value is None and key in ("output_vocab_size", "unpadded_vocab_size")
                if is_unset or (type(value) is int and least <= value <= size * 1.01):
                    sizes.append((path, key))
            elif is_own and _ID.fullmatch(key) and found:
                is_high = min(found) > max(size / 4, 256)
                if is_high or _USUAL_ID.fullmatch(key):
                    ids.append((path, key))
    return ids, sizes


def with_small_vocabulary(config):
    """Ids and sizes keep their order, and near the ends of the vocabulary their distances."""
    config = copy.deepcopy(config)
    size = at(config, text_path(config))["vocab_size"]
    ids, sizes = token_fields(config)
    stated = sorted({n for p, k in ids + sizes for n in numbers(at(config, p)[k])})

    def scaled(number):
        if number < min(_LOW_IDS, size - 2):
            return number
        if 0 <= size - number <= _HIGH_IDS:
            return SIZE - (size - number)
        return 300 + stated.index(number)

    for path, part in sections(config):
        for key, value in part.items():
            if (path, key) in sizes:
                part[key] = (
                    SIZE - 16
                    if value is None or value < size - _HIGH_IDS
                    else scaled(min(value, size))
                )
            elif (path, key) in ids:
                part[key] = [*map(scaled, numbers(value))] if type(value) is list else scaled(value)
            elif "vocab" in key and type(value) is int:
                part[key] = min(value, _OTHER_SIZE) or 4
            elif _ID.fullmatch(key) and "token" in key and type(value) is int:
                part[key] = min(value, _OTHER_SIZE - 1)
    return config


def tiny_configs(model_type):
    """Ever less shrunken configs, since no one rule keeps every model's sizes consistent."""
    config = with_small_vocabulary(default_config(model_type))
    for divisor in (None, 8, 1):
        for depth in (4, None):
            tiny = copy.deepcopy(config)
            for _, part in sections(tiny):
                _shrink(part, divisor, depth)
                part |= copy.deepcopy(_GIVEN.get(part.get("model_type"), {}))
            yield tiny
    for _, part in sections(tiny := copy.deepcopy(config)):
        _shrink(part, None, 4)
        part |= {key: value for key, value in _IF_UNSET.items() if part.get(key, 0) is None}
        part |= copy.deepcopy(_GIVEN.get(part.get("model_type"), {}))
    yield tiny


def _shrink(part, divisor, depth):
    """Without a divisor, every width and count of heads is set to the same."""
    layers = {v for k, v in part.items() if _LAYERS.fullmatch(k) and type(v) is int and v > 4}
    if divisor is None and _WITH_MROPE.fullmatch(str(part.get("model_type"))):
        part["rope_parameters"].setdefault("mrope_section", [1] * 3)
    if depth:
        part.pop("per_layer_config", None)
    for key, value in part.items():
        is_width = _WIDTH.fullmatch(key) and not _NO_WIDTH.search(key)
        if key == "rope_parameters" and divisor != 1:
            _shrink_rope(value, divisor)
        elif type(value) is list:
            if depth and len(value) in layers:
                value = part[key] = value[: depth - 1] + value[-1:]
            if is_width and numbers(value) == value:
                part[key] = [_width(key, item, divisor) for item in value]
        elif type(value) is not int or "vocab" in key:
            continue
        elif _LAYERS.fullmatch(key):
            if depth and value > depth:
                part[key] = 2 if re.search("shared|dense", key) else depth
        elif _CHOSEN.fullmatch(key):
            part[key] = min(value, 2)
        elif _EXPERTS.fullmatch(key):
            part[key] = min(value, 4)
        elif key in ("n_group", "num_group", "topk_group", "n_groups", "mamba_n_groups"):
            part[key] = 1
        elif _HEADS.fullmatch(key):
            part[key] = value if divisor else min(value, 2)
        elif _COUNT.fullmatch(key):
            part[key] = min(value, 2048)
        elif is_width:
            part[key] = _width(key, value, divisor)


def _width(key, value, divisor):
    if re.search("intermediate|ffn|_ff|dff", key):
        return min(value, 48)
    if divisor:
        return value // divisor if value % divisor == 0 and value >= 32 else value
    return min(value, 16 if _HEAD_WIDTH.search(key) else 32)


def _shrink_rope(rope, divisor):
    if isinstance(rope, dict) and "mrope_section" in rope:
        shares = rope["mrope_section"]
        even = [3, 3, 2] if rope.get("partial_rotary_factor", 1) == 1 else [1, 1, 2]
        rope["mrope_section"] = [n // divisor for n in shares] if divisor else even
