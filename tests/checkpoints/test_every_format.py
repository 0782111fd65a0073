"""What every format that can be written must do. A new format needs one line in FORMATS."""

import json
import pickle
from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import zarr
from safetensors.numpy import save_file

import warmstart
from tests.support.fuzz import fuzz_file
from tests.support.tensors import (
    NUMPY_TYPES,
    assert_same_bits,
    comparable,
    opened,
    random_bits,
    read_all,
)
from warmstart import OutputFormatError, WarmstartError
from warmstart._checkpoints.dtypes import NUMERIC_TYPES
from warmstart._core.formats import OUTPUT_FORMATS

COMMON_TYPES = {*NUMPY_TYPES, "bfloat16", "float8_e4m3fn", "float8_e5m2"}
ORBAX_MARKS = ("_CHECKPOINT_METADATA", "commit_success.txt")


@dataclass(frozen=True)
class Format:
    name: str
    suffix: str
    holds: set[str]
    """The types that it must take. It may refuse the others."""
    has_checksums: bool = False
    optional: tuple[str, ...] = ()
    """Files that say nothing of the tensors, and that older releases of the format lack."""


FORMATS = {
    form.name: form
    for form in [
        Format("npy", ".npy", set(NUMPY_TYPES)),
        Format("npz", ".npz", set(NUMPY_TYPES), has_checksums=True),
        Format("safetensors", ".safetensors", COMMON_TYPES - {"complex128"}),
        Format("zarr", ".zarr", set(NUMERIC_TYPES), has_checksums=True),
        Format("torch", ".pt", COMMON_TYPES, has_checksums=True),
        Format("tf", "", COMMON_TYPES, has_checksums=True),
        Format("dcp", "", COMMON_TYPES, has_checksums=True),
        Format("orbax", "", set(NUMERIC_TYPES), optional=ORBAX_MARKS),
        Format("keras", ".weights.h5", {*NUMPY_TYPES, "bfloat16"}),
    ]
}
every_format = pytest.mark.parametrize("form", FORMATS)
formats_with_names = pytest.mark.parametrize("form", [name for name in FORMATS if name != "npy"])
TABLE = random_bits((300, 8), "float32")


def convert(source, folder, form, **more):
    """Run a job whose output is alone in a new folder."""
    folder.mkdir()
    output = folder / f"model{FORMATS[form].suffix}"
    report = warmstart.run({"source": str(source), "output": str(output), "format": form, **more})
    return output, report


def save(arrays, folder, form):
    """Write `arrays` in any format, starting from a file that another library wrote."""
    seed = folder.with_name(folder.name + "-seed")
    if all(array.dtype.name in FORMATS["safetensors"].holds for array in arrays.values()):
        save_file(arrays, seed)
    else:
        group = zarr.create_group(seed)
        for name, array in arrays.items():
            known = array.dtype.name in NUMPY_TYPES
            group.create_array(name, data=array if known else array.view(f"u{array.itemsize}"))
            document = seed / name / "zarr.json"
            retyped = {**json.loads(document.read_text()), "data_type": array.dtype.name}
            document.write_text(json.dumps(retyped))
    return convert(seed, folder, form)[0]


def assert_holds(path, arrays):
    checkpoint = opened(path)
    found = {k: v for k, v in checkpoint.tensors.items() if k not in checkpoint.bookkeeping}
    assert found.keys() == arrays.keys()
    for name, array in arrays.items():
        assert_same_bits(found[name].read(), array)


def data_files(folder):
    files = [path for path in sorted(folder.rglob("*")) if path.is_file()]
    return [path for path in files if not path.name.endswith("warmstart.json")]


def test_the_table_lists_every_format_that_is_written():
    assert FORMATS.keys() == set(OUTPUT_FORMATS)


@pytest.mark.parametrize(("first", "second"), list(product(FORMATS, FORMATS)))
def test_any_format_converts_to_any(tmp_path, first, second):
    arrays = {"array": TABLE}
    if "npy" not in (first, second):
        shared = sorted(FORMATS[first].holds & FORMATS[second].holds & COMMON_TYPES)
        arrays |= {name: random_bits((3, 5), name) for name in shared}
    output, report = convert(save(arrays, tmp_path / "in", first), tmp_path / "out", second)
    assert opened(output).format == second
    assert_holds(output, arrays)
    assert {tensor.name for tensor in report.tensors} >= arrays.keys()


