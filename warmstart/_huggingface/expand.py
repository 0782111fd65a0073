"""A job on a Hugging Face folder as an ordinary one: checkpoints, vocabularies and side files."""

from collections.abc import Mapping
from dataclasses import replace

from warmstart._checkpoints.model import Checkpoint
from warmstart._core.errors import JobError, OutputFormatError
from warmstart._core.fill import Initializer
from warmstart._core.findings import notice
from warmstart._core.layout import Segment
from warmstart._core.phrases import first_few
from warmstart._core.urls import name_of
from warmstart._huggingface.adapter.follow import ADAPTER_CONFIG, expand_adapter, open_adapter
from warmstart._huggingface.classifier.ctc import expand_alphabet, is_ctc
from warmstart._huggingface.classifier.relabel import expand_labels
from warmstart._huggingface.folder import Folder, open_folder
from warmstart._huggingface.inputs import ModelInputs
from warmstart._huggingface.model.other_files import (
    OPTIMIZER_FILES,
    carry_over,
    copies_of,
    tokenizer_names,
)
from warmstart._huggingface.model.tables import TokenTables, find_tables, mark_duplicates
from warmstart._huggingface.model.unexplained import check_tables, with_fields
from warmstart._huggingface.model.weights import open_weights, read_config
from warmstart._huggingface.trainer import open_optimizer, settle_optimizer
from warmstart._huggingface.transplant import prepare
from warmstart._job.binding import Binding
from warmstart._job.huggingface_keys import TOKENIZER_VOCABULARY
from warmstart._job.model import Job
from warmstart._job.tensor_keys import InitOptions
from warmstart._planner.context import JobContext
from warmstart._planner.plan import Expansion
from warmstart._planner.selection import Selection
from warmstart._planner.sources import Source, Sources, open_companions

POSITIONS_VOCABULARY = "positions"
_NOTES = {"embedding": "token embedding", "head": "output head", "bias": "output bias"}


def expand_model(context: JobContext) -> Expansion:
    job = context.job
    assert job.source
    if job.format not in (None, "safetensors"):
        raise OutputFormatError(
            f"A Hugging Face model is written as a folder of safetensors, not as {job.format}. "
            "Remove `format`, and convert the output in a second job."
        )
    folder = open_folder(context, job.source, "model")
    config = None if folder.has(ADAPTER_CONFIG) else read_config(folder)
    weights = open_adapter(folder) if config is None else open_weights(folder)
    named = with_fields(weights, config or {}, job.unchanged)
    main = Source.of(job, named, job.output, "safetensors")
    stated = Sources(main, open_companions(job, context.storage))
    sources, obstacle = open_optimizer(job, folder, stated)
    expansion = Expansion(sources)
    if config is None:
        expansion = expand_adapter(context, folder, sources)
    elif is_ctc(folder, config):
        expansion = expand_alphabet(context, folder, config, sources)
    else:
        if job.labels:
            expansion = expand_labels(context, folder, config, sources)
        if job.tokenizer:
            model = ModelInputs.open(context, folder, config, weights)
            expansion = _joined(expansion, _expand_tokenizer(context, model, expansion))
    if taken := job.vocabularies.keys() & expansion.vocabularies.keys():
        raise JobError(f"The vocabulary name {min(taken)!r} is taken by the model's. Rename it.")
    expansion, obstacle = settle_optimizer(job, expansion, stated, obstacle)
    others = _other_files(job, folder, weights, expansion, obstacle)
    return replace(expansion, side_files={**expansion.side_files, **others})


def _joined(first: Expansion, second: Expansion) -> Expansion:
    bindings = {**first.bindings, **second.bindings}
    return Expansion(
        first.sources,
        {**first.vocabularies, **second.vocabularies},
        bindings,
        {*first.unchanged, *second.unchanged} - bindings.keys(),
        {**first.side_files, **second.side_files},
    )


