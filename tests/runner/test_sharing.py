"""Small files share batches and parts. No result may depend on which files share one."""

import json
import random
import shutil

import pytest

from tests import files
from tests.files import json_lines, write_bytes, write_jsonl, write_parquet
from tests.oracles import ROOT
from tokmill.calls import memories
from tokmill.tasks.chat.job import Chat

SKIP = ("--on-bad-row", "skip")
USAGE = {"prompt_tokens": 1000, "completion_tokens": 10}


def usage_row(rng):
    return {
        "model": rng.choice(["gpt-4o", "gpt-5"]),
        "usage": {"prompt_tokens": rng.randrange(1000), "completion_tokens": rng.randrange(100)},
        "timestamp": rng.choice([1770000000, "2026-02-03T04:05:06Z", "2026-02-04 05:06"]),
        "team": rng.choice(["red", "blue", None]),
    }


def transcript_line(rng):
    """Few ids are drawn, so calls repeat across files."""
    line = {"type": "user", "sessionId": "s", "uuid": "u", "timestamp": "2026-02-05T06:07:08Z"}
    if rng.random() < 0.5:
        return line | {"message": {"role": "user", "content": "Hello"}}
    message = {
        "id": f"msg_{rng.randrange(20)}",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100, "output_tokens": rng.randrange(1, 50)},
    }
    return line | {"type": "assistant", "message": message}


def realtime_event(rng):
    """A response takes its model from the last session that its own file has."""
    if rng.random() < 0.3:
        session = {"id": f"s{rng.randrange(99)}", "model": "gpt-realtime"}
        return {"event_id": "e", "type": "session.created", "session": session}
    usage = {"input_tokens": rng.randrange(1000), "output_tokens": 5}
    response = {"object": "realtime.response", "usage": usage}
    return {"event_id": "e", "type": "response.done", "response": response}


def row_with_own_time(rng):
    return usage_row(rng) | {"_time": "2026-01-01T00:00:00Z"}


def write_logs(folder, seed):
    """Write small files of several shapes and formats. Some are empty, and some have bad lines."""
    rng = random.Random(seed)
    write_jsonl(folder / "first.jsonl", [usage_row(rng)])
    for number in range(40):
        path = folder / rng.choice(["a", "b", "region=eu", "region=us"]) / f"{number:02}"
        make_row = rng.choice([usage_row, transcript_line, realtime_event, row_with_own_time])
        rows = [make_row(rng) for _ in range(rng.randrange(9))]
        lines = json_lines(rows)
        kind = rng.randrange(7)
        if kind == 0:
            write_bytes(path.with_suffix(".jsonl.gz"), lines)
        elif kind == 1:
            write_bytes(path.with_suffix(".jsonl"), b"\n" + lines + b"not JSON\n" + lines)
        elif kind == 2:
            write_bytes(path.with_suffix(".jsonl"), lines.rstrip())
        elif kind == 3:
            write_parquet(path.with_suffix(".parquet"), {"model": ["gpt-4o"], "usage": [USAGE]})
        elif kind == 4:
            write_bytes(path.with_suffix(".json"), json.dumps(rows, indent=1).encode())
        else:
            write_bytes(path.with_suffix(".jsonl"), lines)