@every_format
def test_each_type_keeps_its_bits_or_is_refused_naming_zarr(tmp_path, form):
    for name in NUMERIC_TYPES:
        arrays = {"array": random_bits((4, 3), name)}
        try:
            output = save(arrays, tmp_path / name, form)
        except OutputFormatError as error:
            assert name not in FORMATS[form].holds
            assert name in str(error)
            assert "zarr" in str(error)
            assert not list((tmp_path / name).iterdir())
        else:
            assert_holds(output, arrays)


@every_format
@pytest.mark.parametrize("shape", [(), (0,), (0, 3), (3, 0), (1,), (2, 1, 3, 1, 2)])
def test_scalars_empty_tensors_and_high_ranks(tmp_path, form, shape):
    arrays = {"array": random_bits(shape, "float64")}
    assert_holds(convert(save(arrays, tmp_path / "in", form), tmp_path / "out", form)[0], arrays)


ODD_NAMES = [
    ["a b", "naïve/名前", 'q"uote', "100%", "a%2Fb", "x:0", "*", "[0]", "tab\t", "line\nbreak"],
    ["kernel", "kernel/Adam"],
    ["a", "a.b", "a.0", "0"],
    ["W", "w"],
    ["../up", "/root", "a//b", "back\\slash", ".", "trailing/"],
    ["zarr.json", "warmstart.json", ".metadata", "c/0", "data.pkl"],
    ["x" * 1000],
    ["nul\0"],
    [""],
]


@formats_with_names
@pytest.mark.parametrize("names", ODD_NAMES, ids=lambda names: ascii(names[0][:8]))
def test_odd_names_are_kept_or_refused(tmp_path, form, names):
    arrays = {name: np.full(2, number) for number, name in enumerate(names)}
    try:
        source = save(arrays, tmp_path / "in", form)
    except OutputFormatError:
        assert form in ("keras", "tf", "orbax", "npz")
        assert not list((tmp_path / "in").iterdir())
    else:
        assert_holds(convert(source, tmp_path / "out", form)[0], arrays)
    assert {path.name for path in tmp_path.iterdir()} <= {"in-seed", "in", "out"}


