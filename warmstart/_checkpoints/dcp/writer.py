"""Lay out a distributed checkpoint: a file for each chunk, so that any machine may write one."""

from collections.abc import Callable, Mapping

from warmstart._checkpoints.dcp.chunks import ChunkArchives, lone_tensor_segments
from warmstart._checkpoints.dcp.entries import path_name
from warmstart._checkpoints.dcp.index import (
    INDEX_NAME,
    MAX_CHUNKS,
    Chunk,
    ChunkSpan,
    DcpIndex,
    DcpTensor,
    KeyPath,
    write_index,
)
from warmstart._checkpoints.dcp.reader import CARRIED_FILES, DcpExtras
from warmstart._checkpoints.dcp.saved import Saved
from warmstart._checkpoints.model import OutputRequest
from warmstart._checkpoints.refusals import check_dtypes
from warmstart._checkpoints.torch.views import DTYPES
from warmstart._core.boxes import contiguous_shape, count_blocks
from warmstart._core.errors import OutputFormatError
from warmstart._core.findings import notice
from warmstart._core.layout import Layout, OutputTensor, PackedFile, Segment, segment_size
from warmstart._core.phrases import first_few
from warmstart._core.sizes import MIB
from warmstart._core.urls import child, name_of

# A rank loads every chunk that overlaps its shard whole.
_USUAL_CHUNK_BYTES = 64 * MIB
_ITEMS_FILE = "__items.distcp"
_NOTHING = DcpExtras(DcpIndex({}, {}, {}, {}), {}, {})


def owns_file(name: str, exists: Callable[[str], bool]) -> bool:
    is_chunk = name.endswith(".distcp") and "/" not in name
    return exists(INDEX_NAME) and (
        is_chunk or (name in (INDEX_NAME, *CARRIED_FILES) and exists(name))
    )


def lay_out(request: OutputRequest) -> Layout:
    check_dtypes(request.tensors, DTYPES, "a distributed PyTorch checkpoint")
    extras = request.source.extras if isinstance(request.source.extras, DcpExtras) else _NOTHING
    old = extras.index
    chunked: dict[str, ChunkArchives] = {}
    tensors: dict[str, DcpTensor] = {}
    edits = extras.values.edits(request.replacements, request.excluded)
    items, paths, item_files = _carry_items(request, extras, edits)
    files = []
    for number, tensor in enumerate(request.tensors):
        if tensor.name in items:
            raise OutputFormatError(
                f"Tensor {tensor.name!r} would take the name of a value that is not a tensor. "
                "Rename it to another name."
            )
        if tensor.alias_of is not None:
            chunks = tensors[tensor.alias_of].chunks
        elif tensor.nbytes:
            chunked[tensor.name] = _cut(request, tensor, number)
            chunks = chunked[tensor.name].list_chunks()
        else:
            # It has no block to make a chunk of, but PyTorch expects one.
            segments = lone_tensor_segments(tensor.name, tensor.shape, tensor.dtype)
            files.append(PackedFile(child(request.url, f"__{number}_0.distcp"), segments))
            span = ChunkSpan(name_of(files[-1].url), 0, files[-1].size)
            chunks = (Chunk((0,) * len(tensor.shape), tensor.shape, span),)
        origin = next(iter(tensor.sources), tensor.name)
        before = old.tensors.get(origin)
        properties = before.properties if before and before.dtype == tensor.dtype else None
        tensors[tensor.name] = DcpTensor(tensor.shape, tensor.dtype, chunks, properties)
        paths[tensor.name] = _path_for(tensor.name, old.paths.get(origin, ()))

    side_files = _carry_side_files(request, extras, edits)
    index = write_index(DcpIndex(tensors, items, paths, old.other_fields))
    files += [*item_files, *side_files, PackedFile(child(request.url, INDEX_NAME), [index])]
    return Layout((request.url,), True, files, chunked, checksum="crc32")


def _cut(request: OutputRequest, tensor: OutputTensor, number: int) -> ChunkArchives:
    size = min(request.max_chunk_bytes, max(_USUAL_CHUNK_BYTES, tensor.nbytes // 4096))
    chunk = contiguous_shape(tensor.shape, size // tensor.dtype.itemsize)
    # If such chunks do not fit the budget, the planner refuses with the amount needed.
    while count_blocks(tensor.shape, chunk) > MAX_CHUNKS:
        size *= 2
        chunk = contiguous_shape(tensor.shape, size // tensor.dtype.itemsize)
    return ChunkArchives(request.url, number, tensor.shape, tensor.dtype, chunk)


def _path_for(name: str, old_path: KeyPath) -> KeyPath:
    """Keys that join to `name`, and begin with as many of the old keys as still fit."""
    for count in range(len(old_path), 0, -1):
        joined = ".".join(map(str, old_path[:count]))
        if name == joined and count == len(old_path):
            return old_path
        if name.startswith(f"{joined}.") and count < len(old_path):
            return (*old_path[:count], name.removeprefix(f"{joined}."))
    return (name,)


def _carry_items(
    request: OutputRequest, extras: DcpExtras, edits: Mapping[Saved, list[Segment]]
) -> tuple[dict[str, ChunkSpan], dict[str, KeyPath], list[PackedFile]]:
    items: dict[str, ChunkSpan] = {}
    paths: dict[str, KeyPath] = {}
    segments: list[Segment] = []
    offset = 0

    def add(name: str, path: KeyPath, parts: list[Segment]) -> None:
        nonlocal offset
        if name in items:
            raise OutputFormatError(
                f"A new token would give two values the name {name!r}. Rename the other one."
            )
        items[name] = ChunkSpan(_ITEMS_FILE, offset, sum(map(segment_size, parts)))
        paths[name], offset = path, offset + items[name].size
        segments.extend(parts)

    for name in extras.values.kept_items(request.replacements, request.excluded):
        saved = extras.item(name)
        add(name, extras.index.paths.get(name, (name,)), edits.get(saved) or [saved.copy()])
    for path, data in extras.values.new_items(request.replacements):
        add(path_name(path), path, [data])
    return items, paths, [PackedFile(child(request.url, _ITEMS_FILE), segments)] if items else []


def _carry_side_files(
    request: OutputRequest, extras: DcpExtras, edits: Mapping[Saved, list[Segment]]
) -> list[PackedFile]:
    if left := [name for name in extras.side_files if name not in CARRIED_FILES]:
        notice(
            f"The files {first_few(left)} in {request.source.url} are no part of the checkpoint, "
            "and are not copied. Copy those that still hold for the new vocabulary."
        )
    return [
        PackedFile(child(request.url, name), edits.get(saved) or [saved.copy()])
        for name, saved in extras.carried_files.items()
        if name not in request.excluded
    ]
