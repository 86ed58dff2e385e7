"""Each job is a Python function, which shares its typed options with the command."""

import contextlib
import datetime as dt
import gc
import inspect
import json
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import tokmill
from tests import files
from tests.files import write_jsonl
from tokmill.runner.store.folder import OutputFolder
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.tasks.count import CountOptions
from tokmill_jobs.commands import JOB_NAMES, job_command

ROWS = [
    {"text": "one two three", "team": "red", "id": 1},
    {"text": None, "team": "<b>blue</b>", "id": 2},
    {"text": "four", "team": "red", "id": 3},
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("in/b.jsonl"), [{"text": "five six", "team": "red", "id": "last"}])
    write_jsonl(Path("in/a.jsonl"), ROWS)


@pytest.mark.parametrize("out", [None, "out"])
def test_a_result_has_what_the_command_prints_and_stores(count, out):
    result = tokmill.count(Path("in"), group_by="team", keep=["id"], budget={"tokens": 5}, out=out)
    ran = count("in", "--group-by", "team", "--keep", "id", "--budget", "tokens=5", "-o", "cli")
    assert files.figures(result.summary) == files.figures(ran.summary)
    assert result.summary["over_budget"][0]["value"] == 6
    assert result.rows == files.stored_rows(Path("cli"))
    assert result.rows["id"].to_pylist() == ["1", "2", "3", "last"]
    assert result.groups.select(["team", "rows", "tokens"]).to_pylist() == [
        {"team": "<b>blue</b>", "rows": 1, "tokens": 0},
        {"team": "red", "rows": 3, "tokens": 6},
    ]
    assert "&lt;b&gt;blue" in result._repr_html_()
    assert "tokens=6" in repr(result)


def as_flag(name, value):
    flag = "--" + name.replace("_", "-")
    return flag if value is True else f"{flag}={value}"


@pytest.mark.parametrize(
    ("job", "source", "options"),
    [
        ("tokenize", "stdlib.parquet", {"eos": True}),
        ("chat", "requests.jsonl", {"price_date": dt.date(2026, 3, 1)}),
        (
            "drafts",
            "replies.parquet",
            {"prompt_column": "prompt", "reply_column": "reply", "drafter": "vllm-ngram"},
        ),
        ("logprobs", "logits.parquet", {"token_column": "token", "top_k": 2}),
    ],
)
def test_every_job_is_a_function(tokmill_cli, demo_data, job, source, options):
    options = options | {"head": 5}
    result = getattr(tokmill, job)(demo_data / source, **options)
    flags = [as_flag(name, value) for name, value in options.items()]
    ran = tokmill_cli(job, demo_data / source, *flags, "-o", "out", "--json")
    assert files.figures(result.summary) == files.figures(ran.summary)
    assert result.rows == files.stored_rows(Path("out"))
    assert len(result.groups) == 0
    assert result.groups.column_names[0] == "rows"


@pytest.mark.parametrize("name", JOB_NAMES)
def test_a_function_has_its_command_s_options(name):
    function = getattr(tokmill, name)
    flags = {param.name for param in job_command(name).params} - {"inputs", "json", "verbose"}
    assert set(inspect.signature(function).parameters) == {"source", *flags}
    assert all(f"\n{flag}: " in function.__doc__ for flag in flags)
    assert pickle.loads(pickle.dumps(function)) is function


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"on_bad_row": "ignore"}, "must be one of fail, skip"),
        ({"groupby": "team"}, "Did you mean group_by"),
        ({"workers": 0}, "1 or more"),
        ({"workers": 1.5}, "whole number"),
        ({"head": True}, "cannot be True"),
        ({"overwrite": "no"}, "true or false"),
        ({"out": ["a", "b"]}, "one value"),
        ({"out": ""}, "is empty"),
        ({"budget": {"tokens": "much"}}, "METRIC=NUMBER"),
        ({"column": "txet"}, "no column txet"),
    ],
)
def test_bad_usage(options, cause):
    with pytest.raises(tokmill.UsageError, match=cause) as raised:
        tokmill.count("in", **options)
    assert not isinstance(raised.value, tokmill.DataError)


def test_bad_data_fails_in_any_letter_case():
    write_jsonl(Path("in/c.jsonl"), ["fine", 5])
    with pytest.raises(tokmill.DataError, match=r"c\.jsonl: row 1"):
        tokmill.count("in", on_bad_row="FAIL")
    assert tokmill.count("in", on_bad_row="Skip").summary["rejected_rows"] == 1


def test_options_are_frozen_and_empty_text_is_not_given():
    options = CountOptions(inputs="in", scheduler="", keep=["a", "b", "a"])
    assert (options.scheduler, options.keep) == (None, ("a", "b"))
    with pytest.raises(AttributeError, match="frozen"):
        options.head = 1


def test_an_option_that_a_folder_lacks_reads_as_its_default():
    tokmill.count("in", out="out")
    with contextlib.closing(OutputFolder(Path("out"))) as folder, folder.manifest.transaction():
        options = folder.setting(SettingKey.OPTIONS)
        del options["column"], options["keep"]
        folder.manifest.set(SettingKey.OPTIONS, options)
    with pytest.raises(tokmill.UsageError, match="other options: keep"):
        tokmill.count("in", out="out", keep="id")
    assert tokmill.count("in", out="out").summary["shards"]["computed"] == 0


def test_rows_leave_nothing_behind(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temporary"))
    handlers = list(map(signal.getsignal, signal.valid_signals()))
    rows = tokmill.count("in").rows
    gc.collect()
    assert len(rows) == 4
    assert not list((tmp_path / "temporary").iterdir())
    assert list(map(signal.getsignal, signal.valid_signals())) == handlers


def test_a_function_prints_nothing_where_the_command_warns(count):
    Path("in/notes.pdf").touch()
    assert "notes.pdf" in count("in").stderr
    code = "import tokmill, json; print(json.dumps(tokmill.count('in').summary['rows']))"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ)
    assert (json.loads(ran.stdout), ran.stderr) == (4, b"")
