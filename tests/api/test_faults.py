"""Jobs that are cancelled, crash, stall, or lose their worker, server or database."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import psutil
import pytest

from tests.api.checks import assert_problem
from tests.api.faults import hold_before, let_leases_run_out, open_to_faults
from tests.support.service import LONG, Server, Table, Worker, until
from warmstart import CancelledError, CrashedError

pytestmark = pytest.mark.heavy


PUBLISHED = ["new.npy", "new.npy.warmstart.json"]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def freeze_job(server, job_id, program=None):
    """Stop the job's process in the middle of its work, and return it."""
    server.wait_until_moving(job_id)
    (process,) = (program or server).job_processes()
    process.suspend()
    return process


@pytest.mark.parametrize("responsive", [True, False])
def test_cancel_stops_a_running_job_and_leaves_nothing(server, folder, responsive):
    table = Table(folder, LONG)
    job = server.client.submit(table.slow_job())
    process = freeze_job(server, job.id)
    if responsive:
        process.resume()
    assert table.written()

    job.cancel()
    with pytest.raises(CancelledError):
        job.wait()
    assert has_ended(process)
    assert table.written() == []
    assert job.cancel().status == "cancelled"


def test_a_killed_job_is_run_again(server, folder):
    table = Table(folder, LONG)
    job = server.client.submit(table.slow_job())
    process = freeze_job(server, job.id)
    table.rewrite()
    process.kill()
    job.wait()
    assert job.get().attempts == 2
    assert table.is_remapped()
    assert table.written() == PUBLISHED


def test_a_job_that_keeps_crashing_fails_with_the_cause(server, folder):
    table = Table(folder, LONG)
    job = server.client.submit(table.slow_job())
    for attempt in (1, 2, 3):
        until(lambda attempt=attempt: job.get().attempts == attempt)
        server.wait_until_moving(job.id)
        (process,) = server.job_processes()
        # The launcher's death must take the job's process with it.
        (process.parent() if attempt == 1 else process).send_signal(signal.SIGKILL)
        until(lambda process=process: has_ended(process))
    with pytest.raises(CrashedError, match="crashed 3 times.*SIGKILL.*out of memory"):
        job.wait()
    assert job.get().attempts == 3
    assert table.written() == []
    assert server.client.submit(table.job()).wait().output


def test_two_jobs_with_one_output_never_mix(server, folder):
    table = Table(folder, rows=300)
    ones = [{"name": "array", "rows": "items", "init": {"kind": "constant", "value": 1}}]
    jobs = [table.slow_job(tensors=ones), table.job(), table.job(overwrite=True)]
    first, refused, last = [server.client.submit(job).id for job in jobs]
    assert server.wait_for(last).started_at >= server.wait_for(first).finished_at
    assert server.wait_for(refused).error.code == "output_exists"
    assert table.is_remapped()


def test_jobs_start_only_while_their_budgets_fit(server, folder):
    table = Table(folder, LONG)
    running = server.client.submit(table.slow_job("a.npy", max_memory="600MiB"))
    server.wait_until_moving(running.id)
    server.client.submit(table.job("fits.npy", max_memory="400MiB")).wait()
    waiting = server.client.submit(table.job("waits.npy", max_memory="600MiB"))
    with pytest.raises(TimeoutError):
        waiting.wait(timeout=0.5)
    assert waiting.get().status == "queued"
    running.cancel()
    waiting.wait()


def test_jobs_outlive_their_workers_and_their_server(new_database, tmp_path):
    """One story, since each process takes seconds to start."""
    table, database = Table(tmp_path, LONG), new_database()
    with (
        Worker(tmp_path, database) as first,
        Server(tmp_path, database, "--workers=0", "--max-queued=1") as server,
    ):
        job = server.client.submit(table.slow_job())

        # SIGTERM hands the job back at once, and that counts as no crash.
        freeze_job(server, job.id, first)
        assert first.terminate() == 0
        assert job.get().status == "queued"
        assert table.written() == []
        assert "warmstart_crashed_attempts 0.0" in server.http.get("/metrics").text
        refusal = server.http.post("/v1/jobs", json=table.job("other.npy"))
        assert_problem(refusal, 429, "queue_full")
        assert refusal.headers["retry-after"]

        # A worker that is killed takes its job's process with it.
        first.start()
        process = freeze_job(server, job.id, first)
        first.kill()
        until(lambda: has_ended(process))
        table.rewrite()
        let_leases_run_out(database)

        # A wait that began before a restart of the server ends after it.
        with ThreadPoolExecutor(1) as pool:
            server.kill()
            report = pool.submit(job.wait)
            server.start()
            first.start()
            assert report.result().output == str(tmp_path / "new.npy")
    assert table.is_remapped()
    assert table.written() == PUBLISHED


def test_the_lease_of_a_killed_worker_runs_out_by_itself(new_database, tmp_path):
    table, database = Table(tmp_path, LONG), new_database()
    with (
        Worker(tmp_path, database, "--lease=1", "--max-attempts=1000") as worker,
        Server(tmp_path, database, "--workers=0") as server,
    ):
        job = server.client.submit(table.slow_job())
        until(lambda: job.get().attempts)
        worker.kill()
        assert server.wait_for(job.id, "queued").status == "queued"


def test_a_worker_paused_past_its_lease_publishes_nothing(new_database, tmp_path):
    table, database = Table(tmp_path / "table"), new_database()
    output = table.folder / "new.npy"
    with (
        # A process of its own that hangs must be replaced before this test gives up.
        Worker(tmp_path, database, "--stall-timeout=60", env=open_to_faults(tmp_path)) as paused,
        Server(tmp_path, database, "--workers=0") as server,
    ):
        submit = partial(server.client.submit, table.job(overwrite=True))
        job, process = hold_before("before_commit", tmp_path, paused, submit)
        pause_between_statements(paused.process, server, job.id)
        process.resume()
        let_leases_run_out(database)
        assert server.wait_for(job.id, "queued").status == "queued"
        assert not output.exists()

        with Worker(tmp_path, database):
            job.wait()
        published, ended = output.stat(), job.get()
        paused.process.resume()
        until(lambda: "lost its lease" in paused.log)
        assert job.get() == ended
    assert (output.stat().st_ino, output.stat().st_ctime) == (published.st_ino, published.st_ctime)
    assert table.written() == PUBLISHED


def pause_between_statements(process, server, job_id):
    """A process that is paused inside a write to SQLite would hold up every other writer."""
    while True:
        process.suspend()
        until(lambda: process.status() == psutil.STATUS_STOPPED)
        write = threading.Thread(target=server.http.post, args=[f"/v1/jobs/{job_id}/retry"])
        write.start()
        write.join(5)
        if not write.is_alive():
            return
        process.resume()


@pytest.mark.parametrize("moment", ["keep_tokens", "before_commit"])
def test_the_service_sits_out_a_restart_of_postgresql(postgres, tmp_path, moment):
    table, options = Table(tmp_path / "table"), ["--workers=1"]
    with Server(
        tmp_path, postgres.new_database(), *options, env=open_to_faults(tmp_path)
    ) as server:
        submit = partial(server.client.submit, table.job())
        job, process = hold_before(moment, tmp_path, server, submit)
        postgres.stop()
        try:
            process.resume()
            assert_problem(server.http.get("/healthz"), 503, "service_error", "database")
            until(lambda: server.log.count("could not renew") > 2)
            assert not (table.folder / "new.npy").exists()
        finally:
            postgres.start()
        job.wait()
        assert job.get().attempts == 1
        assert job.tokens("items") == (table.folder / "new.txt").read_text().split()
    assert table.is_remapped()
