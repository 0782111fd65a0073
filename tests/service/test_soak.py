"""Many jobs, and many kills. `make soak` raises the number of kills."""

import itertools
import os
import random
import re
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.service import Server, Table, Worker, until
from warmstart._settings import Settings
from warmstart._verify import verify

KILLS = int(os.environ.get("WARMSTART_SOAK_KILLS", "4"))
pytestmark = pytest.mark.timeout(600 + 30 * KILLS)


def test_three_workers_on_postgresql_run_400_jobs_once_each(postgres, tmp_path):
    table, database = Table(tmp_path), postgres.new_database()
    with ExitStack() as stack:
        # All four create the tables at once.
        workers = [stack.enter_context(Worker(tmp_path, database, "--lease=60")) for _ in range(3)]
        server = stack.enter_context(Server(tmp_path, database, "--workers=0"))
        until(lambda: server.http.get("/healthz").json()["workers"] == 3)
        jobs = [server.client.submit(table.job(f"{number}.npy")) for number in range(400)]
        assert not any(job.wait().reused for job in reversed(jobs))
        assert [job.attempts for job in server.client.list("succeeded")] == [1] * 400
        starts = [re.findall(r"job=(\w+) attempt=\d+ started", worker.log) for worker in workers]
    assert all(starts)
    assert sorted(itertools.chain(*starts)) == sorted(job.id for job in jobs)
    assert all(table.is_remapped(f"{number}.npy") for number in range(400))


def test_soak_every_accepted_job_ends_whatever_is_killed(new_database, tmp_path):
    rng, database = random.Random(0), new_database()
    table, jobs, kills = Table(tmp_path, rows=200), {}, Counter()
    options = ["--lease=2", "--max-attempts=5"]

    def fill_queue():
        for _ in range(12 - len(list(server.client.list("queued")))):
            name = f"{len(jobs)}.{rng.choice(['npy', 'safetensors', 'zarr'])}"
            job = table.job(name, max_rows_in_memory=rng.choice([1, None]))
            job["vocabularies"]["items"]["save_vocab"] = f"{name}.txt"
            job["overwrite"] = rng.random() < 0.5
            jobs[name] = server.client.submit(job)

    def kill_a_job_process():
        fill_queue()
        processes = server.job_processes() + worker.job_processes()
        with suppress(psutil.NoSuchProcess):
            return processes and rng.choice(processes).kill() is None

    with (
        Worker(tmp_path, database, *options) as worker,
        Server(tmp_path, database, "--workers=1", *options) as server,
    ):
        for victim in itertools.islice(itertools.cycle([None, worker, None, server]), KILLS):
            # A program is killed only once it is at work again, or kills would hit only start-ups.
            until(lambda victim=victim: fill_queue() or (victim or server).job_processes())
            time.sleep(rng.uniform(0, 0.3))
            if victim is None:
                until(kill_a_job_process)
            else:
                victim.kill()
                victim.start()
                server.wait_until_ready()
            kills[type(victim).__name__ if victim else "job process"] += 1
        ended = {name: server.wait_for(job.id) for name, job in jobs.items()}

    succeeded = {name for name, job in ended.items() if job.status == "succeeded"}
    assert {job.error.code for job in ended.values() if job.error} <= {"job_crashed"}
    assert len(succeeded) > 0.9 * len(jobs)
    for name in succeeded:
        assert verify(str(tmp_path / name), Settings()).compared_with_source
    expected = {name + end for name in succeeded for end in ("", ".txt", ".warmstart.json")}
    assert set(table.written()) <= expected
    reruns = sum(job.attempts - 1 for job in ended.values())
    assert reruns
    print(f"{dict(kills)}: {len(succeeded)} of {len(jobs)} jobs succeeded, with {reruns} reruns")
