"""A run that fails on its input leaves the last good results as they were."""

from pathlib import Path

import pytest

from tests import files


@pytest.fixture
def tokenize(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokmill.runner.shard_tasks.BUNDLE_FILES", 1)

    def run(*more, out="out"):
        options = ("--format", "bin", "--workers", 1, "--json")
        return tokmill_cli("tokenize", "in", "-o", out, *options, *more)

    return run


def public_files():
    snapshot = files.snapshot(Path("out"))
    return {path: content for path, content in snapshot.items() if "_state" not in path.parts}


@pytest.mark.parametrize("missing", ["keep", "drop"])
def test_a_failed_run_keeps_both_the_last_results_and_its_own_work(tokenize, tokmill_cli, missing):
    for name in "abc":
        files.write_jsonl(Path(f"in/{name}.jsonl"), [f"the text of {name}"])
    assert tokenize("--missing", missing).status == 0
    assert tokmill_cli("report", "out").status == 0
    last_good = public_files()
    assert {"summary.json", "report.html", "tokens.bin"} <= {path.name for path in last_good}

    Path("in/a.jsonl").rename("in/a.jsonl.1")
    files.write_jsonl(Path("in/b.jsonl"), ["the text of b", "and more of it " * 50])
    files.write_parquet(Path("in/d.parquet"), {"text": ["a new file"]})
    Path("in/z.jsonl").write_text('{"text": "good"}\n{"text\n')
    for _ in range(2):
        tokenize("--missing", missing).refused(1, "z.jsonl")
        assert public_files() == last_good

    files.write_jsonl(Path("in/z.jsonl"), ["good"])
    mended = tokenize("--missing", missing).summary
    assert mended["shards"]["computed"] == 1
    assert files.figures(mended) == files.figures(tokenize(out="clean").summary)
    assert files.stored_rows(Path("out")) == files.stored_rows(Path("clean"))
    assert Path("out/tokens.bin").read_bytes() == Path("clean/tokens.bin").read_bytes()
    assert not Path("out/report.html").exists()
    assert not list(Path("out/_state/staging").iterdir())


def test_work_that_is_given_up_after_a_failure_leaves_nothing_behind(tokenize):
    files.write_jsonl(Path("in/a.jsonl"), ["one"])
    first = tokenize().summary
    rows = files.stored_rows(Path("out"))
    files.write_jsonl(Path("in/b.jsonl"), ["two " * 50])
    Path("in/z.jsonl").write_text('{"text": "good"}\n{"text\n')
    tokenize().refused(1, "z.jsonl")

    Path("in/b.jsonl").unlink()
    Path("in/z.jsonl").unlink()
    assert files.figures(tokenize("--missing", "drop").summary) == files.figures(first)
    assert files.stored_rows(Path("out")) == rows
    assert not list(Path("out/_state/staging").iterdir())


def test_results_of_other_options_make_room_at_once(tokenize):
    files.write_jsonl(Path("in/a.jsonl"), ["one"])
    tokenize()
    Path("in/a.jsonl").write_text('{"text": "good"}\n{"text\n')
    tokenize("--eos", "--overwrite").refused(1, "a.jsonl")
    assert public_files() == {}
