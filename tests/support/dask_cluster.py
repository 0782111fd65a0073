"""A real Dask scheduler and workers, as processes on loopback. The benchmarks use them too."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests import ROOT
from tests.support.requirements import PATIENCE, free_port

# The HTTP port binds every interface unless it is given an address.
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, folder, environment):
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        root = str(ROOT)
        self._environment = {**os.environ, "PYTHONPATH": root, **environment}
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.workers = []
        self.scheduler = self._start("scheduler", "--port", str(port))

    def _start(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
        with open(self._folder / "log", "ab") as log:
            return subprocess.Popen(
                command, cwd=self._folder, env=self._environment, stdout=log, stderr=log
            )

    def add_worker(self, threads=1):
        flags = ["--nthreads", str(threads), "--no-nanny", "--local-directory", "."]
        self.workers.append(self._start("worker", self.address, *flags))

    def client(self):
        from distributed import Client

        return Client(self.address, timeout=PATIENCE, set_as_default=False)

    def wait_for_workers(self):
        """Until the scheduler knows of just those that are alive."""
        deadline = time.monotonic() + PATIENCE
        with self.client() as client:
            while len(client.nthreads()) != sum(w.poll() is None for w in self.workers):
                assert time.monotonic() < deadline, (self._folder / "log").read_text()[-2000:]
                time.sleep(0.05)

    def peak_memory(self):
        statuses = (Path(f"/proc/{worker.pid}/status").read_text() for worker in self.workers)
        return [int(status.split("VmHWM:")[1].split()[0]) * 1024 for status in statuses]

    def cpu_seconds(self):
        """What the workers have spent so far."""
        return sum(sum(psutil.Process(worker.pid).cpu_times()[:2]) for worker in self.workers)

    def stop(self):
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()


@contextmanager
def running_cluster(folder, workers=2, threads=1, environment=None):
    cluster = Cluster(folder, environment or {})
    try:
        for _ in range(workers):
            cluster.add_worker(threads)
        cluster.wait_for_workers()
        yield cluster
    finally:
        cluster.stop()
