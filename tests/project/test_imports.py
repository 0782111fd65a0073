"""A base install runs a job with no extra and no framework."""

import subprocess
import sys

from tests.support.recipes import DOCS

OPTIONAL = "distributed h5py huggingface_hub keras obstore psycopg safetensors tensorflow torch"
SLOW = "ml_dtypes numcodecs pyarrow rich"


def test_the_demo_imports_nothing_optional_or_slow(tmp_path):
    script = f"""
import sys, warmstart
warmstart.load({str(DOCS.parent / "data" / "shop" / "job.yaml")!r})
print(*sorted(set({[*OPTIONAL.split(), *SLOW.split()]!r}) & set(sys.modules)), end="")
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b""
