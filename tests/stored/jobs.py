"""A torch file with a table whose every value is its row, and a job on it."""

import contextlib
import io
import json

import warmstart
from warmstart._cli import inspection
from warmstart._cli.session import Session
from warmstart._job.settings import Settings
from warmstart._run.verify import verify as verify_output

OLD, NEW = ["ash", "birch", "cedar", "oak"], ["oak", "sycamore", "ash", "elm", "cedar"]
OLD_IDS, NEW_IDS = [11, 70_000, 300, 2**40], [2**40, 5, 11, 12, 300]
FRESH = -1.0


def rows(tokens, start=0):
    return {token: row for row, token in enumerate(tokens, start)}


def table(num_rows):
    import torch

    return torch.arange(float(num_rows))[:, None].repeat(1, 2)


def verify(output):
    """In this process, which is quicker than the command."""
    found = verify_output(str(output), Settings())
    assert found.compared_with_source and not found.doubts


def inspect(path, *flags):
    """Likewise. With a flag, what `--json` gives."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        inspection.inspect(Session(None, as_json=bool(flags)), str(path))
    return json.loads(out.getvalue()) if flags else out.getvalue()


def job_on(source, output, *, job=None, tensor="table", **vocabulary):
    rule = {"name": tensor, "rows": "items", "init": {"kind": "constant", "value": FRESH}}
    keys = {"vocabularies": {"items": {"new": NEW, **vocabulary}}, "tensors": [rule]}
    return {"source": source, "output": output, "overwrite": True, **keys, **(job or {})}


def rewritten(folder, entries, *, num_rows=None, protocol=2, **vocabulary):
    """The output, as torch loads it. Unless the job says otherwise, every entry is `stored_in`."""
    import torch

    source, output = folder / "in.pt", folder / "out.pt"
    torch.save({"table": table(num_rows or len(OLD)), **entries}, source, pickle_protocol=protocol)
    warmstart.run(job_on(source, output, **{"stored_in": list(entries), **vocabulary}))
    verify(output)
    return torch.load(output, weights_only=False)


def old_rows(loaded):
    return loaded["table"][:, 0].tolist()
