"""A ledger counts each row once while its logs are written and rotated."""

import collections
import functools
import shutil
import subprocess

import pytest

from tests import files
from tests.files import json_lines, write_jsonl
from tests.runner.ledger import simulation

SEEDS_THAT_FOUND_A_FAULT = [17, 461, 879, 991, 1449, 2249, 2318, 2370, 3020, 4015, 4334, 7606]
SEEDS = [*range(17), *range(18, 40), *SEEDS_THAT_FOUND_A_FAULT]
MISHAPS = ("killed", "full disks", "missed nights", "forgotten flags", "trims", "copies")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    """Give a function that simulates a seed's history once, and returns what happened in it."""
    return functools.cache(lambda seed: simulation.history(seed, tmp_path_factory.mktemp("seed")))


@pytest.mark.parametrize("seed", SEEDS)
def test_simulated_histories(history, seed):
    assert history(seed)["completed"] >= 2


def test_the_histories_have_enough_of_each_mishap(history):
    counts = collections.Counter()
    for seed in SEEDS:
        counts += history(seed)
        if all(counts[mishap] > 10 for mishap in MISHAPS):
            return
    pytest.fail(f"too few mishaps: {counts}")


@pytest.fixture
def ledger(count):
    return lambda *more: count("in", "-o", "out", "--keep", "n", "--missing", "keep", *more)


def day(number):
    return [{"text": "x", "n": 10 * number + row} for row in range(3)]


def counted(tmp_path):
    return sorted(files.stored_rows(tmp_path / "out")["n"].to_pylist())


@pytest.fixture
def logrotate(tmp_path):
    """Give a function that has the real logrotate rotate a log now, and keep two old ones."""
    program = shutil.which("logrotate") or shutil.which("/usr/sbin/logrotate")
    if not program:
        pytest.skip("logrotate is not installed")

    def rotate(log, directives):
        config = tmp_path / "rotate.conf"
        config.write_text(f"{log} {{\nrotate 2\n{directives}\n}}\n")
        config.chmod(0o644)
        subprocess.run([program, "-f", "-s", tmp_path / "state", config], check=True)

    return rotate


@pytest.mark.parametrize(
    "directives",
    ["create\ncompress\ndelaycompress", "copytruncate\ncompress", "copytruncate\nolddir ../old"],
)
def test_beside_the_real_logrotate(ledger, tmp_path, logrotate, directives):
    log = write_jsonl(tmp_path / "in/app.jsonl", [])
    written = []
    (tmp_path / "old").mkdir()
    for night in range(7):
        with log.open("ab") as file:
            file.write(json_lines(day(night)))
        written += [row["n"] for row in day(night)]
        # With `olddir`, the rows of a missed night would leave the input before they were seen.
        is_missed = night == 3 and "olddir" not in directives
        if not is_missed:
            assert ledger().summary["rows"] == len(written)
            assert counted(tmp_path) == written
        logrotate(log, directives)


@pytest.mark.parametrize("inputs", ["in/app.jsonl", "in/*.jsonl"])
@pytest.mark.parametrize(
    "directives",
    [
        "create\ncompress\ndelaycompress",
        "nocreate\nmissingok\nstart 0",
        "copytruncate\ncompress",
        "create\ncompress\nextension .jsonl",
        "create\ncompress\ndateext\ndateformat -%Y%m%d-{night}",
        "copytruncate\ncompress\ndateext\ndateformat -%Y-%m-%d-{night}\nextension .jsonl",
    ],
)
def test_a_named_log_beside_the_real_logrotate(count, tmp_path, logrotate, inputs, directives):
    log = write_jsonl(tmp_path / "in/app.jsonl", day(0))
    written = [row["n"] for row in day(0)]
    assert count(inputs, "-o", "out", "--keep", "n", "--missing", "keep").status == 0
    for night in range(1, 7):
        with log.open("ab") as file:
            file.write(json_lines(day(night)))
        written += [row["n"] for row in day(night)]
        logrotate(log, directives.format(night=night))
        if night != 3:
            assert count(inputs, "-o", "out", "--keep", "n").summary["rows"] == len(written)
            assert counted(tmp_path) == written


def test_a_missed_night_leaves_every_name_with_other_lines(ledger, tmp_path):
    for newest in (3, 5):
        for age, suffix in enumerate(["", ".1", ".2"]):
            write_jsonl(tmp_path / f"in/app.jsonl{suffix}", day(newest - age))
        assert ledger().summary["rows"] == 3 * newest


def test_a_half_written_line_of_a_compressed_log_is_bad(ledger, tmp_path):
    torn = json_lines(day(1))[:-4]
    files.write_bytes(tmp_path / "in/app.jsonl", torn)
    assert "left for the next run" in ledger().stderr
    (tmp_path / "in/app.jsonl").unlink()
    files.write_bytes(tmp_path / "in/app.jsonl.1.gz", torn)
    ledger().refused(1, "app.jsonl.1.gz: row 2: line 3")


def test_a_csv_log_is_not_known_by_its_header(ledger, tmp_path):
    for text in ("x,1\n", "x,1\nx,2\nx", "x,3\n"):
        files.write_bytes(tmp_path / "in/app.csv", f"text,n\n{text}".encode())
        assert ledger().status == 0
    assert counted(tmp_path) == ["1", "2", "3"]


def test_a_folder_can_become_a_ledger(ledger, count, tmp_path):
    write_jsonl(tmp_path / "in/app.jsonl", day(1))
    assert count("in", "-o", "out", "--keep", "n").status == 0
    assert ledger().summary["shards"]["computed"] == 0
    write_jsonl(tmp_path / "in/app.jsonl", day(2))
    assert ledger().summary["rows"] == 6
