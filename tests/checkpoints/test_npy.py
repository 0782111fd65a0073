import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import warmstart
from tests.support.fuzz import fuzz_file
from tests.support.tensors import (
    NUMPY_TYPES,
    check_partial_reads,
    random_bits,
    read_all,
    warnings_of,
)
from warmstart import CorruptCheckpointError, OutputFormatError, UnsupportedError


@given(
    data=st.data(),
    shape=st.lists(st.integers(0, 5), max_size=3).map(tuple),
    name=st.sampled_from(NUMPY_TYPES),
    order=st.sampled_from("CF"),
    byte_order=st.sampled_from("<>"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_whatever_numpy_writes_is_read(tmp_path, data, shape, name, order, byte_order, version):
    expected = random_bits(shape, name)
    with (tmp_path / "a").open("wb") as file:
        saved = expected.astype(expected.dtype.newbyteorder(byte_order), order=order)
        np.lib.format.write_array(file, saved, version)
    check_partial_reads(data, warmstart.open_checkpoint(tmp_path / "a")["array"], expected)


@pytest.mark.parametrize("shape", [(), (0,), (3, 2)])
def test_our_header_is_numpys(tmp_path, shape):
    np.save(tmp_path / "a.npy", random_bits(shape, "float16"))
    warmstart.run({"source": tmp_path / "a.npy", "output": tmp_path / "b.npy"})
    assert (tmp_path / "b.npy").read_bytes() == (tmp_path / "a.npy").read_bytes()


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{}, 1], object), "pickled"),
        (np.array(["a"]), "type <U1"),
        (np.zeros(2, [("x", "f4")]), "no type for"),
        (random_bits((2,), "bfloat16"), "bfloat16.*safetensors"),
        (random_bits((2,), "float8_e4m3fn"), "float8.*safetensors"),
        (random_bits((2,), "float8_e5m2"), "float8.*safetensors"),
    ],
)
def test_a_file_without_plain_numbers_is_explained(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(UnsupportedError, match=cause):
        warmstart.open_checkpoint(tmp_path / "a.npy")


def test_a_claim_of_a_huge_array_gives_both_sizes(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (10**12,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(CorruptCheckpointError, match="128 bytes.*1,000,000,000,128"):
        warmstart.open_checkpoint(tmp_path / "a.npy")


def test_a_second_array_in_the_file_draws_a_warning(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        np.save(file, np.zeros(1))
        np.save(file, np.zeros(1))
    assert "136 more bytes" in warnings_of(tmp_path / "a.npy")[0]


def test_two_tensors_are_refused_and_one_loses_its_name(tmp_path):
    from safetensors.numpy import save_file

    save_file({"a": np.ones(2), "b": np.zeros(2)}, tmp_path / "in.safetensors")
    job = {"source": str(tmp_path / "in.safetensors"), "output": str(tmp_path / "out.npy")}
    with pytest.raises(OutputFormatError, match="'a', 'b'.*safetensors or zarr"):
        warmstart.run(job)
    report = warmstart.run({**job, "include": ["a"]})
    assert np.load(tmp_path / "out.npy").tolist() == [1, 1]
    assert any("'a' is called 'array'" in warning for warning in report.warnings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("order", "CF")
def test_fuzz(tmp_path, order):
    np.save(tmp_path / "a.npy", np.ones((3, 4), np.float32, order))
    fuzz_file(tmp_path / "a.npy", lambda: read_all(tmp_path / "a.npy"))
