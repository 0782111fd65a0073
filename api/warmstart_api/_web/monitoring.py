"""Health and Prometheus metrics. Job figures come from the database, so they cover all workers."""

import time
from collections.abc import Iterator
from typing import Any, Literal, get_args

import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from pydantic import BaseModel, Field
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warmstart import __version__
from warmstart._client.replies import Status
from warmstart_api._database.connect import Database
from warmstart_api._database.jobs import Jobs
from warmstart_api._database.roster import Roster
from warmstart_api._database.tables import Now, jobs
from warmstart_api._web.access import require_token
from warmstart_api._web.problems import may_refuse
from warmstart_api._web.service import ServiceOf

router = APIRouter(tags=["monitoring"], responses=may_refuse(403, 503))

_SUCCEEDED = jobs.c.status == "succeeded"
_GAUGES: dict[str, tuple[str, sa.Select[float]]] = {
    "oldest_queued_job_age_seconds": (
        "How long ago the oldest waiting job was submitted.",
        sa.select(Now() - sa.func.min(jobs.c.created_at)).where(jobs.c.status == "queued"),
    ),
    "longest_running_job_seconds": (
        "How long the oldest running attempt has run.",
        sa.select(Now() - sa.func.min(jobs.c.started_at)).where(jobs.c.status == "running"),
    ),
    "last_success_timestamp_seconds": (
        "When a job last succeeded.",
        sa.select(sa.func.max(jobs.c.finished_at)).where(_SUCCEEDED),
    ),
    "succeeded_jobs_seconds": (
        "The run time of the succeeded jobs that are not yet pruned.",
        sa.select(sa.func.sum(jobs.c.finished_at - jobs.c.started_at)).where(_SUCCEEDED),
    ),
    "crashed_attempts": (
        "Attempts that lost their process or their worker, of the jobs not yet pruned.",
        sa.select(sa.func.sum(jobs.c.crashes)),
    ),
}


class Health(BaseModel):
    status: Literal["ok"]
    version: str
    workers: int = Field(description="Workers that have been heard from within their lease.")


@router.get("/healthz")
def health(service: ServiceOf) -> Health:
    """200 while the database answers. Needs no token."""
    return Health(status="ok", version=__version__, workers=Roster(service.database).count_alive())


@router.get(
    "/metrics",
    response_class=PlainTextResponse,
    dependencies=[Depends(require_token)],
    responses=may_refuse(401),
)
def metrics(request: Request) -> Response:
    """Metrics in Prometheus's text format."""
    body = generate_latest(request.app.state.metrics)
    return Response(body, media_type="text/plain; version=0.0.4")


def registry_for(database: Database) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_QueueCollector(database))
    ProcessCollector(registry=registry)
    return registry


class _QueueCollector(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        counts = Jobs(self._database).counts()
        by_status = GaugeMetricFamily("warmstart_jobs", "Jobs by status.", labels=["status"])
        for status in get_args(Status):
            by_status.add_metric([status], counts.get(status, 0))
        yield by_status
        alive = Roster(self._database).count_alive()
        yield GaugeMetricFamily("warmstart_workers", "Workers that are alive.", alive)
        for name, (text, query) in _GAUGES.items():
            value: Any = next(iter(self._database.rows(query)[0].values()))
            yield GaugeMetricFamily(f"warmstart_{name}", text, value or 0)


class RequestTimer:
    """Middleware that times each request to the start of its reply."""

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._seconds = Histogram(
            "warmstart_http_request_seconds",
            "Time to answer, by route and status.",
            ["route", "status"],
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_and_record(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The handler's name, since labels made of paths would grow without end.
                route = getattr(scope.get("endpoint"), "__name__", "other")
                self._seconds.labels(route, message["status"]).observe(time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, send_and_record)
