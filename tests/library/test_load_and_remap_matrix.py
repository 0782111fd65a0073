import ml_dtypes
import numpy as np
import pytest
import zarr

import warmstart
from tests.support.conformance import cases_by_name
from tests.support.jobs import assert_same_bits, write_safetensors

CASES = cases_by_name("load_and_remap_matrix.json")
CODES = {
    "row_id_out_of_range": "id_out_of_range",
    "col_id_out_of_range": "id_out_of_range",
    "bad_argument": "bad_argument",
}
# For each of TensorFlow's quirks, our result or our error's code.
INSTEAD = {
    "row_id_below_minus_one": "id_out_of_range",
    "col_id_below_minus_one": "id_out_of_range",
    "duplicate_row_id": [[20, 21, 22], [10, 11, 12], [20, 21, 22]],
    "duplicate_col_id": [[12, 12], [22, 22]],
    "old_float16": [[30, 31, 32], [-1, -2, -3]],
    "old_bfloat16": [[30, 31, 32], [-1, -2, -3]],
    "old_float64": [[30, 31, 32], [-1, -2, -3]],
    "old_int32": [[30, 31, 32], [-1, -2, -3]],
    "old_rank_1": [30, -1],
    "old_rank_3": CASES["old_rank_3"]["old_matrix"][::-1],
}
ARGUMENTS = (
    "row_remapping", "col_remapping", "initializing_values",
    "num_rows", "num_cols", "max_rows_in_memory",
)  # fmt: skip


@pytest.mark.filterwarnings("ignore:Tensor 'array' is stored in chunks")
@pytest.mark.parametrize("name", CASES)
def test_results_are_tensorflows_less_its_quirks(tmp_path, name):
    case = CASES[name]
    dtype = ml_dtypes.bfloat16 if case["old_dtype"] == "bfloat16" else case["old_dtype"]
    old = np.array(case["old_matrix"], dtype)
    if case["old_partitions"]:
        chunks = [-(-size // n) for size, n in zip(old.shape, case["old_partitions"], strict=True)]
        zarr.create_array(tmp_path / "old", data=old, chunks=tuple(chunks))
    else:
        write_safetensors(tmp_path / "old", {"array": old})
    if case["tf_quirk"]:
        expected = INSTEAD[name]
    else:
        expected = (
            case["output"] if "output" in case else CODES.get(case["error"], "shape_mismatch")
        )

    def call():
        arguments = {key: case[key] for key in ARGUMENTS}
        return warmstart.load_and_remap_matrix(tmp_path / "old", "array", **arguments)

    if isinstance(expected, str):
        with pytest.raises(warmstart.WarmstartError) as caught:
            call()
        assert caught.value.code == expected
    else:
        shape = np.shape(expected) if expected else (0, case["num_cols"])
        assert_same_bits(call(), np.array(expected, dtype).reshape(shape))
