"""What the environment says about a store, where obstore would miss it or misread it."""

import re
from collections.abc import Mapping
from typing import Any

from warmstart._core.errors import StorageError
from warmstart._storage.objects import credentials

PREFIXES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_AWS_ENDPOINTS = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT")
_ENDPOINTS = (*_AWS_ENDPOINTS, "GOOGLE_BASE_URL", "AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
_URL = r"(?i)https?://(\[[0-9a-f:.]+\]|[a-z0-9_.-]+)(:[0-9]{1,5})?(/[!-~]*)?"
_WORDS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "GOOGLE_BEARER_TOKEN",
    "AZURE_STORAGE_ACCOUNT_NAME",
    "AZURE_STORAGE_TOKEN",
)
_CLIENT_OPTION = (
    r"ALLOW_(HTTP|INVALID_CERTIFICATES)|DISABLE_SYSTEM_CERTIFICATES|(CONNECT_|READ_)?TIMEOUT"
    r"|PROXY_(URL|CA_CERTIFICATE|EXCLUDES)|POOL_(IDLE_TIMEOUT|MAX_IDLE_PER_HOST)"
    r"|HTTP[12]_ONLY|HTTP2_(KEEP_ALIVE_(INTERVAL|TIMEOUT|WHILE_IDLE)|MAX_FRAME_SIZE)"
    r"|DEFAULT_CONTENT_TYPE|RANDOMIZE_ADDRESSES|USER_AGENT"
)


def store_arguments(bucket: str, variables: Mapping[str, str]) -> dict[str, Any]:
    """For obstore's `from_url`. Making them sends no request."""
    scheme = bucket[:2]
    config: dict[str, str] = {}
    provider: object = None
    if scheme == "s3" and credentials.needs_botocore(bucket, variables):
        provider = aws = credentials.AwsCredentials(bucket, variables)
        if aws.region and "AWS_REGION" not in variables:
            config["region"] = aws.region
        if aws.endpoint and not any(name in variables for name in _AWS_ENDPOINTS):
            config["endpoint"] = aws.endpoint
    elif scheme == "gs" and credentials.needs_google_auth(variables):
        provider = credentials.GoogleCredentials(bucket)
    values = {**variables, **{f"the profile's {key}": value for key, value in config.items()}}
    endpoints = [name for name in (*_ENDPOINTS, "the profile's endpoint") if name in values]
    _check(bucket, values, endpoints)

    # An endpoint that the operator wrote as http:// is consent enough.
    options: dict[str, object] = {
        "allow_http": any(values[name].lower().startswith("http://") for name in endpoints)
    }
    # obstore drops those of the environment as soon as it is given any.
    for name, value in variables.items():
        option = name.removeprefix(PREFIXES[scheme])
        if value and re.fullmatch(_CLIENT_OPTION, option):
            options[option.lower()] = value
    return {"config": config, "client_options": options, "credential_provider": provider}


def _check(bucket: str, values: Mapping[str, str], endpoints: list[str]) -> None:
    """obstore panics at a value that cannot go into a request. Values may be secret."""
    for name in (*_WORDS, "the profile's region"):
        if not re.fullmatch("[!-~]*", values.get(name, "")):
            raise StorageError(
                f"Cannot use {bucket}: {name} holds a space, a line break or a character that "
                "is not ASCII. Remove it."
            )
    for name in endpoints:
        if not re.fullmatch(_URL, values[name]):
            raise StorageError(
                f"Cannot use {bucket}: {name} is not a URL. Write it as https://HOST or "
                "http://HOST:PORT, without spaces, or unset it to use the cloud's own."
            )
    named = values.get("AZURE_STORAGE_ACCOUNT_NAME") or values.get("AZURE_STORAGE_USE_EMULATOR")
    if bucket.startswith("az") and not named:
        raise StorageError(
            f"Cannot use {bucket}: set AZURE_STORAGE_ACCOUNT_NAME to the container's account, and "
            "AZURE_STORAGE_ACCOUNT_KEY if it takes a key. A connection string is not read."
        )
