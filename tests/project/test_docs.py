"""The docs say what the code does."""

import re

import pytest

import warmstart
from tests.support.recipes import DOCS, FENCE, run_example, run_recipe
from warmstart import Job, WarmstartError
from warmstart._job.tensor_keys import INIT_KINDS

ROOT = DOCS.parent
PAGES = sorted([ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS.rglob("*.md")])


@pytest.mark.parametrize("page", ["library.md", "coming-from-tensorflow.md"])
def test_the_examples_run(tmp_path, page):
    assert "warmstart" in run_recipe(page, tmp_path)


def test_the_examples_of_recurrent_weights_run(tmp_path):
    run_example("rnn.md", tmp_path)
    lstm = warmstart.open_checkpoint(tmp_path / "build" / "lstm.pt")
    assert (len(lstm), lstm["weight_ih_l0"].shape) == (8, (32, 6))
    assert run_example("rnn.md", tmp_path, "`warmstart.rnn`")["output"].shape == (5, 1, 3)


# Pages that need a framework or a server are run beside the tests of their subject.
@pytest.mark.parametrize(
    "page", ["jobs.md", "command-line.md", "checkpoints.md", "optimizer-state.md", "renames.md"]
)
def test_the_opening_example_runs(tmp_path, page):
    run_example(page, tmp_path)
    assert [*tmp_path.rglob("*warmstart.json")]


def test_the_example_of_stable_ids_runs(tmp_path):
    run_example("catalogues.md", tmp_path)
    assert (tmp_path / "wednesday.csv").exists()


def test_the_readme_shows_what_its_examples_print(tmp_path):
    found = run_example("../README.md", tmp_path, "Use", "Right or refused")
    assert found["report"].vocabularies["items"].num_present == 6
    assert not (tmp_path / "build" / "no-bias.safetensors").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_files_of_the_repository_are_shown_as_they_are(page):
    for _, title, code in FENCE.findall(page.read_text(encoding="utf-8")):
        assert not title.startswith("data/") or code == (ROOT / title).read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [p.name for p in DOCS.rglob("*.md") if str(p.relative_to(ROOT)) not in readme] == []


def test_every_job_key_and_fill_is_documented():
    jobs = (DOCS / "jobs.md").read_text(encoding="utf-8")
    assert [word for word in (*Job.model_fields, *INIT_KINDS) if f"`{word}`" not in jobs] == []


def test_every_error_is_exported_and_documented():
    library = (DOCS / "library.md").read_text(encoding="utf-8")
    for code, error in WarmstartError._by_code.items():
        assert error.__name__ in warmstart.__all__
        assert getattr(warmstart, error.__name__) is error
        assert f"| `{error.__name__}` | `{code}` |" in library
