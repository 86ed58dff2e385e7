"""The error for a missing column says what was expected and found, and offers a command."""

import json
import shlex
from pathlib import Path

import pyarrow as pa
import pytest

import tokmill
from tests.files import write_jsonl, write_parquet
from tokmill.runner.command_line import command_line
from tokmill.tasks.count import CountOptions

ARTICLE = {"id": "7", "it's body": "A whole article.", "team": "red", "time": "2026-03-01"}
QUESTION = {"id": "1", "asked": "Why is it so?", "replied": "Because it is."}
DIALOG = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
USAGE = {"prompt_tokens": 3, "completion_tokens": 4}
PAIR = "--map prompt=asked --map completion=replied"


@pytest.fixture(params=["jsonl", "parquet"])
def write(request, tmp_path, monkeypatch):
    """Write one row to the folder `my logs`."""
    monkeypatch.chdir(tmp_path)
    if request.param == "jsonl":
        return lambda row: write_jsonl(Path("my logs/a.jsonl"), [row])
    return lambda row: write_parquet(Path("my logs/a.parquet"), pa.Table.from_pylist([row]))


@pytest.mark.parametrize(
    ("row", "given", "offered"),
    [
        (ARTICLE, "count", """count --column "it's body\""""),
        (
            ARTICLE,
            "count -c id -c bdy -t r50k_base --eos",
            """count --column id --column "it's body" --tokenizer r50k_base --eos""",
        ),
        (
            ARTICLE,
            "count -c id --group-by tiem:day --where 'taem != a b'",
            "count --column id --where 'team != a b' --group-by time:day",
        ),
        (
            ARTICLE,
            "count --group-by team --budget 'rows>=1' --budget-for team=red tokens=1e3",
            """count --column "it's body" --group-by team --budget 'rows>=1' """
            "--budget-for team=red tokens=1000",
        ),
        (QUESTION, "chat", f"chat {PAIR} --model gpt-4o"),
        (QUESTION, "chat -m gpt-4.1", f"chat {PAIR} --model gpt-4.1"),
        (QUESTION, "cache", f"cache {PAIR}"),
        (QUESTION, "drafts --drafter vllm-ngram", f"drafts --drafter vllm-ngram {PAIR}"),
        ({"model": "gpt-4o", "dialog": DIALOG}, "chat", "chat --column dialog"),
        ({"dialog": json.dumps(DIALOG)}, "chat", "chat --column dialog --model gpt-4o"),
        ({"sent": {"model": "gpt-4o", "messages": DIALOG}}, "chat", "chat --column sent"),
        ({"model": "gpt-4o", "spent": USAGE}, "chat", "chat --usage-column spent"),
        ({"name": "a", "scores": [0.5, 1.5]}, "logprobs", "logprobs --column scores"),
    ],
)
def test_the_offered_command_works(tokmill_cli, write, row, given, offered):
    write(row)
    ran = tokmill_cli(*shlex.split(given), "my logs")
    ran.refused(2, "there is no column", " Try: tokmill ")
    _, job, source, *arguments = shlex.split(ran.stderr.partition(" Try: ")[2])
    assert source == "my logs"
    assert sorted([job, *arguments]) == sorted(shlex.split(offered))
    summary = tokmill_cli(job, source, *arguments, "--json").summary
    assert (summary["rows"], summary["null_rows"]) == (1, 0)


def test_it_says_what_was_expected_and_found(tokmill_cli, write):
    write(QUESTION)
    tokmill_cli("chat", "my logs").refused(
        2,
        "expected requests or usage, but there is no column request, messages, ",
        " or any other known name. The columns are: id, asked, replied. Name one with --column",
    )


@pytest.mark.parametrize(
    ("row", "given"),
    [
        ({"size": 3}, "count"),
        ({"size": 3, "name": "a"}, "chat"),
        (ARTICLE, "count -c id --keep nothing_like_it"),
        (ARTICLE, "count -c id --group-by time:year"),
    ],
)
def test_no_command_is_offered_without_a_good_guess(tokmill_cli, write, row, given):
    write(row)
    ran = tokmill_cli(*shlex.split(given), "my logs")
    ran.refused(2, "there is no column")
    assert "Try:" not in ran.stderr


def test_no_command_is_offered_for_a_table_in_memory():
    with pytest.raises(tokmill.UsageError, match=r"Name one with --column, such as texts\.$"):
        tokmill.count(pa.table({"texts": ["a"]}))


@pytest.mark.parametrize(
    "inputs",
    [["s3://key:secret@bucket/logs"], ["s3://bucket/logs?token=secret"], list("abcdef")],
)
def test_credentials_and_long_lists_of_inputs_are_not_repeated(inputs):
    assert command_line(CountOptions(inputs=inputs), {}) == "tokmill count INPUT..."
