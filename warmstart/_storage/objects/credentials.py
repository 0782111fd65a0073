"""Credentials that obstore cannot get itself. The clouds' own libraries do, once a request is due.

obstore's providers are not used: they fetch while they are made, the one for AWS keeps keys for
longer than they may last, and the one for Google names no scope, which federation needs.
"""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

from warmstart._core.errors import MissingExtraError, StorageError

if TYPE_CHECKING:
    from obstore.store import GCSCredential, S3Credential

_OBSTORE_ROLES = (
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
_KEYS_LAST = timedelta(minutes=10)
"""botocore renews keys that have less left."""
_GOOGLE_KEYS = "GOOGLE_(SERVICE_ACCOUNT(_PATH|_KEY)?|BEARER_TOKEN)"
_GCLOUD_FILE = "~/.config/gcloud/application_default_credentials.json"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def _is_on(variables: Mapping[str, str], name: str) -> bool:
    return variables.get(name, "").lower() in ("1", "true", "on", "yes", "y")


def needs_botocore(bucket: str, variables: Mapping[str, str]) -> bool:
    """Raises where obstore would ask the instance's metadata service although that is disabled."""
    if variables.get("AWS_ACCESS_KEY_ID") or _is_on(variables, "AWS_SKIP_SIGNATURE"):
        return False
    if variables.get("AWS_PROFILE"):
        return True
    if any(all(map(variables.get, names)) for names in _OBSTORE_ROLES):
        return False
    if variables.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):
        return True
    if _is_on(variables, "AWS_EC2_METADATA_DISABLED"):
        raise StorageError(
            f"There are no credentials for {bucket}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket."
        )
    return False


class AwsCredentials:
    """Those of a profile, or of a container's agent."""

    def __init__(self, bucket: str, variables: Mapping[str, str]) -> None:
        try:
            from botocore.configprovider import ConfiguredEndpointProvider
            from botocore.exceptions import BotoCoreError
            from botocore.session import Session
        except ImportError:
            raise MissingExtraError.needed_for(f"Using {bucket}", "botocore", "s3") from None
        self.session = Session()
        try:
            profile = self.session.get_scoped_config()
            self.region: str | None = self.session.get_config_variable("region")
            self.endpoint: str | None = ConfiguredEndpointProvider(
                self.session.full_config, profile, "s3"
            ).provide()
            # botocore itself heeds only the spelling `true`.
            if _is_on(variables, "AWS_EC2_METADATA_DISABLED"):
                self.session.get_component("credential_provider").remove("iam-role")
        except BotoCoreError as error:
            raise StorageError(
                f"Cannot use {bucket}: {error}. Check AWS_PROFILE and the files in ~/.aws."
            ) from None

    def __call__(self) -> "S3Credential":
        found = self.session.get_credentials()
        if found is None:
            raise ValueError("the profile has none")
        keys = found.get_frozen_credentials()
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _KEYS_LAST,
        }


def needs_google_auth(variables: Mapping[str, str]) -> bool:
    """obstore reads only the file of a service account or of a user."""
    if any(re.fullmatch(_GOOGLE_KEYS, name) for name in variables):
        return False
    path = variables.get("GOOGLE_APPLICATION_CREDENTIALS", _GCLOUD_FILE)
    try:
        kind = json.loads(Path(path).expanduser().read_bytes())["type"]
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        return False  # obstore names the fault, or uses the instance's account.
    return kind not in ("service_account", "authorized_user")


class GoogleCredentials:
    def __init__(self, bucket: str) -> None:
        try:
            from google.auth.transport.requests import Request
        except ImportError:
            raise MissingExtraError.needed_for(f"Using {bucket}", "google-auth", "gcs") from None
        self._transport = Request()
        self._found: Any = None

    def __call__(self) -> "GCSCredential":
        import google.auth

        self._found = self._found or google.auth.default(scopes=[_GOOGLE_SCOPE])[0]
        self._found.refresh(self._transport)
        expiry = self._found.expiry
        return {"token": self._found.token, "expires_at": expiry and expiry.replace(tzinfo=UTC)}
