import pytest

from tests.support.recipes import run_example

pytestmark = pytest.mark.heavy


@pytest.mark.stores("s3", "az", "gs")
def test_the_opening_example(store, folder, tmp_path):
    run_example("object-storage.md", tmp_path, replace={"s3://my-bucket": folder})
    assert store.names(folder) == ["tuesday.safetensors", "tuesday.safetensors.warmstart.json"]
