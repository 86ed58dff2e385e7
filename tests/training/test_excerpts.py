"""Without --excerpts, only the terminal quotes a conversation. The answer says what is left out."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest

import tokmill
from tests.files import stored_summary, write_jsonl
from tests.oracles import ROOT
from tests.training.models import dialogue, write_model
from tokmill.runner.store.folder import OutputFolder
from tokmill.runner.store.setting_keys import SettingKey
from tokmill.tasks.tokenize.quotations import without_quotations

LONG_REPLY = "zebra " * 3000 + "\x1b[2J[bold]end"
ROWS = [
    {"messages": dialogue("zebra?", LONG_REPLY, *(f"zebra {turn}" for turn in range(12)))},
    {"messages": dialogue("zebra", "zebra")},
    {"messages": ["zebra", {"role": "user", "content": "zebra"}]},
    {"messages": "[zebra"},
]


@pytest.fixture
def tokenize(tokmill_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(Path("model"))
    write_jsonl(Path("a.jsonl"), ROWS)
    command = "tokenize a.jsonl -t model --labels assistant --on-bad-row skip -o out"
    return lambda *more: tokmill_cli(*command.split(), *more)


def report_of(out, tokmill_cli):
    assert tokmill_cli("report", out).status == 0
    return Path(out, "report.html").read_text("utf-8")


def test_the_flag_comes_and_goes_without_tokenizing_again(tokenize, tokmill_cli):
    tokenize("--keep=messages")
    for flags in ([], ["--excerpts"], []):
        ran = tokenize("--keep=messages", "--json", *flags)
        assert (ran.summary["shards"]["computed"], ran.summary["rejected_rows"]) == (0, 2)
        assert [run["labelled"] for run in ran.summary["example"]] == [False, True] * 4
        stored = Path("out/summary.json").read_text("utf-8")
        for text in (ran.stdout, stored, report_of("out", tokmill_cli)):
            assert ("zebra" in text) == bool(flags)


def test_a_result_quotes_nothing(tokenize):
    options = {"tokenizer": "model", "labels": "assistant", "on_bad_row": "skip", "out": "out"}
    assert "zebra" not in json.dumps(tokmill.tokenize("a.jsonl", **options).summary)


def test_the_terminal_shows_the_example_and_all_of_it_with_verbose(tokenize):
    for _ in range(2):
        shown = tokenize().stdout
        assert "zebra?" in shown
        assert "zebra 11" not in shown
    shown = tokenize("--verbose").stdout
    assert LONG_REPLY.replace("\x1b", r"\x1b") in shown
    assert all(f"zebra {turn}<|im_end|>" in shown for turn in range(12))


def test_the_example_is_trained_on(tokenize):
    pairs = [{"prompt": "Who?", "chosen": "word " * 99, "rejected": "Bad."}]
    pairs.append({"prompt": "Who?", "chosen": "Good.", "rejected": "Bad."})
    write_jsonl(Path("a.jsonl"), pairs)
    example = tokenize("--max-tokens=60", "--excerpts", "--json").summary["example"]
    assert [run["text"] for run in example if run["labelled"]] == ["Good.<|im_end|>"]


def test_the_report_of_a_released_folder_quotes_nothing(tokmill_cli, tmp_path):
    out = shutil.copytree(ROOT / "tests/released/format-2/labels/out", tmp_path / "out")
    assert "im_end" in json.dumps(stored_summary(out)["example"])
    assert "im_end" not in report_of(out, tokmill_cli)


@pytest.mark.parametrize(
    ("kept", "quotation"),
    [
        ("line 3: message 1 is not an object but ", "'zebra'"),
        ("the request is not valid JSON (Expecting ',' delimiter: character 9): ", "'[zebra'"),
        ("a tool's name is not text but ", "{'zebra': 1}"),
        ("its key 'body' has ", "\"it's a zebra, and was cu..."),
        ("history is not a list but ", "b'zebra'"),
    ],
)
def test_a_reason_loses_its_quotation(kept, quotation):
    shared = without_quotations(kept + quotation)
    assert shared.startswith(kept)
    assert "zebra" not in shared


@pytest.mark.parametrize(
    "reason",
    [
        "the template leaves out message 2, whose role is 'function_response'",
        "the request has only the keys ['a', 'b']",
        "messages[2] is missing, and so is the assistant's turn",
        "history is not a list of [question, answer] pairs",
    ],
)
def test_a_reason_keeps_its_names(reason):
    assert without_quotations(reason) == reason


def test_the_manifest_quotes_nothing(tokenize):
    tokenize("--excerpts")
    with contextlib.closing(OutputFolder(Path("out"))) as folder:
        assert "zebra" not in json.dumps(folder.setting(SettingKey.REDUCED))


def test_the_answer_says_that_reasoning_is_left_out(tokenize, tokmill_cli):
    question, reply = dialogue("Who?", "He.")
    write_jsonl(Path("a.jsonl"), [{"messages": [question, reply | {"reasoning_content": "Hm."}]}])
    sentence = "The chat template leaves out reasoning in 1 sequence. To keep it, give --"
    assert sentence in " ".join(tokenize().stdout.split())
    assert sentence in report_of("out", tokmill_cli)
    assert "To keep the reasoning, give --" in tokenize("--json").stderr
