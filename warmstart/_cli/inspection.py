"""The `inspect` command: a checkpoint's tensors and entries, and the job that they suggest."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from warmstart._checkpoints.entries.model import Entry
from warmstart._checkpoints.model import Checkpoint
from warmstart._checkpoints.registry import read_checkpoint
from warmstart._cli.session import Session
from warmstart._cli.text import Line, Styled, counted, shape_text, table
from warmstart._core.errors import WarmstartError
from warmstart._core.findings import notice, set_aside
from warmstart._core.sizes import format_size
from warmstart._core.urls import resolve
from warmstart._planner.draft.job import Draft, draft_job
from warmstart._storage.router import Router

_MAX_OTHER_ENTRIES = 40


def inspect(session: Session, path: str) -> None:
    storage = Router()
    with set_aside() as findings:
        checkpoint = read_checkpoint(storage, resolve(path))
        try:
            draft = draft_job(checkpoint)
        except WarmstartError as error:
            draft = Draft({})
            notice(f"Its entries are not listed: {error}")
    entries = {name: own for name, entry in draft.entries.items() if (own := _entry_facts(entry))}
    facts: dict[str, Any] = {
        "path": checkpoint.url,
        "format": checkpoint.format,
        "bytes": sum(t.nbytes for t in checkpoint.tensors.values() if t.alias_of is None),
        "tensors": {name: _tensor_facts(checkpoint, name) for name in checkpoint.tensors},
        "entries": entries,
        "job": draft.job,
        "decide": list(draft.decide),
        "warnings": [*map(str, findings.doubts), *findings.notices],
    }
    if checkpoint.format == "tf":
        from warmstart._saved_model import trace_saved_model

        if (trace := trace_saved_model(storage, checkpoint)) is not None:
            facts |= {"bindings": trace.bindings, "unbound": list(trace.unbound)}
            facts |= {"job": trace.job, "decide": []} if trace.job else {}
    session.show(facts, lambda: _lines(facts))
    session.warn(facts["warnings"])


def _tensor_facts(checkpoint: Checkpoint, name: str) -> dict[str, Any]:
    tensor, slot = checkpoint.tensors[name], checkpoint.slots.get(name)
    facts = {
        "dtype": "string" if tensor.dtype.kind == "O" else tensor.dtype.name,
        "shape": [int(size) for size in tensor.shape],
        "tied_to": tensor.alias_of,
        "slot": slot and {"variable": slot.variable, "role": slot.role},
        "label": checkpoint.labels.get(name),
    }
    return {key: value for key, value in facts.items() if value is not None}


def _entry_facts(entry: Entry) -> dict[str, Any]:
    with suppress(WarmstartError):  # A job that needs it says why it cannot be read.
        if (number := entry.number()) is not None and number.bit_length() <= 256:
            return {"kind": "integer", "value": number}
        for content in entry.contents():
            size = {"shape": [*content.shape]} if content.shape else {"length": content.length}
            return {"kind": content.kind, **size}
    return {}


def _lines(facts: dict[str, Any]) -> Iterator[Line]:
    tensors = facts["tensors"]
    total = f"{facts['format']}, {counted(len(tensors), 'tensor')}, {format_size(facts['bytes'])}"
    yield [Styled(facts["path"], bold=True), f"  {total}"]
    yield from table(
        [
            [name, tensor["dtype"], shape_text(tensor["shape"]), Styled(_remarks(tensor), dim=True)]
            for name, tensor in tensors.items()
        ]
    )
    if facts["entries"]:
        yield from _entries(facts["entries"], facts["job"])
    if "bindings" in facts:
        yield from _traced(facts)
    if facts["job"]:
        yield from _job(facts["job"], facts["decide"])


def _remarks(tensor: dict[str, Any]) -> str:
    remarks = [tensor["label"]] if "label" in tensor else []
    if "tied_to" in tensor:
        remarks.append(f"tied to {tensor['tied_to']}")
    if slot := tensor.get("slot"):
        role = f"slot {slot['role']}" if slot["role"] else "optimizer state"
        remarks.append(f"{role} of {slot['variable']}" if slot["variable"] else role)
    return ", ".join(remarks)


def _entries(entries: dict[str, dict[str, Any]], job: dict[str, Any] | None) -> Iterator[Line]:
    roles = {
        name: f"{role} of {title}"
        for title, keys in (job["vocabularies"] if job else {}).items()
        for key, role in (("stored_in", "tokens"), ("size_in", "size"))
        for name in keys.get(key, ())
    }
    others = sorted((name for name in entries if name not in roles), key=lambda n: n.count("."))
    hidden = set(others[_MAX_OTHER_ENTRIES:])
    rows: list[Line] = []
    for name in sorted(entries.keys() - hidden):
        own = entries[name]
        size = shape_text(own["shape"]) if "shape" in own else f"of {own.get('length', 0):,}"
        value = f"= {own['value']}" if "value" in own else size
        rows.append([name, own["kind"], value, Styled(roles.get(name, ""), "green")])
    yield []
    yield [Styled("Entries", bold=True)]
    yield from table(rows)
    if hidden:
        yield [Styled(f"  and {len(hidden):,} more, which --json lists", dim=True)]


def _traced(facts: dict[str, Any]) -> Iterator[Line]:
    yield []
    yield [Styled("Bindings", bold=True), "" if facts["bindings"] else "  none found"]
    yield from table(
        [
            [
                name,
                f"axis {binding['axis']}",
                Styled(binding["vocab_asset"], "green"),
                counted(binding["oov_buckets"], "OOV bucket") if binding["oov_buckets"] else "",
            ]
            for name, binding in facts["bindings"].items()
        ]
    )
    if facts["unbound"]:
        yield [Styled("Unbound", bold=True), "  no lookup was traced to these"]
        yield from table([[name] for name in facts["unbound"]])


def _job(job: dict[str, Any], decide: list[str]) -> Iterator[Line]:
    import yaml

    yield []
    title = "# A job to edit: set `output` and each `new`, then `warmstart run` it."
    yield [Styled(title, dim=True)]
    for question in decide:
        lines = textwrap.wrap(
            f"Decide: {question}",
            98,
            subsequent_indent="  ",
            break_long_words=False,
            break_on_hyphens=False,
        )
        yield from ([Styled(f"# {line}", "yellow")] for line in lines)
    # Escaped by YAML's rules, so that the text is the same job on any terminal.
    text = yaml.safe_dump(job, sort_keys=False, width=1 << 20, default_flow_style=None)
    yield from ([line] for line in text.splitlines())
