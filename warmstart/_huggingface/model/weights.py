"""Find and open the weights in a model's folder."""

from collections.abc import Callable
from dataclasses import replace

from warmstart._checkpoints.model import Checkpoint
from warmstart._checkpoints.registry import read_checkpoint
from warmstart._core.errors import ModelError
from warmstart._core.urls import child, name_of, named_by
from warmstart._huggingface.folder import Document, Folder

SAFETENSORS = "model.safetensors"
TORCH = "pytorch_model.bin"
STATED_WEIGHTS = "transformers_weights"
_INDEX = ".index.json"


def read_config(folder: Folder) -> Document:
    config = folder.read_document("config.json")
    if config is None:
        raise ModelError(
            f"{folder.label} has no config.json, so it is not a Hugging Face model. Name a folder "
            "that `save_pretrained` wrote, or give `warmstart remap` the file of a bare checkpoint."
        )
    if isinstance(stated := config.pop(STATED_WEIGHTS, None), str) and ".safetensors" in stated:
        config[STATED_WEIGHTS] = name_of(stated)  # As the output has it.
    return config


def open_weights(folder: Folder, wanted: Callable[[str], bool] | None = None) -> Checkpoint:
    """The weights that transformers would load. With `wanted`, only the shards that hold those."""
    names = [SAFETENSORS, SAFETENSORS + _INDEX, TORCH, TORCH + _INDEX]
    if stated := (folder.read_document("config.json") or {}).get(STATED_WEIGHTS):
        if not isinstance(stated, str) or not folder.has(stated) or ".." in stated.split("/"):
            raise ModelError(
                f"config.json of {folder.label} has `{STATED_WEIGHTS}: {stated!s:.80}`, but the "
                "folder has no such file. Correct that field, or remove it."
            )
        names = [stated]
    for name in names:
        if folder.find(name) is None:
            continue
        url = child(folder.url, name)
        if not name.endswith(_INDEX):
            return read_checkpoint(folder.storage, url)
        shards = _fetch_shards(folder, name, wanted or (lambda _: True))
        if name.endswith(f".safetensors{_INDEX}") and wanted is None:
            return read_checkpoint(folder.storage, url)
        parts = [read_checkpoint(folder.storage, shard) for shard in shards]
        tensors = {key: tensor for part in parts for key, tensor in part.tensors.items()}
        inputs = [url, *shards]
        return replace(parts[0], url=url, tensors=tensors, inputs=inputs, extras=None, losses=())
    if not folder.repository and any(name.endswith(".safetensors") for name in folder.names()):
        return read_checkpoint(folder.storage, folder.url)
    raise ModelError(
        f"{folder.label} holds no weights: it has neither {SAFETENSORS} nor {TORCH}, whole or in "
        "shards. Save the model into it with `save_pretrained`."
    )


def _fetch_shards(folder: Folder, index_name: str, wanted: Callable[[str], bool]) -> list[str]:
    weight_map = (folder.read_document(index_name) or {}).get("weight_map")
    if not (
        weight_map
        and isinstance(weight_map, dict)
        and all(isinstance(shard, str) for shard in weight_map.values())
    ):
        raise folder.damaged(index_name, "it has no weight_map from tensor names to file names")
    names = {shard for tensor, shard in weight_map.items() if wanted(tensor)}
    urls = []
    for name in sorted(names or set(weight_map.values())):
        urls.append(named_by(child(folder.url, index_name), name))
        folder.find(name)
    return urls
