"""These tests really kill runs, which must then resume to the result of a clean one.

A run is forked, so that it costs no start-up and the kill lands in its work. The forking is done
by this file as a script, in a process of its own.
"""

import itertools
import json
import multiprocessing
import os
import random
import signal
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import files, texts
from tests.files import write_bytes, write_jsonl, write_parquet
from tests.oracles import ROOT

TURNS = 40
SHARD_ROWS = 10


def changes_the_disk(function):
    """Crash points are known by what is called, so they are found wherever the caller moves."""
    in_os = (os.replace, os.rename, os.unlink, os.fsync, os.mkdir, os.rmdir)
    return function in in_os or isinstance(getattr(function, "__self__", None), sqlite3.Connection)


def run_until_step(arguments, last_step):
    """Die at this step. Each call that can change the disk is a step, and so is its return."""
    from tokmill_jobs.cli import cli

    steps = itertools.count(1)

    def watch(_, event, function):
        if event.startswith("c_") and changes_the_disk(function) and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.setprofile(watch)
    cli(arguments)


def tokenize_arguments(source, out, missing):
    return ["tokenize", source, "-o", out, "--format=bin", "--keep=id", "--missing", missing]


def change_input(rng, turn, folder, logs):
    """Add a file, let a log grow, compress one, or do nothing. `logs` has the rows of each."""
    documents = texts.random_texts(rng.random(), 30)
    # Kept ids grow from integers to text, so that parts are rewritten along the way.
    kept_id = turn if turn < TURNS // 2 else f"n{turn}"
    rows = [{"text": document, "id": kept_id} for document in documents]
    action = rng.choice(["parquet", "log", "grow", "compress", "nothing"] if logs else ["log"])
    name = rng.choice(sorted(logs)) if action in ("grow", "compress") else f"{rng.random()}"
    if action == "parquet" and turn < 12:
        write_parquet(folder / f"{name}.parquet", {"text": documents}, row_group_size=SHARD_ROWS)
    elif action == "compress":
        write_bytes(folder / f"{name}.jsonl.gz", files.json_lines(logs.pop(name)))
        (folder / f"{name}.jsonl").unlink()
    elif action in ("log", "grow"):
        logs[name] = logs.get(name, []) + rows
        write_jsonl(folder / f"{name}.jsonl", logs[name])


def assert_any_summary_is_true(out):
    if (out / "summary.json").exists():
        summary = json.loads((out / "summary.json").read_text())
        assert summary["rows"] == len(files.stored_rows(out))
        assert summary["totals"]["tokens"] * 4 == (out / "tokens.bin").stat().st_size


def kill_at_random(seed, folder, missing):
    """Change the input and kill a run, many times over."""
    from tokmill.inputs.formats import parquet
    from tokmill.tasks.tokenize import TokenizeOptions

    parquet.SHARD_ROWS = SHARD_ROWS
    TokenizeOptions(inputs="in").job().warm_up()
    os.chdir(folder)
    rng = random.Random(seed)
    logs = {}
    kills = 0
    for turn in range(TURNS):
        change_input(rng, turn, folder / "in", logs)
        last_step = rng.randint(1, 80 + 6 * turn)  # a run has more steps as the input grows
        run = multiprocessing.get_context("fork").Process(
            target=run_until_step, args=(tokenize_arguments("in", "out", missing), last_step)
        )
        run.start()
        run.join()
        assert run.exitcode in (0, -signal.SIGKILL)
        if run.exitcode != 0:
            kills += 1
        assert_any_summary_is_true(folder / "out")
    assert 15 <= kills < TURNS  # else the kills no longer fall all through a run


@pytest.mark.parametrize(("seed", "missing"), [(1, "fail"), (2, "keep"), (3, "keep")])
def test_kills_at_random_points_end_in_the_clean_result(
    tokmill_cli, tmp_path, monkeypatch, seed, missing
):
    this_script = [sys.executable, "-m", "tests.runner.store.test_interruptions"]
    subprocess.run([*this_script, str(seed), tmp_path, missing], cwd=ROOT, check=True)
    monkeypatch.setattr("tokmill.inputs.formats.parquet.SHARD_ROWS", SHARD_ROWS)

    def tokenize(out):
        return tokmill_cli(*tokenize_arguments(tmp_path / "in", out, missing), "--json").summary

    resumed = tmp_path / "out"
    clean = tmp_path / "clean"
    summary = tokenize(resumed)
    assert files.figures(summary) == files.figures(tokenize(clean))
    assert summary["shards"]["reused"] > 0
    assert files.stored_rows(resumed) == files.stored_rows(clean)
    assert (resumed / "tokens.bin").read_bytes() == (clean / "tokens.bin").read_bytes()
    assert not list((resumed / "_state/staging").iterdir())


def test_ctrl_c_stops_a_run_that_then_resumes(count, tmp_path):
    documents = texts.real_documents(40)
    first = write_parquet(tmp_path / "in/0.parquet", {"text": documents})
    for number in range(1, 200):
        (tmp_path / f"in/{number}.parquet").hardlink_to(first)
    with_small_bundles = (
        "from tokmill.runner import shard_tasks; shard_tasks.BUNDLE_FILES = 4; "
        "from tokmill_jobs.cli import main; main()"
    )
    command = [sys.executable, "-c", with_small_bundles, "count", "in", "-o", "out"]
    run = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while run.poll() is None and not any((tmp_path / "out/rows").glob("*")):
        time.sleep(0.005)
    run.send_signal(signal.SIGINT)
    _, stderr = run.communicate()
    assert stderr.splitlines()[-1].startswith("Stopped.")
    assert run.returncode == 130
    assert not (tmp_path / "out/summary.json").exists()
    summary = count("in", "-o", "out").summary
    assert 0 < summary["shards"]["reused"] < 200
    assert summary["totals"]["tokens"] == 200 * files.tokens(*documents)


if __name__ == "__main__":
    kill_at_random(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
