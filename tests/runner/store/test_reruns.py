"""These tests hold what a second run reuses, computes again and refuses."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import filelock
import pyarrow as pa
import pytest

from tests import files
from tests.bpe.test_tokenizer_files import make_config
from tests.files import json_lines, tokens, write_bytes, write_jsonl, write_parquet
from tokmill.tasks.count.job import Count

KEEP = ("--missing", "keep")


@pytest.fixture
def rerun(count, tmp_path):
    """Give a function that counts again, in a folder where two files are counted already."""
    write_parquet(tmp_path / "in/b.parquet", {"text": ["one", "two three"]})
    write_jsonl(tmp_path / "in/c.jsonl", ["four five six"])
    assert count("in", "-o", "out").summary["totals"]["tokens"] == 6
    return lambda *more: count("in", "-o", "out", *more)


def shards(ran):
    """Return how many shards were computed, and how many reused."""
    return ran.summary["shards"]["computed"], ran.summary["shards"]["reused"]


def total(ran):
    """Return the total of tokens, on which the summary and the stored rows must agree."""
    stored = sum(filter(None, files.stored_rows(Path("out"))["tokens"].to_pylist()))
    assert ran.summary["totals"]["tokens"] == stored
    return stored


def assert_refused_untouched(run, *refusal):
    before = files.snapshot(Path("out"))
    run().refused(*refusal)
    assert files.snapshot(Path("out")) == before


def test_only_new_and_changed_files_are_computed(rerun, count, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["sorts first"])
    assert shards(rerun()) == (1, 2)
    path = tmp_path / "in/c.jsonl"
    before = path.stat()
    write_jsonl(path, ["f.u.r.f.v.s.x"])  # the same size and time
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    ran = rerun()
    assert shards(ran) == (1, 2)
    assert total(ran) == 3 + tokens("sorts first", "f.u.r.f.v.s.x")
    assert files.figures(ran.summary) == files.figures(count("in").summary)


def test_reuse_ignores_how_the_run_is_spelt(rerun, count, tmp_path, monkeypatch):
    assert shards(rerun("--workers", 5, "-t", "gpt-4o", "--on-bad-row", "skip")) == (0, 2)
    assert shards(count("in/c.jsonl", "in/*.parquet", "in", "-o", "out")) == (0, 2)
    (tmp_path / "in/b.parquet").touch()
    monkeypatch.chdir(tmp_path / "in")
    assert shards(count(".", "-o", "../out", "--overwrite")) == (0, 2)
    shutil.copytree(tmp_path / "in", tmp_path / "moved")
    assert shards(count("../moved", "-o", "../out")) == (0, 2)


def test_other_options_need_overwrite(rerun):
    assert_refused_untouched(lambda: rerun("-t", "gpt2"), 2, "tokenizer was", "--overwrite")
    assert_refused_untouched(
        lambda: rerun("--group-by", "_file"), 2, 'group_by was [] and is ["_file"]'
    )
    assert_refused_untouched(lambda: rerun("-c", "wrong", "--overwrite"), 2, "no column wrong")
    ran = rerun("--group-by", "_file", "--overwrite")
    assert shards(ran) == (2, 0)
    assert total(ran) == 6


def test_a_tokenizer_is_known_by_its_contents(count, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ["text"])
    for name in ("one.json", "same.json"):
        (tmp_path / name).write_text(json.dumps(make_config()))
        ran = count("a.jsonl", "-o", "out", "-t", name)
    assert shards(ran) == (0, 1)
    (tmp_path / "one.json").write_text(json.dumps(make_config(seed=1)))
    assert_refused_untouched(
        lambda: count("a.jsonl", "-o", "out", "-t", "one.json"), 2, "tokenizer was"
    )


def test_a_vanished_input(rerun, tmp_path):
    (tmp_path / "in/c.jsonl").unlink()
    assert_refused_untouched(rerun, 1, "c.jsonl", "--missing keep", "--missing drop")
    assert_refused_untouched(lambda: rerun("-t", "gpt2", "--overwrite", *KEEP), 1, "would lose")
    assert total(rerun(*KEEP)) == 6
    assert total(rerun("--missing", "drop")) == 3
    (tmp_path / "in/b.parquet").unlink()  # as when a disk is not mounted
    assert_refused_untouched(lambda: rerun("--missing", "drop"), 2, "matches no files")
    assert total(rerun(*KEEP)) == 3


def test_a_folder_that_is_not_ours_or_is_in_use(rerun, count, tokmill_cli, tmp_path):
    write_bytes(tmp_path / "theirs/rows/data.parquet", b"precious")
    for out in ("theirs", "theirs/rows/data.parquet"):
        count("in", "-o", out, "--overwrite").refused(2, "not an output folder of tokmill")
    assert [path.name for path in (tmp_path / "theirs").rglob("*")] == ["rows", "data.parquet"]
    assert_refused_untouched(
        lambda: tokmill_cli("tokenize", "in", "-o", "out"), 2, 'job was "count"'
    )
    with filelock.FileLock(tmp_path / "out/_state/lock"):
        assert_refused_untouched(rerun, 1, "another run is using")
    with sqlite3.connect(tmp_path / "out/_state/manifest.sqlite") as manifest:
        manifest.execute("PRAGMA user_version = 99")
    assert_refused_untouched(rerun, 2, "format 99", "Upgrade")
    (tmp_path / "out/_state/manifest.sqlite").write_bytes(b"not a database" * 100)
    assert_refused_untouched(rerun, 1, "damaged")


def test_output_folders_inside_the_input_are_not_input(rerun, count):
    for out in ("in/out", "in/other", "in/out"):
        assert count("in", "in/**/*.parquet", "-o", out).summary["rows"] == 3


def test_a_full_disk_and_a_folder_that_cannot_be_made(rerun, count, tmp_path, monkeypatch):
    count("in", "-o", "in/c.jsonl/out").refused(1, "cannot write to", "--out")
    write_jsonl(tmp_path / "in/d.jsonl", ["seven"])
    with monkeypatch.context() as patch:
        real = pa.OSFile
        patch.setattr(
            "tokmill.runner.store.parts.pa.OSFile",
            lambda path, mode="r": real("/dev/full" if "w" in mode else path, mode),
        )
        rerun().refused(1, "is full", "Free some space")
    assert (tmp_path / "out/summary.json").exists()  # that of the last run, which is still true
    ran = rerun()
    assert shards(ran) == (1, 2)
    assert total(ran) == 7


def test_damaged_parts_and_an_old_revision_are_computed_again(rerun, tmp_path, monkeypatch):
    for damage in (Path.unlink, lambda part: part.write_bytes(b"cut")):
        (shared_part,) = (tmp_path / "out/rows").iterdir()
        damage(shared_part)
        ran = rerun()
        assert shards(ran) == (2, 0)
        assert total(ran) == 6
    monkeypatch.setattr("tokmill.runner.spec.Spec.revision_of", lambda *_: "corrected")
    (tmp_path / "in/c.jsonl").unlink()
    ran = rerun(*KEEP)
    assert shards(ran) == (1, 1)
    assert total(ran) == 6
    shutil.rmtree(tmp_path / "out/rows")
    rerun(*KEEP).refused(1, "c.jsonl", "backup")


def test_a_live_log_with_a_torn_line(rerun, tmp_path):
    whole = json_lines(["a", "b c", "d"])
    write_bytes(tmp_path / "in/live.jsonl", whole[:-6])
    assert rerun("--on-bad-row", "skip").summary["rejected_rows"] == 1
    rerun().refused(1, "live.jsonl: row 2")  # a stored rejection is not let through
    ran = rerun(*KEEP)
    assert total(ran) == 9
    assert ran.summary["unfinished_lines"] == [{"file": "live.jsonl", "bytes": 8}]
    rerun("--missing", "drop").refused(1, "live.jsonl: row 2")  # only a ledger waits for the rest
    write_bytes(tmp_path / "in/live.jsonl", whole)
    ran = rerun(*KEEP)
    assert (total(ran), ran.summary["rejected_rows"]) == (10, 0)
    assert not list((tmp_path / "out/rejected").iterdir())


def test_a_file_that_changes_while_it_is_read(rerun, tmp_path, monkeypatch):
    log = write_jsonl(tmp_path / "in/log.jsonl", ["a"])
    monkeypatch.setattr(Count, "warm_up", lambda _: write_jsonl(log, ["a", "b"]))
    assert total(rerun()) == 7  # as it was when it was listed
    assert total(rerun()) == 8
    path = write_parquet(tmp_path / "in/new.parquet", {"text": ["a"]})
    monkeypatch.setattr(Count, "warm_up", lambda _: write_parquet(path, {"text": ["b c"]}))
    rerun().refused(1, "new.parquet: changed while it was being read")


class TestLedger:
    def test_a_renamed_or_compressed_file_is_counted_once(self, rerun, tmp_path):
        folder = tmp_path / "in"
        (folder / "b.parquet").rename(folder / "archived.parquet")
        write_bytes(folder / "c.jsonl.gz", (folder / "c.jsonl").read_bytes())
        assert total(rerun(*KEEP)) == 6  # both are there for a while
        (folder / "c.jsonl").unlink()
        assert total(rerun(*KEEP)) == 6
        (folder / "c.jsonl.gz").rename(tmp_path / "away")
        assert total(rerun(*KEEP)) == 6
        (tmp_path / "away").rename(folder / "restored.jsonl.gz")
        assert total(rerun(*KEEP)) == 6
        names = set(files.stored_rows(tmp_path / "out")["_file"].to_pylist())
        assert names == {"archived.parquet", "restored.jsonl.gz"}

    def test_empty_and_half_written_files_double_nothing(self, rerun, tmp_path):
        folder = tmp_path / "in"
        content = (folder / "c.jsonl").read_bytes()
        (folder / "c.jsonl.gz").touch()
        assert total(rerun(*KEEP)) == 6
        write_bytes(folder / "c.jsonl.gz", content)
        (folder / "c.jsonl").unlink()
        assert total(rerun(*KEEP)) == 6

        rows = ["first", "second"]
        write_jsonl(folder / "d.jsonl", rows)
        write_jsonl(folder / "copy.jsonl", rows[:1])
        assert total(rerun(*KEEP)) == 9
        (folder / "d.jsonl").replace(folder / "copy.jsonl")
        assert total(rerun(*KEEP)) == 8

    def test_a_compressed_copy_that_was_there_before_the_ledger_began(self, rerun, tmp_path):
        write_bytes(tmp_path / "in/c.jsonl.gz", (tmp_path / "in/c.jsonl").read_bytes())
        assert total(rerun()) == 6
        assert total(rerun(*KEEP)) == 6

    def test_a_name_with_wholly_other_lines_is_a_new_log(self, rerun, tmp_path):
        assert total(rerun(*KEEP)) == 6
        write_jsonl(tmp_path / "in/c.jsonl", ["another day"])
        ran = rerun(*KEEP)
        assert (total(ran), ran.summary["files_without_input"]) == (8, 1)

    @pytest.mark.parametrize("name", ["c.jsonl", "c.jsonl.1", "b.parquet"])
    def test_what_may_be_a_correction_is_refused_with_a_way_out(self, rerun, tmp_path, name):
        assert total(rerun(*KEEP)) == 6
        if name == "b.parquet":
            write_parquet(tmp_path / "in/b.parquet", {"text": ["one", "two three", "more"]})
        else:
            (tmp_path / "in/c.jsonl").unlink()
            write_jsonl(tmp_path / "in" / name, ["more", "four five six"])
        assert_refused_untouched(lambda: rerun(*KEEP), 1, name, "--corrected", "new name")
        assert total(rerun(*KEEP, "--corrected", f"in/{name}")) == 7
        assert total(rerun(*KEEP)) == 7

    def test_only_new_bytes_are_computed_and_nothing_for_a_rename(self, rerun, count, tmp_path):
        arguments = ("in", "-o", "ledger", "--group-by", "_file", *KEEP)
        assert shards(count(*arguments)) == (2, 0)
        log = write_jsonl(tmp_path / "in/c.jsonl", ["four five six", "seven"])
        assert shards(count(*arguments)) == (1, 2)
        write_bytes(tmp_path / "in/c.jsonl.1.gz", log.read_bytes())
        log.unlink()
        ran = count(*arguments)
        assert shards(ran) == (0, 3)
        assert files.by_key(ran.summary) == {("b.parquet",): 3, ("c.jsonl.1.gz",): 4}
        rows = files.stored_rows(tmp_path / "ledger").select(["_file", "_row"]).to_pylist()
        assert rows[2:] == [{"_file": "c.jsonl.1.gz", "_row": row} for row in (0, 1)]

    def test_equal_files_that_exist_side_by_side_are_both_counted(self, rerun, tmp_path):
        shutil.copy(tmp_path / "in/c.jsonl", tmp_path / "in/d.jsonl")
        assert total(rerun(*KEEP)) == 9
        (tmp_path / "in/c.jsonl").unlink()
        assert total(rerun(*KEEP)) == 9

    def test_rotation_with_growth_compression_and_expiry(self, count, tmp_path):
        live = tmp_path / "in/app.jsonl"
        rotated = tmp_path / "in/app.jsonl.1"
        compressed = tmp_path / "in/app.jsonl.2.gz"
        written = []
        for day in range(6):
            is_quiet = day == 2
            morning = [] if is_quiet else [f"day {day} " + "x " * 3000]
            evening = [] if is_quiet else [f"evening {day}"]
            write_jsonl(live, morning)
            written += morning
            assert total(count("in", "-o", "out", *KEEP)) == tokens(*written)
            write_jsonl(live, morning + evening)
            written += evening
            if rotated.exists():
                write_bytes(compressed, rotated.read_bytes())
            live.replace(rotated)

    def test_each_night_names_another_folder(self, count, tmp_path):
        for day in range(1, 4):
            write_jsonl(tmp_path / f"day{day}/part.jsonl", [f"day{day}"])
            assert count(f"day{day}", "-o", "out", *KEEP).summary["rows"] == day
        names = files.stored_rows(tmp_path / "out")["_file"].to_pylist()
        assert names == ["day2/part.jsonl", "day3/part.jsonl", "part.jsonl"]
