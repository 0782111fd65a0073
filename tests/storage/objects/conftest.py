import pytest

from tests.support.azure import AzureProxy, shared_azure
from tests.support.gcs import GcsProxy, GcsServer
from tests.support.proxy import Proxy, running_proxy
from tests.support.s3 import shared_s3
from warmstart._storage.objects import connection, lease


@pytest.fixture(autouse=True)
def long_leases(monkeypatch):
    """However slow the test, no lease is renewed or runs out unless the test sees to that."""
    monkeypatch.setattr(lease, "LEASE_SECONDS", 36_000)


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("stores")
        metafunc.parametrize("store", mark.args if mark else ("s3", "az"), indirect=True)


@pytest.fixture
def store(request, tmp_path_factory, monkeypatch):
    """SeaweedFS and Azurite in turn, or those that the mark `stores` names."""
    if request.param == "gs":
        server = GcsServer(shared_s3(tmp_path_factory).port)
        with running_proxy(server, GcsProxy) as request.node.gcs:
            server.use(monkeypatch, request.node.gcs.server_port)
            yield server
    else:
        server = {"s3": shared_s3, "az": shared_azure}[request.param](tmp_path_factory)
        server.use(monkeypatch)
        yield server


@pytest.fixture
def folder(store):
    return store.new_folder()


@pytest.fixture
def proxy(request, store, monkeypatch):
    """Stands between the product and the server, and makes that behave as the real store does."""
    if store.scheme == "gs":
        yield request.node.gcs
        return
    with running_proxy(store, {"s3": Proxy, "az": AzureProxy}[store.scheme]) as proxy:
        store.use(monkeypatch, proxy.server_port)
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connection, "RETRY_SECONDS", 0.2)
