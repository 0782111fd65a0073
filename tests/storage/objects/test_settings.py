"""The clients that the environment makes. No test here sends a request."""

import json
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import unquote

import obstore
import pytest
from obstore.exceptions import GenericError

from tests.support.azure import AzureServer
from tests.support.gcs import GcsServer
from tests.support.requirements import free_port
from tests.support.s3 import S3Server
from tests.support.stores import use_only
from warmstart import MissingExtraError, StorageError
from warmstart._storage.objects import connection
from warmstart._storage.objects.settings import PREFIXES

PORT = free_port()
HERE = f"http://127.0.0.1:{PORT}"
SOUND = {kind.scheme: kind(PORT).environment(PORT) for kind in (S3Server, GcsServer, AzureServer)}
NO_KEYS = {"AWS_ENDPOINT_URL": HERE, "AWS_EC2_METADATA_DISABLED": "true"}


@pytest.fixture
def client(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))

    def make(scheme, variables):
        use_only(monkeypatch, variables)
        connection._client.cache_clear()
        return connection.connect(f"{scheme}://models/a")[0]

    return make


@pytest.fixture
def profiles(tmp_path):
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/credentials").write_text(
        "[night]\naws_access_key_id = night-key\naws_secret_access_key = night-secret\n"
    )
    (tmp_path / ".aws/config").write_text(
        f"[profile night]\nregion = eu-north-1\nendpoint_url = {HERE}/night\n"
        f"[profile empty]\nendpoint_url = {HERE}\n[profile odd]\nendpoint_url = 127.0.0.1\n"
    )
    return {"AWS_PROFILE": "night", "AWS_EC2_METADATA_DISABLED": "true"}


def signed_url(client):
    """It shows the endpoint, region and key that a request would have."""
    return unquote(obstore.sign(client, "GET", "a", timedelta(minutes=1)))


@pytest.mark.parametrize("scheme", SOUND)
def test_client_options_of_the_environment_are_kept(client, scheme):
    options = {
        "proxy_url": f"http://User:Word@127.0.0.1:{PORT}",
        "proxy_excludes": "localhost",
        "allow_http": "false",
        "allow_invalid_certificates": "false",
        "disable_system_certificates": "false",
        "read_timeout": "7s",
        "connect_timeout": "2s",
        "http2_keep_alive_interval": "9s",
        "pool_max_idle_per_host": "3",
        "user_agent": "Nightly",
    }
    stated = {PREFIXES[scheme] + name.upper(): value for name, value in options.items()}
    assert client(scheme, SOUND[scheme] | stated).client_options == options | {"timeout": "1h"}


@pytest.mark.parametrize("scheme", SOUND)
def test_http_is_allowed_only_for_an_endpoint_that_is_written_so(client, scheme):
    plain = {name: value for name, value in SOUND[scheme].items() if "ALLOW" not in name}
    secure = {name: value.replace("http:", "https:") for name, value in plain.items()}
    assert client(scheme, plain).client_options["allow_http"] == "true"
    assert client(scheme, secure).client_options["allow_http"] == "false"


