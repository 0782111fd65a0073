"""How quickly the service answers. Run `python -m benchmarks.service_latency FOLDER`.

FOLDER holds the benchmark job's old.npy, old.txt and new.txt.
"""

import argparse
import math
import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tests.support.service import ENDED, Server, Table

SMALL_JOBS = 31
SMALL_JOB_TARGET = 0.5
STATUS_TARGET = 0.1
POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Latencies:
    """In seconds."""

    small_job_median: float
    status_median: float
    status_p99: float
    status_requests: int


def follow(server: Server, job: dict[str, object]) -> tuple[float, list[float]]:
    """The time from POST to `succeeded`, and the time of each status request meanwhile."""
    posted = time.perf_counter()
    path = server.http.post("/v1/jobs", json=job).raise_for_status().headers["location"]
    requests = []
    while True:
        asked = time.perf_counter()
        state = server.http.get(path).json()
        requests.append(time.perf_counter() - asked)
        if state["status"] in ENDED:
            assert state["status"] == "succeeded", state["error"]
            return time.perf_counter() - posted, requests
        time.sleep(POLL_SECONDS)


def measure(folder: Path) -> Latencies:
    folder = folder.resolve()
    # The database shares the output's disk, and so has to compete with the job's flush.
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        small = Table(work / "root", rows=1000, columns=64)
        large = small.job("large.npy") | {
            "source": f"{folder}/old.npy",
            "vocabularies": {"items": {"old": f"{folder}/old.txt", "new": f"{folder}/new.txt"}},
            "tensors": [{"name": "array", "rows": "items", "init": "normal"}],
            "max_memory": "512MiB",
        }
        with Server(small.folder, work / "jobs.db", "--root", folder) as server:
            runs = [follow(server, small.job(f"{run}.npy"))[0] for run in range(SMALL_JOBS)]
            requests = sorted(follow(server, large)[1])
    p99 = requests[math.ceil(0.99 * len(requests)) - 1]
    return Latencies(statistics.median(runs), statistics.median(requests), p99, len(requests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    found = measure(parser.parse_args().folder)
    print(
        f"Small job, POST to succeeded: median {found.small_job_median:.3f} s of {SMALL_JOBS} "
        f"(target: at most {SMALL_JOB_TARGET} s)\n"
        f"Status during the benchmark job: median {1000 * found.status_median:.1f} ms, "
        f"99th percentile {1000 * found.status_p99:.1f} ms of {found.status_requests} "
        f"(target: under {1000 * STATUS_TARGET:.0f} ms)"
    )
    if found.small_job_median > SMALL_JOB_TARGET or found.status_p99 >= STATUS_TARGET:
        raise SystemExit("A target was missed.")


if __name__ == "__main__":
    main()
