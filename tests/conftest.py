import os
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.support.jobs import write_safetensors, write_tokens

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis would also draw constants from whichever of our modules earlier tests have imported.
providers.is_local_module_file = lambda path: False


def pytest_ignore_collect(collection_path, config):
    """`make check` has no frameworks, so it must not even import a file that is all `heavy`."""
    if config.option.markexpr == "not heavy" and collection_path.match("test_*.py"):
        text = collection_path.read_text(encoding="utf-8")
        return bool(re.search(r"(?m)^pytestmark = \[?\s*pytest.mark.heavy", text)) or None


def pytest_make_parametrize_id(val, argname):
    """A file's bytes may differ between processes, as a pickled set's do, and ids must not."""
    return argname if isinstance(val, bytes) and len(val) > 24 else None


def pytest_itemcollected(item):
    if "tf" in item.fixturenames:
        item.add_marker("heavy")


@pytest.fixture
def model():
    rng = np.random.default_rng(0)
    shapes = {"emb": (5, 4), "head.weight": (5, 4), "head.bias": (5,), "hidden": (4, 4), "step": ()}
    return {name: np.asarray(rng.random(shape), np.float32) for name, shape in shapes.items()}


@pytest.fixture
def job(tmp_path, model, monkeypatch):
    """A sound job in the working directory. New rows: e, x, a, c, y, b."""
    monkeypatch.chdir(tmp_path)
    write_safetensors(tmp_path / "old.safetensors", model)
    write_tokens(tmp_path / "old.txt", "abcde")
    write_tokens(tmp_path / "new.txt", "exacyb")
    return {
        "source": "old.safetensors",
        "output": "new.safetensors",
        "vocabularies": {"v": {"old": "old.txt", "new": "new.txt"}},
        "tensors": [{"name": "emb", "rows": "v"}, {"name": "head.*", "rows": "v", "init": "zeros"}],
    }


@pytest.fixture(scope="session")
def tf():
    import tensorflow

    return tensorflow


@pytest.fixture(scope="session")
def keras(tf):
    import keras

    return keras