@pytest.mark.parametrize(
    "variables",
    [
        {"AWS_SKIP_SIGNATURE": "false"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "token"},
        {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token"},
        {"AWS_EC2_METADATA_DISABLED": "True"},
    ],
)
def test_no_client_is_made_that_would_ask_a_disabled_metadata_service(client, variables):
    with pytest.raises(StorageError, match="no credentials"):
        client("s3", NO_KEYS | variables)


@pytest.mark.parametrize("disabled", ["true", "1"])
def test_a_containers_agent_without_a_token_file_takes_the_metadata_services_place(
    client, disabled
):
    agent = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": HERE, "AWS_EC2_METADATA_DISABLED": disabled}
    session = client("s3", NO_KEYS | agent).credential_provider.session
    sources = [source.METHOD for source in session.get_component("credential_provider").providers]
    assert "container-role" in sources and "iam-role" not in sources


@pytest.mark.parametrize(
    "variables",
    [
        {"AWS_SKIP_SIGNATURE": "true", "AWS_PROFILE": "absent"},
        SOUND["s3"] | {"AWS_PROFILE": "absent"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": "role"},
        {"AWS_CONTAINER_CREDENTIALS_FULL_URI": HERE, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "t"},
    ],
)
def test_what_obstore_can_do_is_left_to_it(client, variables):
    assert client("s3", NO_KEYS | variables).credential_provider is None


def test_a_profile_gives_keys_and_what_the_environment_leaves_open(client, profiles):
    url = signed_url(client("s3", profiles))
    assert url.startswith(f"{HERE}/night/models/a?")
    assert "=night-key/" in url and "/eu-north-1/" in url
    assert client("s3", profiles).client_options["allow_http"] == "true"

    url = signed_url(client("s3", profiles | {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT": HERE}))
    assert url.startswith(f"{HERE}/models/a?") and "/eu-west-1/" in url


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("absent", r"\(absent\) could not be found"),
        ("empty", "no credentials .*the profile has none"),
        ("odd", "the profile's endpoint is not a URL"),
    ],
)
def test_a_profile_that_cannot_be_used_is_named(client, profiles, profile, words):
    with pytest.raises(StorageError, match=words), connection.explained("read", "s3://models/a"):
        signed_url(client("s3", profiles | {"AWS_PROFILE": profile}))


@pytest.mark.parametrize("kind", ["external_account", "impersonated_service_account"])
@pytest.mark.parametrize("stated", [True, False])
def test_federated_credentials_of_google_go_to_its_library(
    client, monkeypatch, tmp_path, kind, stated
):
    class Federated:
        def refresh(self, transport):
            self.token, self.expiry = "exchanged", datetime(2100, 1, 1)

    def default(scopes):
        assert scopes == ["https://www.googleapis.com/auth/cloud-platform"]
        return Federated(), None

    monkeypatch.setattr("google.auth.default", default)
    path = tmp_path / (
        "federation.json" if stated else ".config/gcloud/application_default_credentials.json"
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": kind}))
    variables = {"GOOGLE_APPLICATION_CREDENTIALS": str(path)} if stated else {}
    variables["GOOGLE_SERVICE_ACCOUNT_EMAIL"] = "not-a-key"

    provider = client("gs", {"GOOGLE_BASE_URL": HERE} | variables).credential_provider
    assert provider() == {"token": "exchanged", "expires_at": datetime(2100, 1, 1, tzinfo=UTC)}
    assert client("gs", SOUND["gs"] | variables).credential_provider is None


@pytest.mark.parametrize(
    ("scheme", "name", "value"),
    [
        ("s3", "AWS_ENDPOINT_URL", "127.0.0.1:9000"),
        ("s3", "AWS_ENDPOINT_URL", "http://127.0.0.1:9000 "),
        ("s3", "AWS_ENDPOINT_URL", "http://127.0.0.1:port"),
        ("s3", "AWS_ENDPOINT_URL", ""),
        ("s3", "AWS_ACCESS_KEY_ID", "tester\n"),
        ("s3", "AWS_SECRET_ACCESS_KEY", "tester-secret\r"),
        ("gs", "GOOGLE_BASE_URL", "127.0.0.1:9000"),
        ("az", "AZURE_STORAGE_ENDPOINT", "127.0.0.1:9000"),
        ("az", "AZURE_STORAGE_ACCOUNT_NAME", "tester\n"),
        ("az", "AZURE_STORAGE_ACCOUNT_NAME", ""),
    ],
)
def test_a_malformed_variable_is_named_but_not_shown(client, scheme, name, value):
    with pytest.raises(StorageError, match=name) as caught:
        client(scheme, SOUND[scheme] | {name: value})
    assert "tester" not in str(caught.value)


def test_a_client_option_that_cannot_be_read_is_shown(client):
    with pytest.raises(StorageError, match='"60" as Duration.* 30s'):
        client("az", SOUND["az"] | {"AZURE_TIMEOUT": "60"})


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure")])
def test_the_missing_extra_is_named(client, monkeypatch, scheme, extra):
    monkeypatch.setitem(sys.modules, "obstore.store", None)
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        client(scheme, SOUND[scheme])


@pytest.mark.parametrize(
    ("seconds", "cause", "tries"),
    [
        (100, "the body broke off", 2),
        (0, "the body broke off", 8),
        (100, "in 100s, after 22 retries, max_retries: 22 - status code: 503", 1),
        (0, "status code: 400", 1),
    ],
)
def test_a_call_is_repeated_however_long_it_ran_unless_obstore_has_done_so(
    monkeypatch, seconds, cause, tries
):
    class Clock:
        now = 1.0
        calls = 0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    def call():
        clock.calls += 1
        clock.sleep(seconds)
        raise GenericError(cause)

    monkeypatch.setattr(connection, "time", clock := Clock())
    with pytest.raises(GenericError):
        connection.retry(call)
    assert clock.calls == tries
