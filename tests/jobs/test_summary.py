"""These tests hold the structs of a summary to the JSON and the CSV that are made from them."""

import json

import msgspec
import pyarrow as pa
import pytest

import tokmill
from tests.files import write_jsonl
from tokmill.runner.totals import tally
from tokmill.runner.totals.groups import with_largest_share
from tokmill.tasks.count.summary import CountSummary
from tokmill_jobs.report.stored import SummaryFile

ROWS = [{"text": "one two <|endoftext|>", "team": "red"}, {"text": "one", "team": "blue"}, 5]


@pytest.mark.parametrize("option", ["--budget=tokens>=99.5", "--sample=1"])
def test_a_stored_summary_decodes_to_all_that_was_written(count, tmp_path, option):
    path = write_jsonl(tmp_path / "a.jsonl", ROWS)
    written = count(path, "--group-by", "team", "--on-bad-row", "skip", option, "-o", "out").summary
    decoded = SummaryFile(tmp_path / "out").decode(CountSummary)
    encoder = msgspec.json.Encoder(decimal_format="number")
    encoded_again = json.loads(encoder.encode(decoded.json_members()))
    assert encoded_again == written
    assert list(encoded_again) == list(written)
    assert ("estimated_totals" in written) == option.startswith("--sample")


def test_a_jobs_own_figures_come_before_those_on_how_the_run_went(count, tmp_path):
    keys = list(count(write_jsonl(tmp_path / "a.jsonl", ["a"])).summary)
    after_budgets = keys[keys.index("over_budget") + 1 :]
    assert after_budgets[:4] == ["notes", "tokenizer", "tokenizers", "first_rejections"]
    assert keys[-1] == "seconds"


def test_the_csv_has_keys_then_row_counts_then_totals_then_the_share(count, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "one two", "bytes": "few"}])
    count(path, "--group-by", "bytes", "-t", "o200k_base", "-t", "r50k_base", "--csv", "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines() == [
        "bytes,rows,null_rows,rejected_rows,duplicate_rows,tokens,totals.bytes,tokens_2,share",
        "few,1,0,0,0,2,7,2,1.0",
    ]


def test_only_the_groups_that_are_read_are_made():
    size = 3 * tally.ROWS_AT_ONCE
    table = pa.table({"text": ["a"] * (size - 1) + ["a b"], "user": range(size)})
    made = []

    def record(group):
        made.append(group.key["user"])
        return group

    groups = tokmill.count(table, group_by="user").typed_summary.groups.map(record)
    assert len(groups) == size
    assert not made
    largest = with_largest_share(groups, 3)
    assert made == [size - 1, 0, 1]
    assert largest == with_largest_share(list(groups), 3)
