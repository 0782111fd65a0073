"""What release 0.1.0 stored still opens and verifies, and is reused if it is right."""

import hashlib
import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import warmstart
from tests.run.released.make import BIAS, JOBS, MODIFIED_NS, job
from tests.support.jobs import COMMAND, read_all, snapshot
from tests.support.service import PATIENCE, Server
from warmstart._storage.router import Router
from warmstart_api._stamps import stamp_of

KEY_DIGEST = hashlib.sha256(b"nightly").hexdigest()


@pytest.fixture
def root(tmp_path):
    root = shutil.copytree(Path(__file__).parent / "0.1.0", tmp_path / "root")
    for path in (*root.rglob("*warmstart.json"), root / "jobs.sql"):
        path.write_text(path.read_text().replace("@ROOT@", str(root)))
    for path in root.iterdir():
        os.utime(path, ns=(MODIFIED_NS, MODIFIED_NS))
    return root


def verified(root, name):
    command = [*COMMAND, "verify", root / JOBS[name]["output"], "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("name", ["safetensors", "zarr", "torch", "dcp", "tf"])
def test_a_sound_output_opens_verifies_and_is_reused(root, name):
    before = snapshot(root)
    assert read_all(root / JOBS[name]["output"])["bias"].tolist() == [6, 3, 1, 3, 3]
    result = verified(root, name)
    assert (result["compared_with_source"], result["doubts"]) == (True, [])
    assert warmstart.run(root / f"{name}.job.json").reused
    assert snapshot(root) == before
    assert not warmstart.run(warmstart_job(root, name) | {"overwrite": True}).reused


def warmstart_job(root, name):
    """The job as its manifest has it, with absolute paths."""
    output = root / JOBS[name]["output"]
    manifest = output / "warmstart.json" if output.is_dir() else Path(f"{output}.warmstart.json")
    return json.loads(manifest.read_text())["job"]


@pytest.mark.parametrize(
    ("name", "evidence"), [("left_behind", "'bias'"), ("header", "'sku'"), ("latin_1", "encoding")]
)
def test_an_output_in_doubt_is_checked_but_not_reused(root, name, evidence):
    result = verified(root, name)
    assert result["compared_with_source"]
    assert [evidence in problem["detail"] for problem in result["doubts"]] == [True]
    with pytest.raises(warmstart.WarmstartError, match=evidence):
        warmstart.run(root / f"{name}.job.json")


def test_an_output_whose_fill_has_since_been_fixed_is_not_reused(root):
    result = verified(root, "masked")
    assert (result["compared_with_source"], len(result["doubts"])) == (True, 1)
    with pytest.raises(warmstart.WarmstartError, match="overwrite"):
        warmstart.run(root / "masked.job.json")
    warmstart.run(warmstart_job(root, "masked") | {"overwrite": True})
    assert read_all(root / "out/masked.safetensors")["bias"].tolist() == [-1e4, 2, 1, 3, 2]


def test_buckets_that_grew_verify_as_they_were_filled_then(root):
    result = verified(root, "buckets")
    assert (result["compared_with_source"], len(result["doubts"])) == (True, 1)
    with pytest.raises(warmstart.WarmstartError, match="overwrite"):
        warmstart.run(root / "buckets.job.json")
    warmstart.run(warmstart_job(root, "buckets") | {"overwrite": True})
    assert read_all(root / "out/buckets.safetensors")["bias"].tolist() == [2, 1.5, 1, 3, 6, 3, 6]


@pytest.mark.heavy
def test_the_jobs_database_opens_with_its_results_and_errors(root):
    with closing(sqlite3.connect(root / "jobs.db")) as database:
        database.executescript((root / "jobs.sql").read_text())
        # Its keys were random. This one gets the digest that the release took of the job.
        database.execute("UPDATE jobs SET key_digest = ? WHERE position = 1", [KEY_DIGEST])
        database.commit()
    with Server(root, f"sqlite:///{root}/jobs.db") as server:
        failed, done = server.http.get("/v1/jobs").json()["jobs"]
        assert [problem["code"] for problem in failed["error"]["problems"]] == [
            "vocab_size_mismatch"
        ]
        report = server.http.get(f"/v1/jobs/{done['id']}").json()["report"]
        assert report["vocabularies"]["v"]["num_present"] == 3
        served = job("served.safetensors", BIAS)
        assert server.client.submit(served, "nightly").id == done["id"]
        assert server.http.get(f"/v1/jobs/{done['id']}/result").json() == report
        assert [x.id for x in server.client.list(output=served["output"])] == [done["id"]]
        assert "new.txt" in server.http.get(f"/jobs/{failed['id']}").text
        assert server.client.retry(failed["id"]).id == server.wait_for(failed["id"]).id

        stamp = stamp_of(Router(), str(root / served["output"]))  # Copying has changed its time.
        with closing(sqlite3.connect(root / "jobs.db", PATIENCE)) as database, database:
            database.execute("UPDATE jobs SET output_stamp = ? WHERE position = 1", [stamp])
        with pytest.raises(warmstart.JobStateError, match="again under a new key"):
            server.client.tokens(done["id"], "v")
        again = server.client.submit(served)
        assert again.wait().reused
        assert again.tokens("v") == (root / "new.txt").read_text().split()
