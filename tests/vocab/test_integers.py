"""Integers are joined as integers, and nothing shows it: all is as with their decimal text."""

from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import warmstart
from tests.vocab.results import content, old_ids_of
from warmstart import WarmstartError
from warmstart._vocab.batches import integer_batch

EDGES = [0, 7, 99, 255, 10**7, 10**8, 10**15, 10**16, 2**63 - 1, 2**63, 2**64 - 1]
NAMES = ["<pad>", "7", "07", "-0", "7.0", "-1", str(2**63), str(2**64), "9" * 30]


@st.composite
def arrays(draw):
    dtype = np.dtype(draw(st.sampled_from(["<i8", "<i8", ">i8", "<u8", "<i4", "u1"])))
    limits = np.iinfo(dtype)
    near = {sign * edge + step for edge in EDGES for sign in (1, -1) for step in (-1, 0)}
    values = st.sampled_from(sorted(x for x in near if limits.min <= x <= limits.max))
    is_unique = draw(st.integers(0, 3)) > 0
    return np.array(draw(st.lists(values, min_size=1, max_size=30, unique=is_unique)), dtype)


names = st.lists(st.sampled_from(NAMES), max_size=2, unique=True)
keys = st.fixed_dictionaries(
    {},
    optional={
        "before": names,
        "after": names,
        "skip": st.integers(0, 1),
        "skip_last": st.integers(0, 1),
        "duplicates": st.sampled_from(["first", "last"]),
    },
)


def save(path, values):
    if path.suffix == ".npy":
        np.save(path, values)
    else:
        native = values.astype(values.dtype.newbyteorder("="))
        pyarrow.parquet.write_table(pa.table({"token": native}), path)


def outcome(aligned, old, new, **options):
    try:
        result = aligned(old, new, min_overlap=0, **options)
    except WarmstartError as error:
        return str(error)
    wanted = [*NAMES, *map(str, EDGES)]
    return (
        old_ids_of(result),
        result.report,
        result.warnings,
        result.tokens(),
        result.old_rows_of(wanted).tolist(),
        [content(result.vocab_file(f"saved.{suffix}")) for suffix in ("txt", "npy", "json")],
    )


@given(
    st.tuples(arrays(), arrays()),
    st.tuples(keys, keys),
    st.sampled_from(["replace", "append"]),
    st.sampled_from([(".npy", 2048), (".npy", 1 << 28), (".parquet", 1 << 28)]),
    st.booleans(),
)
@settings(max_examples=120)
def test_integers_give_what_their_text_gives(
    aligned, tmp_path_factory, values, keys, mode, way, is_prefix
):
    (suffix, memory), folder = way, tmp_path_factory.mktemp("integers")
    paths = folder / f"old{suffix}", folder / f"new{suffix}"
    if is_prefix:
        values, keys = (values[1][: len(values[0])], values[1]), (keys[0], keys[0])
    outcomes = []
    for as_text in [(True, True), (False, False), (True, False)]:
        for path, array, is_text in zip(paths, values, as_text, strict=True):
            save(path, array.astype(str) if is_text else array)
        sides = [{"path": path, **more} for path, more in zip(paths, keys, strict=True)]
        outcomes.append(outcome(aligned, *sides, mode=mode, memory=memory))
    assert outcomes[0] == outcomes[1] == outcomes[2]


@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_no_text_is_made_of_a_nightly_job(aligned, tmp_path, suffix, dtype):
    ids = np.random.default_rng(0).integers(0, 2**64, 55_000, np.uint64).view(dtype)
    places = np.random.default_rng(1).permutation(50_000) + 5000
    save(old := tmp_path / f"old{suffix}", ids[:50_000])
    save(new := tmp_path / f"new{suffix}", ids[places])
    with mock.patch.object(integer_batch, "_lines", side_effect=AssertionError):
        result = aligned({"path": old, "before": ["<pad>"]}, new, threads=2)
    assert old_ids_of(result) == [0, *np.where(places < 50_000, places + 1, -1).tolist()]


@pytest.mark.parametrize("spelling", ["007", "7.0"])
def test_a_respelled_integer_is_doubted(tmp_path, saved, spelling):
    np.save(tmp_path / "old.npy", np.array([12, 7, 30]))
    with pytest.raises(warmstart.VocabularyError, match=f"has '7' where .* has '{spelling}'"):
        warmstart.align(tmp_path / "old.npy", saved("new.txt", f"12\n{spelling}\n30\n"))