def _expand_tokenizer(context: JobContext, model: ModelInputs, labels: Expansion) -> Expansion:
    sources = labels.sources
    selection = Expansion(sources, bindings=labels.bindings).select(context.job)
    tables = _tables(model, selection)
    model.require_memory(tables.found)
    change = prepare(model, tables, context.monitor)
    bindings = _bindings(sources, selection, tables, _fills(model, tables, change.initializers))
    vocabularies = {_vocabulary(tables, size): rows for size, rows in change.rows.items()}
    unchanged = set(tables.unrelated)
    if change.positions:
        names, vocabularies[POSITIONS_VOCABULARY] = change.positions
        note = "positions count from the padding id"
        shifted = Binding({0: POSITIONS_VOCABULARY}, note=note, free_axes=frozenset({1}))
        settled = {*selection.unchanged, *selection.bindings}
        bindings |= {n: shifted for n in names if n in selection.kept and n not in settled}
        count = model.weights.tensors[names[0]].shape[0]
        unchanged |= {n for n, t in model.weights.tensors.items() if count in t.shape}
    return Expansion(sources, vocabularies, bindings, unchanged, change.files)


def _tables(model: ModelInputs, selection: Selection) -> TokenTables:
    tensors = {name: t for name, t in model.weights.tensors.items() if name in selection.kept}
    named = {
        name: axis
        for name, binding in selection.bindings.items()
        for axis, vocabulary in binding.vocabularies.items()
        if vocabulary == TOKENIZER_VOCABULARY
        and name in tensors
        and axis < len(tensors[name].shape)
    }
    settled = {*selection.unchanged, *selection.bindings, *selection.slot_rules}
    tables = find_tables(model.folder.label, tensors, model.architecture, named, settled)
    settled |= {*tables.found, *tables.unrelated}
    others = {name: tensor for name, tensor in tensors.items() if name not in settled}
    check_tables(model.architecture, others, tables.num_rows)
    mark_duplicates(model.weights.tensors, tables.found)
    return tables


def _vocabulary(tables: TokenTables, num_rows: int) -> str:
    """`tokenizer+8` is that of a table with eight rows more than `vocab_size`."""
    more = num_rows - tables.num_rows
    return f"{TOKENIZER_VOCABULARY}{more:+}" if more else TOKENIZER_VOCABULARY


def _fills(
    model: ModelInputs, tables: TokenTables, initializers: Mapping[str, Initializer]
) -> Mapping[str, InitOptions | Initializer | None]:
    init = model.request.init
    if not isinstance(init, InitOptions):
        return initializers
    # Given rows have the width of the embedding, so a bias takes the mean instead.
    return {
        name: None if init.kind == "values" and table.use == "bias" else init
        for name, table in tables.found.items()
    }


def _bindings(
    sources: Sources,
    selection: Selection,
    tables: TokenTables,
    fills: Mapping[str, InitOptions | Initializer | None],
) -> dict[str, Binding]:
    """Bind one name of each tied table: one that the job names, else the embedding."""
    groups: dict[str, list[str]] = {}
    for name in sorted(tables.found, key=lambda name: tables.found[name].use != "embedding"):
        groups.setdefault(sources.tensors[name].alias_of or name, []).append(name)
    bindings = {}
    for names in groups.values():
        stated = {name: selection.bindings[name] for name in names if name in selection.bindings}
        table, fill = tables.found[names[0]], fills.get(names[0])
        found = Binding({table.axis: _vocabulary(tables, table.num_rows)}, note=_NOTES[table.use])
        name, binding = next(iter(stated.items()), (names[0], found))
        init = fill if all(own.init is None for own in stated.values()) else binding.init
        bindings[name] = replace(binding, init=init, free_axes=frozenset({1 - table.axis}))
    return bindings


def _other_files(
    job: Job, folder: Folder, weights: Checkpoint, expansion: Expansion, without_optimizer: str
) -> dict[str, Segment]:
    inputs = (url for source in expansion.sources.all for url in source.checkpoint.inputs)
    read = [url.removeprefix(f"{folder.url}/") for url in inputs]
    files, training = carry_over(folder, {*expansion.side_files, *read})
    if not job.tokenizer:
        files |= copies_of(folder, tokenizer_names(folder))
    if weights.format != "safetensors":
        notice(f"The weights of {name_of(weights.url)} are written as safetensors.")
    if any(name in read and folder.has(name) for name in OPTIMIZER_FILES):
        files |= copies_of(folder, [name for name in training if name not in OPTIMIZER_FILES])
    elif training:
        notice(
            f"{without_optimizer}The output leaves out a trainer's state: "
            f"{first_few(training, 12)}. Training starts with a fresh optimizer."
        )
    return files