@every_format
def test_a_cut_or_missing_file_is_never_misread(tmp_path, form):
    path = save({"array": TABLE}, tmp_path / "in", form)
    for file in data_files(tmp_path / "in"):
        if file.name in FORMATS[form].optional:
            continue
        sound = file.read_bytes()
        for size in (None, 0, 7, len(sound) // 2, len(sound) - 2):
            file.unlink(missing_ok=True)
            if size is not None:
                file.write_bytes(sound[:size])
            with pytest.raises(WarmstartError):
                warmstart.run({"source": str(path), "output": str(tmp_path / "out.zarr")})
            assert not (tmp_path / "out.zarr").exists()
        file.write_bytes(sound)


def remapping(old, new, **axes):
    sides = {"old": old, "new": new}
    return {
        "vocabularies": {
            "v": {side: {"tokens": [f"t{i}" for i in ids]} for side, ids in sides.items()}
        },
        "tensors": [{"name": "array", "init": "zeros", **axes}],
    }


def taken(array, new, axis):
    padded = np.concatenate([array, np.zeros_like(array)], axis)
    return padded.take(new, axis)


SHUFFLED = np.random.default_rng(0).permutation(320)[:280].tolist()
ROUTES = {
    "copy": (list(range(310)), {}),
    "gather": (SHUFFLED, {}),
    "two_pass": (SHUFFLED, {"max_rows_in_memory": 70}),
}


@every_format
@pytest.mark.parametrize("strategy", ROUTES)
def test_rows_move_exactly_in_each_strategy(tmp_path, form, strategy):
    new, limits = ROUTES[strategy]
    job = remapping(range(300), new, rows="v") | limits
    source = save({"array": TABLE}, tmp_path / "in", form)
    output, report = convert(source, tmp_path / "out", form, **job)
    assert [t.strategy for t in report.tensors if t.name == "array"] == [strategy]
    assert_holds(output, {"array": taken(TABLE, new, 0)})


@every_format
def test_columns_move_exactly(tmp_path, form):
    new = [7, 9, 0, 3]
    source = save({"array": TABLE}, tmp_path / "in", form)
    output, _ = convert(source, tmp_path / "out", form, **remapping(range(8), new, cols="v"))
    assert_holds(output, {"array": taken(TABLE, new, 1)})


@every_format
def test_a_table_of_several_chunks_moves_exactly(tmp_path, form):
    table = random_bits((2001, 2500), "float16")
    new = np.random.default_rng(0).permutation(2100).tolist()
    source = save({"array": table}, tmp_path / "in", form)
    job = remapping(range(2001), new, rows="v")
    output, _ = convert(source, tmp_path / "out", form, max_rows_in_memory=900, **job)
    assert_holds(output, {"array": taken(table, new, 0)})


@pytest.mark.parametrize("form", [name for name, form in FORMATS.items() if form.has_checksums])
@pytest.mark.parametrize("strategy", ROUTES)
def test_a_flipped_bit_fails_the_job(tmp_path, form, strategy):
    source = save({"array": TABLE}, tmp_path / "in", form)
    file = max(data_files(tmp_path / "in"), key=lambda path: path.stat().st_size)
    data = bytearray(file.read_bytes())
    data[data.index(TABLE[150].tobytes())] ^= 1
    file.write_bytes(data)
    new, limits = ROUTES[strategy]
    with pytest.raises(WarmstartError, match="checksum"):
        convert(source, tmp_path / "out", "npy", **remapping(range(300), new, rows="v"), **limits)
    assert not list((tmp_path / "out").iterdir())


@every_format
def test_a_tensor_can_be_sent_to_another_process_and_read_in_parts(tmp_path, form):
    sent = pickle.dumps(opened(save({"array": TABLE}, tmp_path / "in", form)).tensors["array"])
    assert len(sent) < TABLE.nbytes
    tensor = pickle.loads(sent)
    assert_same_bits(tensor.read((slice(5, 50), slice(2, 7))), TABLE[5:50, 2:7])
    ids, out = np.array([0, 0, 17, 299]), np.empty((4, 8), np.float32)
    tensor.take_into(ids, out, 2)
    assert_same_bits(out, TABLE[ids])


@every_format
def test_a_source_that_changes_after_opening_is_not_read(tmp_path, form):
    tensor = opened(save({"array": TABLE}, tmp_path / "in", form)).tensors["array"]
    for file in data_files(tmp_path / "in"):
        file.write_bytes(file.read_bytes() + b"\0")
    with pytest.raises(WarmstartError) as raised:
        tensor.read()
    assert raised.value.code == "input_changed"


@every_format
def test_the_format_is_found_by_content(tmp_path, form):
    save({"array": TABLE}, tmp_path / "in", form)
    for path in list((tmp_path / "in").iterdir()):
        suffix = path.name.removeprefix(f"model{FORMATS[form].suffix}")
        path.rename(path.with_name(f"weights.bin{suffix}"))
    assert_same_bits(read_all(tmp_path / "in/weights.bin")["array"], TABLE)


@every_format
def test_a_link_out_of_the_roots_is_refused(tmp_path, form):
    source = save({"array": TABLE}, tmp_path / "in", form)
    job = {"source": str(source), "output": str(tmp_path / "in/out.npy")}
    for file in data_files(tmp_path / "in"):
        outside = file.rename(tmp_path / "outside")
        file.symlink_to(outside)
        with pytest.raises(WarmstartError) as raised:
            warmstart.run(job, roots=[str(tmp_path / "in")])
        assert raised.value.code == "outside_roots"
        outside.replace(file)


@pytest.mark.parametrize("form", [name for name, form in FORMATS.items() if form.has_checksums])
def test_fuzz_the_values_that_a_job_reads(tmp_path, form):
    source = save({"array": TABLE[:6]}, tmp_path / "in", form)
    (file,) = [f for f in data_files(tmp_path / "in") if TABLE[5].tobytes() in f.read_bytes()]
    job = {"source": source, **remapping(range(6), [5, 9, 0, 1, 2, 3], rows="v")}
    fuzz_file(file, lambda: comparable(warmstart.load(job)), checksummed=True)
