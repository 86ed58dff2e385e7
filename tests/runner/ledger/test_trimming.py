"""A log that was trimmed at its head has expired in part, and grown."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

from tests import files
from tests.runner.ledger.logs import HEARTBEAT, append, lines, numbers, write
from tokmill.runner.ledger.alignment import align

LOG = "in/app.jsonl"


def new_revision(monkeypatch):
    monkeypatch.setattr("tokmill.runner.spec.Spec.revision_of", lambda *_: "corrected")


@pytest.mark.parametrize("with_ids", [True, False])
@pytest.mark.parametrize("torn_bytes", [0, 1, 9])
def test_night_after_night(counted, with_ids, torn_bytes):
    for end in (10, 13, 13, 14, 23, 25):
        start = max(0, end - 10)
        write(LOG, lines(start, end, with_ids=with_ids)[torn_bytes if start else 0 :])
        assert counted() == numbers(end)
        assert counted.ran.stderr == ""
        assert counted.ran.summary["files_without_input"] == 0


def test_then_grown_rotated_and_compressed(counted):
    write(LOG, lines(0, 6))
    counted(inputs=LOG)
    write(LOG, lines(3, 8))
    counted(inputs=LOG)
    append(LOG, lines(8, 9))
    assert counted(inputs=LOG) == numbers(9)
    write(f"{LOG}.1.gz", lines(5, 11))
    write(LOG, lines(11, 12))
    assert counted(inputs=LOG) == numbers(12)
    assert counted(inputs=LOG) == numbers(12)
    assert counted.ran.summary["shards"]["computed"] == 0


def test_a_new_revision_computes_only_the_rows_after_the_overlap(counted, monkeypatch):
    write(LOG, lines(0, 6))
    counted()
    write(LOG, lines(3, 8)[4:])
    counted()
    new_revision(monkeypatch)
    assert counted() == numbers(8)
    assert counted.ran.summary["shards"]["computed"] == 1
    write(LOG, lines(4, 9))
    assert counted() == numbers(9)


def test_damage_is_mended_if_it_spares_the_trimmed_rows(counted):
    write(LOG, lines(0, 6))
    counted()
    (first,) = Path("out/rows").iterdir()
    write(LOG, lines(3, 8))
    counted()
    (second,) = set(Path("out/rows").iterdir()) - {first}
    second.unlink()
    assert counted() == numbers(8)
    first.unlink()
    with pytest.raises(AssertionError, match="backup"):
        counted()


@pytest.mark.parametrize("kept_lines", [10, 11, 22])
def test_heartbeats_are_neither_lost_nor_doubled(counted, kept_lines):
    written = []
    for number in range(8):
        written += [lines(number, number + 1), *[HEARTBEAT] * 4]
        write(LOG, b"".join(written[-kept_lines:]))
        assert counted() == numbers(number + 1)
        assert counted.ran.summary["rows"] == len(written)


def test_a_new_log_may_have_the_heartbeats_of_the_old_one(counted):
    for night in range(3):
        write(LOG, HEARTBEAT + lines(night, night + 1) + HEARTBEAT * night)
        assert counted() == numbers(night + 1)
    assert counted.ran.summary["null_rows"] == 6


def test_a_trimmed_log_is_not_taken_for_an_old_one_of_heartbeats(counted):
    beat = b'{"text": null, "n": null}\n'
    for content in (beat * 2, lines(0, 1) + beat * 2 + lines(1, 3), beat * 2 + lines(1, 4)):
        write(LOG, content)
        counted()
    assert counted() == numbers(4)


def test_a_log_that_is_archived_and_then_trimmed(counted):
    write(LOG, lines(0, 4))
    counted()
    write("in/archive/first.jsonl", lines(0, 8))
    write("in/archive/second.jsonl.gz", lines(6, 12))
    write(LOG, lines(10, 14))
    assert counted() == numbers(14)
    append(LOG, lines(14, 15))
    assert counted() == numbers(15)
    assert counted("--overwrite", "--where", "n>=0") == numbers(15)


def test_the_untrimmed_log_may_turn_up_later(counted):
    write(LOG, lines(0, 4))
    counted()
    write(LOG, lines(2, 9))
    counted()
    write("in/archive/app.jsonl", lines(0, 6))
    assert counted() == numbers(9)
    write("in/archive/app.jsonl", lines(0, 11))
    write(LOG, lines(8, 12))
    assert counted() == numbers(12)


def test_the_trimmed_rows_go_only_with_missing_drop(counted, count):
    write(LOG, lines(0, 6))
    counted()
    write(LOG, lines(3, 8))
    assert counted("--corrected", LOG) == numbers(8)
    count("in", "-o", "out", "--overwrite").refused(1, "would lose")
    assert counted(missing=("--missing", "drop")) == [3, 4, 5, 6, 7]


def test_a_correction_says_what_it_removes(counted, count):
    write(LOG, lines(0, 6))
    counted()
    write(LOG, lines(0, 2) + lines(4, 7))
    count("in", "-o", "out", "--keep", "n").refused(1, "--corrected", "removes the results of 2 ")
    assert counted("--corrected", LOG) == [0, 1, 4, 5, 6]
    assert "no longer has 2 of the lines" in counted.ran.stderr


def test_a_trimmed_log_can_be_corrected(counted):
    write(LOG, lines(0, 6))
    counted()
    write(LOG, lines(3, 10))
    counted()
    write(LOG, lines(3, 7) + lines(8, 11))
    assert counted("--corrected", LOG) == [*range(7), 8, 9, 10]
    write(LOG, lines(5, 7) + lines(8, 12))
    assert counted() == [*range(7), *range(8, 12)]


def test_an_edit_beside_its_backup_is_refused(counted, count):
    write(LOG, lines(0, 6))
    counted()
    write("in/archive/app.jsonl", lines(0, 6))
    write(LOG, lines(0, 2) + lines(3, 6))
    count("in", "-o", "out", "--keep", "n").refused(1, "edited", "count twice")


def csv(start, end):
    return b"text,n\n" + b"".join(b'"x\ny",%d\n' % number for number in range(start, end))


def test_a_csv_log_that_keeps_its_header(counted, monkeypatch):
    for start, end in [(0, 5), (0, 7), (3, 9), (3, 10), (8, 12)]:
        write("in/app.csv", csv(start, end))
        assert counted() == numbers(end)
    new_revision(monkeypatch)
    assert counted() == numbers(12)


def test_a_csv_log_that_has_lost_its_header_is_refused(counted, count):
    write("in/app.csv", b"text,n\nx,0\nx,1\nx,2\nx,3\n")
    counted()
    write("in/app.csv", b"x,1\nx,2\nx,3\nx,4\n")
    count("in", "-o", "out", "--keep", "n").refused(1, "lost its header")


def test_plain_lines_that_are_cut_anywhere(count):
    text = b"".join(b"line %d\n" % number for number in range(30))
    arguments = ("in/app.log", "--input-format", "lines", "-o", "out", "--missing", "keep")
    write("in/app.log", text[:70])
    assert count(*arguments).summary["rows"] == 10
    write("in/app.log", text[24:])
    assert count(*arguments).summary["rows"] == 30


def test_the_cost_of_calls(tokmill_cli, tmp_path):
    usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
    calls = [{"created": 1772359200 + n, "model": "gpt-4o", "usage": usage} for n in range(9)]
    for start, end in [(0, 4), (2, 7), (6, 9)]:
        files.write_jsonl(tmp_path / LOG, calls[start:end])
        ran = tokmill_cli(
            "chat", tmp_path / LOG, "-o", tmp_path / "out", "--missing=keep", "--json"
        )
        assert json.loads(ran.stdout)["totals"]["cost_usd"] == 2.5 * end


@pytest.mark.parametrize(
    "command",
    [
        "count --where n!=30 --unique-by n",
        "tokenize",
        "chat",
        "cache",
        "drafts",
        "count --workers 1",
    ],
)
def test_any_job_agrees_with_a_run_over_the_whole_log(
    tokmill_cli, tmp_path, monkeypatch, small_shards, command
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tokmill.inputs.open_file.CHUNK_BYTES", 1000)

    def call(number):
        messages = [{"role": role, "content": "a b " * number} for role in ("user", "assistant")]
        fields = {"n": number, "created": 1772359200 + number, "text": "x " * number}
        return fields | {"model": "gpt-4o", "messages": messages}

    def run(start, end, *more):
        for name, first in (("app", 0), ("other", 100)):
            content = files.json_lines(map(call, range(first + start, first + end)))
            write(f"in/{name}.jsonl", content[11:] if start else content)
        summary = tokmill_cli(*command.split(), "in", "--json", *more).summary
        # A drafter that remembers requests starts afresh after a trim, so only its input is equal.
        drafted = {drafter["tokens"] for drafter in summary.get("drafters", ())}
        return summary["rows"], summary.get("totals"), drafted

    run(0, 25, "-o", "out", "--missing", "keep")
    run(4, 40, "-o", "out")
    assert run(20, 45, "-o", "out") == run(0, 45, "-o", "clean")


def test_alignment_agrees_with_trying_each_place():
    rng = random.Random(1)
    for _ in range(500):
        counted = rng.choices([1000, 1000, 1000, 2000], k=rng.randint(1, 12))
        today = rng.choices([1000, 1000, 1000, 2000], k=rng.randint(1, 12))
        places = (
            place
            for place in range(len(counted))
            if all(a == b for a, b in zip(today, counted[place:], strict=False))
        )
        found = align(np.array(today), np.array(counted), may_be_torn=False)
        assert (found.position if found else None) == next(places, None)
