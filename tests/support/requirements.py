"""Programs and models that tests need. A missing one skips, or fails in CI."""

import os
import shutil
import socket
from pathlib import Path

import pytest


def unavailable(reason):
    if os.environ.get("WARMSTART_REQUIRE_ALL") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def program(name, how_to_get_it):
    return shutil.which(name) or unavailable(f"{name} is not on PATH: {how_to_get_it}")


def model_file(model, filename):
    """One file of a Hugging Face model, downloaded into the usual cache."""
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, filename))
    except Exception as error:
        return unavailable(f"cannot get {model}: run `hf download {model} {filename}` ({error})")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
