import numpy as np
import pytest
from safetensors.numpy import save_file


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a small model and the vocabularies a b c d and c e a."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "old.txt").write_text("a\nb\nc\nd\n")
    (tmp_path / "new.txt").write_text("c\ne\na\n")
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    others = {f"layer.{n}": np.full((3, 3), n, np.float32) for n in range(200)}
    save_file({"emb": table, **others}, tmp_path / "in.safetensors")
    np.save(tmp_path / "in.npy", table)
    return tmp_path
