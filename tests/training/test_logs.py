"""`tokenize --labels` writes each answered call of a log once, and no call that failed."""

import re

import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import write_jsonl
from tests.traffic import logs
from tests.training.models import write_model

ANSWERED = range(20)
FAILED = range(100, 120)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def tokenize(tokmill_cli, tmp_path, model):
    """Run the command on the test's folder of logs, with half of the calls held out."""

    def tokenize(*more):
        flags = ["-t", model, "--labels=last", "--validation=50%", "-o", tmp_path / "out"]
        return tokmill_cli("tokenize", tmp_path / "logs", *flags, *more)

    return tokenize


def calls_in(out, split, model):
    """Return the number of the call that each sequence of a split's token files comes from."""
    encoding = tokmill.load_encoding(model)
    numbers = []
    for path in sorted(out.glob(f"{split}*.parquet")):
        for ids in pq.read_table(path)["input_ids"].to_pylist():
            question = re.search(r"Name river (\d+)", encoding.decode(ids))
            numbers.append(int(question[1]))
    return numbers


def litellm_records(numbers, failed=False):
    return [logs.litellm(number, failed) for number in numbers]


def export_of(numbers, failed=False):
    """Return one row of an OpenTelemetry export, with a span for each of these calls."""
    spans = [logs.opentelemetry(number, failed) for number in numbers]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


@pytest.mark.parametrize("more", [[], ["--shuffle", "--shard-tokens=50"]], ids=["plain", "shards"])
def test_repeats_and_failures_reach_neither_side(tokenize, tmp_path, model, more):
    out = tmp_path / "out"
    write_jsonl(tmp_path / "logs/a.jsonl", litellm_records(ANSWERED))
    clean = tokenize(*more, "--json").summary
    train = calls_in(out, "train", model)
    validation = calls_in(out, "val", model)
    assert train
    assert validation
    assert sorted(train + validation) == list(ANSWERED)

    # Each call is now logged three times: twice in one file, and once in another.
    write_jsonl(tmp_path / "logs/b.jsonl", litellm_records([*ANSWERED[::-1], *ANSWERED]))
    # A log may have the partial reply of a call that failed.
    cut_short = [record | {"status": "failure"} for record in litellm_records(FAILED[:10])]
    write_jsonl(tmp_path / "logs/c.jsonl", cut_short + litellm_records(FAILED[10:], failed=True))
    summary = tokenize(*more, "--json").summary
    assert calls_in(out, "train", model) == train
    assert calls_in(out, "val", model) == validation
    assert summary["token_files"] == clean["token_files"]
    assert summary["totals"] == clean["totals"]
    assert summary["totals"]["validation_rows"] == len(validation)
    assert (summary["duplicate_rows"], summary["null_rows"]) == (40, 20)


def test_a_row_of_several_calls_loses_only_its_repeats_and_failures(tokenize, tmp_path, model):
    rows = []
    for number in ANSWERED[:-1]:
        row = export_of([number, number + 1])
        row["resourceSpans"] += export_of([FAILED[number]], failed=True)["resourceSpans"]
        rows.append(row)
    write_jsonl(tmp_path / "logs/a.jsonl", rows)
    summary = tokenize("--json").summary
    train = calls_in(tmp_path / "out", "train", model)
    validation = calls_in(tmp_path / "out", "val", model)
    assert sorted(train + validation) == list(ANSWERED)
    assert 0 < len(validation) == summary["totals"]["validation_rows"]


def test_the_terminal_and_the_report_count_what_was_left_out(tokenize, tokmill_cli, tmp_path):
    write_jsonl(tmp_path / "logs/a.jsonl", litellm_records(ANSWERED))
    assert "Left out" not in tokenize().stdout

    write_jsonl(tmp_path / "logs/b.jsonl", litellm_records([1]))
    assert "Left out: 1 duplicate row." in tokenize().stdout

    write_jsonl(tmp_path / "logs/c.jsonl", litellm_records([2]) + litellm_records([7, 8], True))
    write_jsonl(tmp_path / "logs/d.jsonl", litellm_records(FAILED[:3], failed=True))
    # The failed tries of calls 7 and 8 are repeats of their answered ones.
    sentence = "Left out: 4 duplicate rows, and 3 rows with nothing to learn from"
    assert sentence in tokenize().stdout
    assert tokmill_cli("report", tmp_path / "out").status == 0
    assert sentence in (tmp_path / "out/report.html").read_text("utf-8")
