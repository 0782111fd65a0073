"""Vocabularies larger than the memory allowed."""

import base64
import re
import shutil
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import warmstart
from tests.vocab.results import content, old_ids_of
from warmstart._core.errors import (
    BudgetError,
    CancelledError,
    DuplicateTokenError,
    LimitError,
    NoSpaceError,
    VocabularyError,
)
from warmstart._core.monitor import Unmonitored
from warmstart._core.sizes import MIB
from warmstart._vocab.batches.workspace import MINIMUM_MEMORY
from warmstart._vocab.join.scratch_map import ScratchRowMap

pytestmark = pytest.mark.heavy


SIZE = 300_000


def lines(keys):
    return "".join(f"item_{key * 7919}\n" for key in keys.tolist())


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    new = np.random.default_rng(0).permutation(SIZE) + SIZE // 10
    (folder / "old.txt").write_text(lines(np.arange(SIZE)))
    (folder / "new.txt").write_text(lines(new))
    (folder / "longer.txt").write_text(lines(np.arange(SIZE + 3000)))
    return folder, np.where(new < SIZE, new, -1)


def advised(refusal):
    return int(re.search(r"Set max_memory to at least (\d+)MiB", str(refusal.value))[1]) * MIB


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("memory", "threads"), [(MINIMUM_MEMORY, 1), (48 * MIB, 2)])
def test_a_shuffle_is_exact_within_the_memory(aligned, files, memory, threads):
    folder, expected = files
    result, peak = peak_of(
        lambda: aligned(folder / "old.txt", folder / "new.txt", memory=memory, threads=threads)
    )
    assert peak < memory
    assert old_ids_of(result) == expected.tolist()
    assert isinstance(result.row_map, ScratchRowMap) == (memory == MINIMUM_MEMORY)
    old_ids, new_ids = result.row_map.pairs(0, SIZE)
    assert old_ids.tolist() == expected[new_ids].tolist() == list(range(SIZE // 10, SIZE))
    assert content(result.vocab_file("out.txt")) == (folder / "new.txt").read_bytes()


@pytest.mark.parametrize("mode", ["replace", "append"])
def test_added_tokens_need_no_join(aligned, files, mode):
    folder, _ = files
    with mock.patch("warmstart._vocab.align.join", side_effect=AssertionError):
        result, peak = peak_of(
            lambda: aligned(
                folder / "old.txt", folder / "longer.txt", mode=mode, memory=MINIMUM_MEMORY
            )
        )
    assert peak < MINIMUM_MEMORY
    assert old_ids_of(result) == [*range(SIZE), *[-1] * 3000]
    assert result.report.missing_sample[0] == f"item_{SIZE * 7919}"


def test_an_added_token_that_repeats_an_old_one_is_found(aligned, files, saved):
    old = files[0] / "old.txt"
    new = saved("new.txt", old.read_bytes() + b"item_7919\n")
    with pytest.raises(DuplicateTokenError, match=f"line 2 and line {SIZE + 1}"):
        aligned(old, new)


@pytest.mark.parametrize("mode", ["replace", "append"])
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("change", "evidence"),
    [(b"item_791900000 \n", "'item_791900000 '"), (b"item_791900000\nsku\n", "'sku' at line")],
)
def test_one_odd_line_is_found_within_the_memory(
    aligned, files, saved, mode, side, change, evidence
):
    paths = [files[0] / "old.txt", files[0] / "new.txt"]
    paths[side] = saved("odd.txt", paths[side].read_bytes().replace(b"item_791900000\n", change))

    def refuse():
        with pytest.raises(VocabularyError, match=evidence):
            aligned(*paths, mode=mode, memory=MINIMUM_MEMORY)

    assert peak_of(refuse)[1] < MINIMUM_MEMORY


def test_respelled_tokens_are_counted_within_the_memory(aligned, saved):
    old, new = (
        saved(f"{end}.txt", "".join(f"{n}{end}\n" for n in range(40_000))) for end in ("", ".0")
    )

    def refuse():
        with pytest.raises(VocabularyError, match="and 39,999 more"):
            aligned(old, new, mode="append", memory=MINIMUM_MEMORY)

    assert peak_of(refuse)[1] < MINIMUM_MEMORY


def test_a_footer_is_left_out_whatever_its_length(aligned, files):
    new = {"path": files[0] / "longer.txt", "skip_last": 103_000}
    result, peak = peak_of(lambda: aligned(files[0] / "old.txt", new, memory=MINIMUM_MEMORY))
    assert peak < MINIMUM_MEMORY
    assert old_ids_of(result) == list(range(SIZE - 100_000))


def test_one_token_repeated_past_the_memory(aligned, saved):
    new = {"path": saved("new.txt", "a\n" * 600_000 + "b\n"), "duplicates": "last"}
    result, peak = peak_of(lambda: aligned(["b", "a"], new, memory=MINIMUM_MEMORY))
    assert peak < MINIMUM_MEMORY
    assert old_ids_of(result) == [1] * 600_000 + [0]


def test_shuffled_ids_are_ordered_within_the_memory(aligned, saved):
    ids = np.random.default_rng(0).permutation(60_000).tolist()
    text = "".join(f"{base64.b64encode(b'%d' % row).decode()} {row}\n" for row in ids)
    path = saved("ranks.tiktoken", text)
    result, peak = peak_of(lambda: aligned(["7"], path, memory=MINIMUM_MEMORY))
    assert peak < MINIMUM_MEMORY
    assert result.tokens() == [str(row) for row in range(len(ids))]
    with pytest.raises(VocabularyError, match="id 5 twice.*line 1 and line 2"):
        aligned(["7"], saved("same.tiktoken", "YQ== 5\n" * 20_000), memory=MINIMUM_MEMORY)


def test_a_few_long_tokens_do_not_widen_the_others(aligned, saved):
    short, long = lines(np.arange(50_000)), "x" * MIB
    old = saved("old.txt", f"{long}a\n{short}{long}b\n")
    new = saved("new.txt", f"{short}{long}b\n{long}c\n")
    result, peak = peak_of(lambda: aligned(old, new, memory=48 * MIB))
    assert peak < 48 * MIB
    assert old_ids_of(result) == [*range(1, 50_002), -1]
    with pytest.raises(BudgetError, match="for a token of") as refusal:
        aligned(old, new, memory=MINIMUM_MEMORY)
    assert old_ids_of(aligned(old, new, memory=advised(refusal))) == old_ids_of(result)


def test_a_line_past_the_limit_is_refused(aligned, saved):
    with pytest.raises(LimitError, match="line of over 16 MiB"):
        aligned(saved("old.txt", b"x" * 17 * MIB), ["a"], memory=1024 * MIB)


def test_json_that_does_not_fit_names_a_budget_that_is_enough_for_both_sides(saved):
    old, new = (saved(f"{size}.json", str(list(range(size)))) for size in (150_000, 450_000))
    job = {"vocabularies": {"items": {"old": old, "new": new}}}
    with pytest.raises(BudgetError, match=r"to parse .*json, which needs \d") as refusal:
        warmstart.run({**job, "max_memory": "24MiB"})
    report = warmstart.run({**job, "max_memory": advised(refusal)})
    assert report.vocabularies["items"].num_present == 150_000


def test_too_little_scratch_is_refused(aligned, files):
    folder, _ = files
    nearly_full = shutil.disk_usage(folder)._replace(free=8 * MIB)
    with (
        mock.patch("shutil.disk_usage", return_value=nearly_full),
        pytest.raises(NoSpaceError, match="scratch space to align .* --scratch"),
    ):
        aligned(folder / "old.txt", folder / "new.txt", memory=MINIMUM_MEMORY)


class Follower(Unmonitored):
    def __init__(self, cancel_at=None):
        self.calls = []
        self._cancel_at = cancel_at

    def advance(self, phase, done, total):
        self.calls.append((phase, done, total))
        if len(self.calls) == self._cancel_at:
            raise CancelledError("stopped")


def test_progress_rises_to_its_total_and_a_cancel_is_the_last_call(aligned, files):
    paths = files[0] / "old.txt", files[0] / "new.txt"
    follower = Follower()
    aligned(*paths, monitor=follower, memory=48 * MIB, threads=2)
    assert follower.calls == sorted(follower.calls)
    assert follower.calls[-1] == ("align", *[sum(path.stat().st_size for path in paths)] * 2)
    for cancel_at in (1, len(follower.calls) // 2, len(follower.calls) - 5):
        cancelling = Follower(cancel_at)
        with pytest.raises(CancelledError):
            aligned(*paths, monitor=cancelling, memory=48 * MIB, threads=2)
        assert len(cancelling.calls) == cancel_at


@pytest.mark.parametrize("num_renamed", [1000, 40_000])
def test_aliases_resets_and_stable_ids_are_exact_within_the_memory(
    aligned, saved, tmp_path, num_renamed
):
    size, rng = 120_000, np.random.default_rng(0)
    kept = rng.permutation(size)[: size - 5000]
    renamed, again, fresh = kept[:num_renamed], kept[::3], 3 * size + np.arange(3000)
    final = np.arange(size)
    final[renamed] += 2 * size
    steps = np.concatenate([renamed + size, renamed])
    pairs = map(",".join, zip(lines(steps).split(), lines(steps + size).split(), strict=True))
    (tmp_path / "a.csv").write_text("\n".join(["old,new", *pairs]))
    lists = {"old": np.arange(size), "new": np.r_[fresh, final[kept]], "reset": final[again]}
    for name, keys in lists.items():
        (tmp_path / name).write_text(lines(keys))
    keys = {name: tmp_path / name for name in lists} | {"aliases": tmp_path / "a.csv"}
    aligned(["a"], ["a"], aliases=saved("first.csv", "old,new\nb,c"))  # Imports what it needs.

    with mock.patch("warmstart._vocab.align.library_memory", return_value=0):
        result, peak = peak_of(lambda: aligned(**keys, mode="stable", memory=MINIMUM_MEMORY))

    assert peak < MINIMUM_MEMORY
    free = np.setdiff1d(np.arange(size), kept)
    expected = np.arange(size)
    expected[again], expected[free[:3000]], expected[free[3000:]] = -1, -1, -2
    assert old_ids_of(result) == expected.tolist()
    assert (result.report.num_aliased, result.report.num_reset) == (num_renamed, len(again))
    final[free[:3000]] = fresh
    assert [x for x in result.tokens() if x] == lines(final[expected != -2]).split()
