"""Write `0.1.0/` anew: inputs, and what that release made of them.

Run it from this folder with the release's package first on PYTHONPATH. Manifests hold absolute
paths and modification times, so the first become `@ROOT@` and the second one fixed time.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

import warmstart

MODIFIED_NS = 1_700_000_000 * 10**9
PORT = 18765


def job(output, *rules, source="model.safetensors", **keys):
    vocabulary = {"old": "old.txt", "new": "new.txt", **keys}
    tensors = [{"name": "emb", "rows": "v", "init": "normal"}, *rules]
    return {
        "source": source,
        "output": f"out/{output}",
        "vocabularies": {"v": vocabulary},
        "tensors": tensors,
    }


BIAS = {"name": "bias", "rows": "v"}
JOBS = {
    "safetensors": job("a.safetensors", BIAS, save_vocab="out/a.csv", save_map="out/a.npy"),
    "zarr": job("b.zarr", BIAS),
    "torch": job("c.pt", BIAS),
    "dcp": job("d", BIAS) | {"format": "dcp"},
    "tf": job("e", BIAS) | {"format": "tf"},
    "left_behind": job("left.safetensors"),
    "header": job("header.safetensors", BIAS, new="headed.txt"),
    "latin_1": job("latin.safetensors", BIAS, new="latin.txt"),
    "buckets": job(
        "buckets.safetensors",
        BIAS,
        old={"tokens": ["ant", "cod"], "oov_buckets": 2},
        new={"tokens": ["cod", "elk", "ant"], "oov_buckets": 4},
    ),
    "masked": job("masked.safetensors", BIAS, source="masked.safetensors"),
}


def write_inputs(root):
    emb = np.arange(8, dtype=np.float32).reshape(4, 2)
    save_file({"emb": emb, "bias": np.float32([1, 2, 3, 6])}, root / "model.safetensors")
    save_file({"emb": emb, "bias": np.float32([1, 2, 3, -1e4])}, root / "masked.safetensors")
    (root / "old.txt").write_text("ant\nbee\ncod\ndoe\n")
    (root / "new.txt").write_text("doe\nelk\nant\ncod\nfox\n")
    (root / "headed.txt").write_text("sku\ndoe\nant\ncod\n")
    (root / "latin.txt").write_bytes("doe\nélan\nant\n".encode("latin-1"))
    for path in root.iterdir():
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))


def run_service(root):
    """One job that succeeds and one that fails. Gives the database as SQL."""
    database = root / "jobs.db"
    command = [sys.executable, "-m", "warmstart_api", "serve", "--root", root]
    server = subprocess.Popen(
        [*command, "--database", f"sqlite:///{database}", "--port", str(PORT)]
    )
    time.sleep(10)
    with warmstart.Client(f"http://127.0.0.1:{PORT}") as client:
        client.submit(job("served.safetensors", BIAS)).wait()
        client.submit(job("failed.safetensors", BIAS, old="new.txt"))
        time.sleep(5)
    server.terminate()
    server.wait()
    sql = "\n".join(sqlite3.connect(database).iterdump())
    for path in root.glob("jobs.db*"):
        path.unlink()
    return sql + "\n"


if __name__ == "__main__":
    root = Path(tempfile.mkdtemp())
    write_inputs(root)
    for name, keys in JOBS.items():
        (root / f"{name}.job.json").write_text(json.dumps(keys) + "\n")
        warmstart.run(root / f"{name}.job.json")
    (root / "jobs.sql").write_text(run_service(root))
    for path in (*root.rglob("*warmstart.json"), root / "jobs.sql"):
        path.write_text(path.read_text().replace(str(root), "@ROOT@"))
    shutil.rmtree(warmstart.__version__, ignore_errors=True)
    shutil.move(root, warmstart.__version__)
