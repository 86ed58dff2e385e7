"""Files that share a bundle can still come, go, grow and be renamed one by one."""

import random
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tokmill
from tests import files
from tests.runner.reducing.plain_calls import call, no_call, random_row

KEEP = ("--missing", "keep")


def parts_in(folder):
    return set(Path(folder).glob("*.*"))


def lines_of(rng):
    rows = [random_row(rng) for _ in range(rng.choice([0, 1, 5, 12]))]
    for row in rows:
        row["n"] = rng.choice([None, rng.randint(0, 3)])
    return files.json_lines(rows) + (b"not JSON %d\n" % rng.getrandbits(32) if rows[4:] else b"")


def change_a_file(rng, may_remove):
    existing = sorted(Path("in").rglob("*.jsonl"))
    new = Path(f"in/{rng.choice('xy')}/{rng.getrandbits(32)}.jsonl")
    new.parent.mkdir(parents=True, exist_ok=True)
    actions = ["add", "grow", "rename", *(["replace", "remove"] if may_remove else [])]
    action = rng.choice(actions) if len(existing) > 2 else "add"
    path = new if action == "add" else rng.choice(existing)
    if action == "rename":
        path.rename(new)
    elif action == "remove":
        path.unlink()
    else:
        start = path.read_bytes() if action == "grow" else b""
        path.write_bytes(start + lines_of(rng))


@pytest.mark.parametrize(
    ("seed", "options"),
    [
        (0, "--group-by _time:day --keep n"),
        (1, "--group-by _file --group-by _dir"),
        (2, "--since 2026-03-02 --group-by _file"),
        (3, "--unique-by n --compare claude-haiku-4-5"),
        (4, "--where n!=1 --group-by n"),
    ],
)
def test_every_run_ends_as_a_clean_one_would(chat, monkeypatch, seed, options):
    monkeypatch.setattr("tokmill.runner.reducing.repacking.BUNDLES_WORTH_JOINING", 3)
    monkeypatch.setattr("tokmill.runner.store.row_order._NULL_ROWS_WORTH_MOVING", 0)
    arguments = [*options.split(), "--on-bad-row", "skip", "--price-date", "2026-03-01"]
    rng = random.Random(seed)
    files.write_jsonl(Path("in/first.jsonl"), [call(1) | {"n": 0}])
    for night in range(8):
        for _ in range(rng.randint(1, 4) if night else 6):
            change_a_file(rng, may_remove=bool(night))
        summary = chat(*arguments, "--missing", "drop")
        shutil.rmtree("clean", ignore_errors=True)
        with monkeypatch.context() as apart:
            apart.setattr("tokmill.runner.bound_job.BoundJob.lets_files_share", False)
            assert files.figures(summary) == files.figures(chat(*arguments, out="clean"))
        for kind in ("rows", "rejected") if summary["rejected_rows"] else ("rows",):
            assert files.stored_rows(Path("out"), kind) == files.stored_rows(Path("clean"), kind)


def test_a_ledger_that_expires_file_by_file_keeps_the_whole_bill(chat, monkeypatch):
    monkeypatch.setattr("tokmill.runner.reducing.repacking.BUNDLES_WORTH_JOINING", 3)
    rng = random.Random(0)
    for night in range(7):
        for name in (f"{night}a", f"{night}b"):
            files.write_jsonl(Path(f"in/{name}.jsonl"), [random_row(rng) for _ in range(8)])
        shutil.copytree("in", "archive", dirs_exist_ok=True)
        for path in Path("in").glob(f"{night - 1}*"):
            path.unlink()
        summary = chat(*KEEP)
    assert len(parts_in("out/rows")) < 3
    shutil.copytree("archive", "in", dirs_exist_ok=True)
    assert files.figures(summary) == files.figures(chat(out="clean"))
    assert files.stored_rows(Path("out")) == files.stored_rows(Path("clean"))


def test_a_new_file_rewrites_only_the_bundle_that_it_bears_on(chat, monkeypatch):
    monkeypatch.setattr("tokmill.runner.shard_tasks.BUNDLE_FILES", 2)
    for name in "abcdef":
        files.write_jsonl(Path(f"in/{name}.jsonl"), [call(1, identity=name)])
    chat(*KEEP)
    before = parts_in("out/rows")
    files.write_jsonl(Path("in/z.jsonl"), [call(1, identity="c")])
    assert chat(*KEEP)["duplicate_rows"] == 1
    assert (len(before), len(before - parts_in("out/rows"))) == (3, 1)


def test_rows_come_back_in_input_order_though_null_ones_are_stored_last(chat):
    step = [no_call(), call(1, identity="x"), no_call(), call(2), no_call()]
    for name in "ac":
        files.write_jsonl(Path(f"in/{name}.jsonl"), step * 300)
    chat()
    files.write_jsonl(Path("in/b.jsonl"), [call(3, identity="x", rank=1)])
    rows = tokmill.chat("in", out="out").rows
    assert rows == files.stored_rows(Path("out"))
    assert rows["logged_prompt_tokens"].to_pylist()[1495:1502] == [
        None,
        None,
        None,
        2,
        None,
        3,
        None,
    ]


def test_a_shared_folder_becomes_a_ledger_file_by_file(count):
    for name in "abc":
        files.write_jsonl(Path(f"in/{name}.jsonl"), [f"{name} one", f"{name} two"])
    count("in", "-o", "out")
    Path("in/a.jsonl").rename("away")
    count("in", "-o", "out", *KEEP)
    Path("away").rename("in/a.jsonl")
    count("in", "-o", "out", *KEEP)
    for name in "abc":
        path = Path(f"in/{name}.jsonl")
        files.write_jsonl(path, ["edited", f"{name} two"])
        count("in", "-o", "out", *KEEP).refused(1, path.name, "--corrected")
        assert count("in", "-o", "out", *KEEP, "--corrected", path).summary["rows"] == 6
    files.write_jsonl(Path("in/b.jsonl"), ["a two"])  # Only another file had this line.
    assert count("in", "-o", "out", *KEEP).summary["rows"] == 7


def test_an_early_copy_of_a_log_is_known_although_its_null_lines_have_short_hashes(count):
    rows = [{"text": None if number % 5 else "x", "n": number} for number in range(100)]
    files.write_jsonl(Path("in/app.jsonl"), rows)
    count("in", "-o", "out", *KEEP)
    Path("in/app.jsonl").unlink()
    files.write_jsonl(Path("in/app.jsonl.1"), rows[:43])
    assert count("in", "-o", "out", *KEEP).summary["rows"] == 100


def test_a_job_can_start_to_reduce_rows_that_share_bundles(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def tokenize(out, *options):
        return tokmill_cli("tokenize", "in", "-o", out, "--unique-by", "text", "--json", *options)

    for names in ("ace", "bd"):
        for name in names:
            files.write_jsonl(Path(f"in/{name}.jsonl"), [f"{name} one", "again", f"{name} two"])
        tokenize("out")
    assert tokenize("out", "--shuffle").summary["shards"]["computed"] == 0
    tokenize("clean", "--shuffle")
    (shuffled,) = Path("out").glob("*.parquet")
    assert pq.read_table(shuffled) == pq.read_table(Path("clean", shuffled.name))