@pytest.fixture
def chat(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: tokmill_cli("chat", *arguments, "--json")


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes = []
    measure = Chat.measure

    def note_size_and_measure(job, batch):
        sizes.append(len(batch))
        return measure(job, batch)

    monkeypatch.setattr(Chat, "measure", note_size_and_measure)
    return sizes


@pytest.mark.parametrize(
    ("seed", "flags"),
    [
        (0, ("--group-by", "_file", "--group-by", "_session")),
        (1, ("--group-by", "_dir", "--group-by", "region", "--keep", "team")),
        (2, ("--group-by", "_time:day", "--missing", "keep")),
        (3, ("--where", "type != session.created", "--group-by", "_session")),
        (4, ("--where", "model = gpt-5", "--where", "_dir != a")),
        (5, ("--unique-by", "team")),
        (6, ("--head", "70")),
    ],
)
def test_results_are_those_of_each_file_alone(chat, tmp_path, monkeypatch, seed, flags):
    write_logs(tmp_path / "in", seed)
    inputs = ("in/**/*.jsonl", "in/**/*.gz", "in/**/*.json", "in/**/*.parquet")
    out = tmp_path / "out"

    def results(bundle_files, batch_rows):
        monkeypatch.setattr("tokmill.runner.shard_tasks.BUNDLE_FILES", bundle_files)
        monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", batch_rows)
        shutil.rmtree(out, ignore_errors=True)
        summary = chat(*inputs, *flags, *SKIP, "-o", out).summary
        rows = files.stored_rows(out).to_pylist()
        return files.figures(summary), rows, files.stored_rows(out, "rejected").to_pylist()

    alone = results(bundle_files=1, batch_rows=1000)
    assert alone[0]["totals"]["cost_usd"] > 0
    assert results(bundle_files=1000, batch_rows=1000) == alone
    assert results(bundle_files=7, batch_rows=5) == alone


def test_each_shape_reads_its_samples_alike_beside_all_others(chat, tmp_path, monkeypatch):
    samples = sorted(path for path in (ROOT / "tests/samples").glob("*/*") if path.is_file())

    def rows(out):
        assert chat(*samples, "-o", out).status == 0
        return files.stored_rows(tmp_path / out).to_pylist()

    shared = rows("shared")
    monkeypatch.setattr("tokmill.runner.shard_tasks.BUNDLE_FILES", 1)
    assert shared == rows("alone")


def test_many_small_files_are_one_batch_and_one_part(chat, tmp_path, batch_sizes):
    for number in range(50):
        text = json.dumps({"model": "gpt-4o", "usage": USAGE}, indent=number % 2 or None)
        write_bytes(tmp_path / f"in/{number}.json", text.encode())
    summary = chat("in", "-o", "out").summary
    assert summary["totals"]["cost_usd"] == pytest.approx(50 * (1000 * 2.5 + 10 * 10) / 1e6)
    assert batch_sizes == [50]
    assert len(list((tmp_path / "out/rows").iterdir())) == 1


def test_the_first_fault_is_named_by_its_own_file_row_and_line(chat, tmp_path):
    good = json_lines([{"model": "gpt-4o", "usage": USAGE}])
    write_bytes(tmp_path / "in/a.jsonl", good * 3)
    write_bytes(tmp_path / "in/b.jsonl", good + b"\n" + good.replace(b"1000", b'"many"'))
    (tmp_path / "in/c.jsonl.gz").write_bytes(b"no gzip")
    chat("in").refused(1, "b.jsonl: row 1: line 3:", "many")


def test_a_file_is_refused_for_what_it_lacks_although_another_has_it(chat, count, tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", [{"model": "gpt-4o", "usage": USAGE, "text": "Hello"}])
    write_jsonl(tmp_path / "in/b.jsonl", [{"question": "Hello", "response": "Hi"}])
    count("in").refused(1, "b.jsonl: no row has the column text")
    alone = chat("in/b.jsonl")
    assert (chat("in").status, chat("in").stderr) == (alone.status, alone.stderr)


def test_a_memory_goes_on_through_a_long_file_with_no_second_reading(chat, tmp_path, monkeypatch):
    rng = random.Random(0)
    write_jsonl(tmp_path / "a.jsonl", [realtime_event(rng) for _ in range(60)])
    arguments = ("a.jsonl", "--group-by", "_session", "--workers", "1", *SKIP)
    in_one_batch = files.figures(chat(*arguments).summary)
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 7)
    monkeypatch.delattr(memories, "_Replay")
    assert files.figures(chat(*arguments).summary) == in_one_batch
