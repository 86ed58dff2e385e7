"""Real kills. A run is forked, so that it costs no start-up and the kill lands in its work."""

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


def changes_the_disk(function):
    """Crash points are known by what is called, so they are found wherever the caller moves."""
    in_os = (os.replace, os.rename, os.unlink, os.fsync, os.mkdir, os.rmdir)
    return function in in_os or isinstance(getattr(function, "__self__", None), sqlite3.Connection)


def run_until_step(arguments, last_step):
    """Die just before or after the coordinator's so-manyth call that can change the disk."""
    from tokmill_jobs.cli import cli

    steps = itertools.count(1)

    def watch(_, event, function):
        if event.startswith("c_") and changes_the_disk(function) and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.stdout = open(os.devnull, "w")  # noqa: PTH123, SIM115
    sys.setprofile(watch)
    cli(arguments)


def kill_at_random(seed, folder, missing):
    """Change the input and kill a run, many times over."""
    from tokmill.inputs.formats import parquet
    from tokmill.tasks.tokenize import TokenizeOptions

    parquet.SHARD_ROWS = 10
    TokenizeOptions(inputs="in").job().warm_up()
    os.chdir(folder)
    rng, logs, kills = random.Random(seed), {}, 0
    for turn in range(40):
        documents = texts.random_texts(rng.random(), 30)
        # Kept ids grow from integers to text, so that parts are rewritten along the way.
        rows = [{"text": t, "id": turn if turn < 20 else f"n{turn}"} for t in documents]
        action = rng.choice(["parquet", "log", "grow", "compress", "nothing"] if logs else ["log"])
        name = rng.choice(sorted(logs)) if action in ("grow", "compress") else f"{rng.random()}"
        if action == "parquet" and turn < 12:
            write_parquet(folder / f"in/{name}.parquet", {"text": documents}, row_group_size=10)
        elif action == "compress":
            write_bytes(folder / f"in/{name}.jsonl.gz", files.json_lines(logs.pop(name)))
            (folder / f"in/{name}.jsonl").unlink()
        elif action in ("log", "grow"):
            logs[name] = logs.get(name, []) + rows
            write_jsonl(folder / f"in/{name}.jsonl", logs[name])
        arguments = [
            "tokenize",
            "in",
            "-o",
            "out",
            "--format=bin",
            "--keep=id",
            "--missing",
            missing,
        ]
        step = rng.randint(1, 80 + 6 * turn)
        run = multiprocessing.get_context("fork").Process(
            target=run_until_step, args=(arguments, step)
        )
        run.start()
        run.join()
        assert run.exitcode in (0, -signal.SIGKILL)
        kills += run.exitcode != 0
        if (folder / "out/summary.json").exists():  # then it is true of the rows beside it
            stored = json.loads((folder / "out/summary.json").read_text())
            assert stored["rows"] == len(files.stored_rows(folder / "out"))
            assert stored["totals"]["tokens"] * 4 == (folder / "out/tokens.bin").stat().st_size
    assert 15 <= kills < 40  # else the kills no longer fall all through a run


@pytest.mark.parametrize(("seed", "missing"), [(1, "fail"), (2, "keep"), (3, "keep")])
def test_kills_at_random_points_end_in_the_clean_result(
    tokmill_cli, tmp_path, monkeypatch, seed, missing
):
    script = [
        sys.executable,
        "-m",
        "tests.runner.store.test_interruptions",
        str(seed),
        tmp_path,
        missing,
    ]
    subprocess.run(script, cwd=ROOT, check=True)
    monkeypatch.setattr("tokmill.inputs.formats.parquet.SHARD_ROWS", 10)
    options = (
        "tokenize",
        tmp_path / "in",
        "--format=bin",
        "--keep=id",
        "--missing",
        missing,
        "--json",
    )
    resumed, clean = (
        tokmill_cli(*options, "-o", tmp_path / out).summary for out in ("out", "clean")
    )
    assert files.figures(resumed) == files.figures(clean)
    assert resumed["shards"]["reused"] > 0
    assert files.stored_rows(tmp_path / "out") == files.stored_rows(tmp_path / "clean")
    assert (tmp_path / "out/tokens.bin").read_bytes() == (
        tmp_path / "clean/tokens.bin"
    ).read_bytes()
    assert not list((tmp_path / "out/_state/staging").iterdir())


def test_ctrl_c_stops_a_run_that_then_resumes(count, tmp_path):
    documents = texts.real_documents(40)
    for number in range(200):
        if number:
            (tmp_path / f"in/{number}.parquet").hardlink_to(tmp_path / "in/0.parquet")
        else:
            write_parquet(tmp_path / "in/0.parquet", {"text": documents})
    command = [sys.executable, "-m", "tokmill_jobs", "count", "in", "-o", "out"]
    run = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while run.poll() is None and not any((tmp_path / "out/rows").glob("*")):
        time.sleep(0.005)
    run.send_signal(signal.SIGINT)
    assert run.communicate()[1].splitlines()[-1].startswith("Stopped.")
    assert (run.returncode, (tmp_path / "out/summary.json").exists()) == (130, False)
    summary = count("in", "-o", "out").summary
    assert 0 < summary["shards"]["reused"] < 200
    assert summary["totals"]["tokens"] == 200 * files.tokens(*documents)


if __name__ == "__main__":
    kill_at_random(int(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
