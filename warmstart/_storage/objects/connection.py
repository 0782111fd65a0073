"""The client of a bucket: how long it insists, and what its errors mean."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Literal, TypeVar

from warmstart._core.errors import MissingExtraError, StorageError, UnsupportedError, WarmstartError
from warmstart._storage.objects.settings import PREFIXES, store_arguments

if TYPE_CHECKING:
    from obstore.store import ObjectStore

T = TypeVar("T")
Patience = Literal["brief", "usual", "bulk"]
"""For tidying after a failure; for most calls; for calls whose reply waits on many bytes."""

RETRY_SECONDS = 20.0
"""How long a failing request is tried again."""
_RETRIES = 22
"""With the random pauses that `_client` sets, these mostly outlast RETRY_SECONDS."""
PENDING_SECONDS = 1800.0
"""How long a copy that Azure has accepted is waited for."""
_BRIEF_SHARE = 0.1
_SILENCE_SECONDS: dict[Patience, int] = {"brief": 10, "usual": 30, "bulk": 300}
_MAX_BROKEN_REPLIES = 8
_NOISE = r"(?s)Debug source:.*|Generic \w+ error: |\?\S*|, max_retries: \d+, retry_timeout: \S+"
_EXTRAS = {"s3": "s3", "gs": "gcs", "az": "azure"}


def split_url(url: str) -> tuple[str, str]:
    """The URL of the bucket, and the key in it."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    if scheme not in PREFIXES:
        raise UnsupportedError(
            f"Cannot use {url}: {scheme}:// is not a kind of storage that warmstart knows. "
            "Give a local path, or a URL that starts with s3://, gs:// or az://."
        )
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", bucket):
        raise StorageError(f"{url!r} names no valid bucket. Write it as {scheme}://BUCKET/KEY.")
    if key and ({"", ".", ".."} & set(key.split("/")) or re.search(r"[\0-\x1f\x7f]", key)):
        raise StorageError(
            f"The key of {url!r} holds `//`, `.`, `..` or a control character, which object "
            "stores do not resolve. Spell the key out."
        )
    return f"{scheme}://{bucket}", key


def connect(url: str, patience: Patience = "usual") -> tuple["ObjectStore", str]:
    """The client of the bucket that holds `url`, and the key."""
    bucket, key = split_url(url)
    prefix = PREFIXES[bucket[:2]]
    variables = tuple((name, os.environ[name]) for name in os.environ if name.startswith(prefix))
    return _client(bucket, patience, _retry_seconds(patience), variables, os.getpid()), key


def _retry_seconds(patience: Patience) -> float:
    return RETRY_SECONDS * (_BRIEF_SHARE if patience == "brief" else 1)


@lru_cache(maxsize=32)
def _client(
    bucket: str,
    patience: Patience,
    retry_seconds: float,
    variables: tuple[tuple[str, str], ...],
    process: int,
) -> "ObjectStore":
    """Cached to keep its connections, which a forked process or another endpoint cannot use."""
    try:
        from obstore.store import from_url
    except ImportError:
        raise MissingExtraError.needed_for(
            f"Using {bucket}", "obstore", _EXTRAS[bucket[:2]]
        ) from None
    silence = _SILENCE_SECONDS[patience]
    arguments = store_arguments(bucket, dict(variables))
    timeouts = {"timeout": timedelta(hours=1), "read_timeout": timedelta(seconds=silence)}
    arguments["client_options"] = timeouts | arguments["client_options"]
    with explained("use", bucket):
        return from_url(
            bucket,
            **arguments,
            retry_config={
                "max_retries": _RETRIES,
                # It counts from the first try, so a slow or silent one must not use it all up.
                "retry_timeout": timedelta(seconds=silence + retry_seconds),
                "backoff": {
                    "init_backoff": timedelta(seconds=retry_seconds / 400),
                    "max_backoff": timedelta(seconds=retry_seconds / 10),
                    "base": 4,
                },
            },
        )


@contextmanager
def explained(verb: str, url: str) -> Iterator[None]:
    """Turn an error of obstore into a WarmstartError about `url`."""
    from obstore import exceptions

    try:
        yield
    except WarmstartError:
        raise
    except (exceptions.BaseError, OSError, ValueError, NotImplementedError) as error:
        cause = " ".join(re.sub(_NOISE, "", str(error)).split())[:400].rstrip(".:")
        variables = f"the {PREFIXES[url[:2]]}* variables"
        if re.search("NoSuchBucket|ContainerNotFound", str(error)):
            cause, fix = "the bucket does not exist", "Create it, or check its name"
        elif provider := re.search("credential provider: (.*)", cause):
            cause = f"there are no credentials ({provider[1]})"
            fix = f"Sign in, or check {variables}"
        elif "BadScheme" in str(error):
            cause, fix = "http:// is not allowed", f"Use https://, or see ALLOW_HTTP in {variables}"
        elif 'failed to parse "' in cause:
            fix = f"Correct it in {variables}: a time is written as 30s, a switch as true"
        elif "403 Forbidden" in cause or "401 Unauthorized" in cause:
            cause, fix = "access is denied", f"Check the keys in {variables}, and their rights"
        else:
            fix = f"Check that the store is up, and the endpoint and region in {variables}"
        raise StorageError(f"Cannot {verb} {url}: {cause}. {fix}.") from error


def retry(call: Callable[[], T], patience: Patience = "usual") -> T:
    """Repeat a call whose reply broke off. obstore retries only those that never began."""
    from obstore.exceptions import GenericError

    deadline = None
    for failures in count(1):
        started = time.monotonic()
        try:
            return call()
        except GenericError as error:
            # A long call is not trouble until it fails, unless obstore spent it on retries.
            trouble_began = started if " retries, " in str(error) else time.monotonic()
            deadline = deadline or trouble_began + _retry_seconds(patience)
            refused = "status code: 4" in str(error)
            if refused or failures == _MAX_BROKEN_REPLIES or time.monotonic() > deadline:
                raise
        time.sleep(0.02 * failures)
    raise AssertionError("count() has no end")


def polls(patience: Patience = "usual") -> Iterator[None]:
    """The moments at which to ask whether a pending copy has ended."""
    pause = RETRY_SECONDS / 400
    limit = _retry_seconds(patience) if patience == "brief" else PENDING_SECONDS
    deadline = time.monotonic() + limit
    yield
    while time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(2 * pause, RETRY_SECONDS / 20)
        yield
