"""What the manual says to run, runs."""

import re
import shlex
import shutil

import click
import pytest
import yaml

import tokmill
from tests.oracles import ROOT
from tokmill.calls.shape import all_apis, all_shapes
from tokmill.inputs.format import all_formats
from tokmill_jobs.cli import cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "".join(page.read_text("utf-8") for page in PAGES)


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def workplace(demo_data, tmp_path, monkeypatch):
    """The demo's files, and the example jobs with the same files as their `data`."""
    shutil.copytree(demo_data, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "configs", tmp_path / "configs")
    (tmp_path / "configs/data").symlink_to(demo_data)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_examples(page, workplace, tokmill_cli):
    """`sh` blocks run on the demo's files. What needs more than those is in `text` blocks."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True) or [""]
        if program == "tokmill":
            ran = tokmill_cli(*arguments)
            assert ran.status == 0, f"{line}\n{ran.stderr}"
        elif program == "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(), line
    for example in blocks(page, "python"):
        if "tokmill" in example:
            exec(example, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / name if name else page
        text = "" if target.is_dir() else target.read_text("utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
        assert anchor in ["", *anchors], name


def test_the_cron_job_of_the_manual_runs(demo_data, tmp_path, tokmill_cli):
    (manifest,) = blocks(ROOT / "docs/compiling.md", "yaml")
    pod = yaml.safe_load(manifest)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (tmp_path / "logs").mkdir()
    shutil.copy(demo_data / "requests.jsonl", tmp_path / "logs")
    arguments = [one.replace("/data", str(tmp_path)) for one in pod["containers"][0]["args"]]
    assert tokmill_cli(*arguments).status == 0
    assert (tmp_path / "bill/summary.json").exists()


def test_the_changelog_starts_with_this_version():
    versions = re.findall(r"^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.MULTILINE)
    assert versions[0] == tokmill.__version__


def test_one_table_lists_every_format_and_shape():
    listed = "".join(re.findall(r"^\|[^|]*", (ROOT / "docs/formats.md").read_text("utf-8"), re.M))
    known = (*all_formats(), *all_shapes(), *all_apis())
    assert [one.name for one in known if f"`{one.name}`" not in listed] == []


@pytest.mark.parametrize(
    "path",
    [path for path in (ROOT / "configs").glob("*.toml") if "[[job]]" in path.read_text()],
    ids=lambda p: p.name,
)
def test_example_job_files(path, workplace, tokmill_cli):
    first, second = (tokmill_cli("run", f"configs/{path.name}", "--json") for _ in range(2))
    assert (first.status, second.status) == (0, 0)
    assert all(summary["rows"] > summary["null_rows"] for summary in first.summary)
    assert all(summary["shards"]["computed"] == 0 for summary in second.summary)


@pytest.mark.parametrize("name", cli.list_commands(click.Context(cli)))
def test_every_option_has_help_and_is_in_the_manual(name):
    command = cli.get_command(click.Context(cli), name)
    assert command.help
    for option in (param for param in command.params if isinstance(param, click.Option)):
        assert option.help, option.name
        assert option.opts[0] in MANUAL


def test_every_public_name_exists_and_is_in_the_manual():
    for name in tokmill.__all__:
        assert getattr(tokmill, name).__doc__
        assert name in MANUAL
    assert all(
        f"({page.relative_to(ROOT).as_posix()})" in PAGES[0].read_text("utf-8")
        for page in PAGES[1:]
    )
