"""The pages for people. They work without scripts; one small script keeps them current."""

import json
from contextlib import suppress
from typing import Any, Literal, get_args
from urllib.parse import parse_qs

import jinja2
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from warmstart._client.replies import Problem, Status
from warmstart._core.errors import JobStateError
from warmstart._core.sizes import KIB, format_size
from warmstart._job.huggingface_keys import LABELS_VOCABULARY, TOKENIZER_VOCABULARY
from warmstart_api._database.roster import Roster
from warmstart_api._web.access import SESSION_COOKIE, is_same_secret, require_session, session_for
from warmstart_api._web.admission import read_body
from warmstart_api._web.filters import FILTERS
from warmstart_api._web.routes import FIRST_JOB, Cursor
from warmstart_api._web.service import Service, ServiceOf

_JOBS_PER_PAGE = 50
_IMPLIED = (TOKENIZER_VOCABULARY, LABELS_VOCABULARY)
"""The vocabularies that a job states under a key of their own name."""
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

router = APIRouter(include_in_schema=False, dependencies=[Depends(require_session)])
sign_in_router = APIRouter(include_in_schema=False)


@router.get("/")
def jobs_page(
    request: Request, service: ServiceOf, status: Status | None = None, cursor: Cursor = None
) -> Response:
    counts = service.jobs.counts()
    return _render(
        request,
        "jobs.html",
        page=service.page(status, cursor, _JOBS_PER_PAGE),
        cursor=cursor,
        newer_cursor=cursor and service.jobs.newer_cursor(cursor, _JOBS_PER_PAGE, status),
        counts={each: counts.get(each, 0) for each in get_args(Status)},
        chosen=status,
        workers=Roster(service.database).count_alive(),
        waits=_reasons_to_wait(service),
        first_job=json.dumps(FIRST_JOB),
    )


@router.get("/jobs/{id}")
def job_page(id: str, request: Request, service: ServiceOf) -> Response:
    job = service.get(id)
    keys = service.jobs.keys_of(job.id)
    stated = keys.get("vocabularies", {}) | {key: keys[key] for key in _IMPLIED if key in keys}
    counts = job.report.vocabularies if job.report else {}
    return _render(
        request,
        "job.html",
        job=job,
        keys=keys,
        report=job.report,
        vocabularies={name: (stated.get(name, {}), counts.get(name)) for name in stated | counts},
        waits=_reasons_to_wait(service) if job.status == "queued" else {},
    )


@router.post("/jobs/{id}/cancel")
async def cancel_button(id: str, request: Request, service: ServiceOf) -> Response:
    return RedirectResponse(f"/jobs/{(await service.cancel(id, request)).id}", 303)


@router.post("/jobs/{id}/retry")
def retry_button(id: str, service: ServiceOf) -> Response:
    with suppress(JobStateError):  # An earlier click has retried it.
        service.retry(id)
    return RedirectResponse(f"/jobs/{id}", 303)


@router.get("/jobs/{id}/{button}")
def button_address(id: str, button: Literal["cancel", "retry"]) -> Response:
    """Where a browser is left after a refused click, or after one that needed a sign-in."""
    return RedirectResponse(f"/jobs/{id}", 303)


@router.get("/sign-in")
def signed_in(request: Request) -> Response:
    return RedirectResponse(_wanted_page(request), 303)


@sign_in_router.post("/sign-in")
async def sign_in(request: Request, service: ServiceOf) -> Response:
    form = parse_qs((await read_body(request, 16 * KIB)).decode(errors="replace"))
    if not is_same_secret(form.get("token", [""])[0].strip(), service.config.token):
        return _sign_in_page(request, was_wrong=True)
    response = signed_in(request)
    # Lax keeps links from other sites working; their forms are sent without the cookie.
    response.set_cookie(
        SESSION_COOKIE,
        session_for(service.config.token),
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )
    return response


@sign_in_router.post("/sign-out")
def sign_out() -> Response:
    response = RedirectResponse("/", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


def problem_page(request: Request, problem: Problem) -> Response:
    if problem.status == 401:
        return _sign_in_page(request, was_wrong=False)
    return _render(request, "problem.html", problem.status, problem=problem)


def _sign_in_page(request: Request, *, was_wrong: bool) -> Response:
    return _render(request, "sign_in.html", 401, was_wrong=was_wrong, next=_wanted_page(request))


def _wanted_page(request: Request) -> str:
    """Where to go once signed in, which is never another site."""
    url = request.url
    if url.path != "/sign-in":
        return f"{url.path}?{url.query}".removesuffix("?")
    wanted = request.query_params.get("next", "")
    return wanted if wanted.startswith(("/?", "/jobs/")) else "/"


def _reasons_to_wait(service: Service) -> dict[str, tuple[str, str | None]]:
    """For each active job what would keep it queued, and any other job that this is about."""
    largest = max(Roster(service.database).memories(), default=0)
    reasons: dict[str, tuple[str, str | None]] = {}
    writers: dict[str, str] = {}
    ahead = 0
    for job in service.jobs.active():
        memory, writer = format_size(job["max_memory"]), writers.get(job["target"])
        if not largest:
            reasons[job["id"]] = "No worker is running", None
        elif job["max_memory"] > largest:
            reasons[job["id"]] = f"Needs {memory}, more than any worker has", None
        elif writer:
            reasons[job["id"]] = "Has the same output as job", writer
        elif job["status"] == "queued":
            behind = f"Behind {ahead:,} queued {'job' if ahead == 1 else 'jobs'}"
            reasons[job["id"]] = behind if ahead else f"Waits for a free worker with {memory}", None
            ahead += 1
        if job["target"]:
            writers[job["target"]] = job["id"]
    return reasons


def _render(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    config = request.app.state.service.config
    text = _templates.get_template(template).render(values, request=request, config=config)
    # A path that is not UTF-8 holds lone surrogates.
    return Response(text.encode(errors="backslashreplace"), status, _HEADERS, "text/html")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("warmstart_api._web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(FILTERS)
