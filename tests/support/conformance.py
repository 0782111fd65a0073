"""The cases that record what TensorFlow 2.22 returns."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "conformance"


def cases_by_name(filename):
    return {case["name"]: case for case in json.loads((FOLDER / filename).read_text())}
