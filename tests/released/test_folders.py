"""Output folders that version 0.1.0 wrote still open, whole. The fixtures are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import files

FOLDERS = Path(__file__).parent / "format-1"
COMMANDS = {
    "count": "count --group-by team --group-by at:day --keep id --missing keep --on-bad-row skip",
    "tokenize": "tokenize --keep id --eos",
    "megatron": "tokenize --keep id --format megatron --eos -t r50k_base",
    "chat": "chat --time-column time --group-by team --group-by time:day --keep total_tokens "
    "--missing keep --on-bad-row skip",
    "drafts": "drafts --turns all --group-by team --drafter vllm-ngram:min=2,max=4,k=3|5 "
    "--drafter suffix",
    "drafts-sweep": "drafts --prompt-column prompt --reply-column reply",
    "logprobs": "logprobs --token-column token --against draft --top-k 3 --group-by team",
}
HOW_IT_RAN = ("format", "version", "started", "seconds", "shards", "files_without_input")


@pytest.fixture
def resume(name, tokmill_cli, tmp_path, monkeypatch):
    shutil.copytree(FOLDERS / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return lambda: tokmill_cli(*COMMANDS[name].split(), "in", "-o", "out", "--json").summary


def assert_kept(then, now, path="summary"):
    """Every key of `then` is in `now`, with its value. Later versions may add keys."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{path}.{key}"
            assert_kept(value, now[key], f"{path}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), path
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_kept(*pair, f"{path}.{index}")
    else:
        assert now == (pytest.approx(then, rel=1e-6) if isinstance(then, float) else then), path


@pytest.mark.parametrize("name", COMMANDS)
def test_it_reports_and_resumes_with_every_key_and_row(name, resume, tokmill_cli):
    then, out = FOLDERS / name / "out", Path("out")
    assert tokmill_cli("report", out).status == 0
    summary, stored = resume(), json.loads((then / "summary.json").read_text())
    assert set(HOW_IT_RAN) <= set(summary)
    assert_kept({key: stored[key] for key in stored if key not in HOW_IT_RAN}, summary)
    assert_kept(files.stored_rows(then).to_pylist(), files.stored_rows(out).to_pylist(), "rows")
    for path in then.glob("tokens.*"):
        assert (out / path.name).read_bytes() == path.read_bytes()
    assert tokmill_cli("report", out).status == 0
    assert resume()["shards"]["computed"] == 0


@pytest.mark.parametrize("name", ["count"])
def test_counts_take_in_a_new_file(resume):
    files.write_jsonl(Path("in/new.jsonl"), [{"text": "new", "team": "red", "at": "2026-03-02"}])
    summary = resume()
    assert (summary["shards"], summary["totals"]["tokens"]) == ({"computed": 1, "reused": 3}, 15)
    assert [summary[name] for name in ("rows", "null_rows", "rejected_rows")] == [7, 1, 1]
    assert files.by_key(summary) == {
        ("blue", "2026-03-01"): 5,
        ("red", "2026-02-28"): 4,
        ("red", "2026-03-01"): 2,
        ("red", "2026-03-02"): 4,
        (None, None): 0,
    }
    assert files.stored_rows(Path("out"))["id"].to_pylist() == [1, 2, 3, 4, 5, None, None]


@pytest.mark.parametrize("name", ["megatron"])
def test_token_files_take_in_a_new_file(resume):
    files.write_jsonl(Path("in/c.jsonl"), ["owl"])
    assert resume()["shards"] == {"computed": 1, "reused": 2}
    then = np.fromfile(FOLDERS / "megatron/out/tokens.bin", "<u2").tolist()
    assert np.fromfile("out/tokens.bin", "<u2").tolist() == [*then, 4883, 50256]


@pytest.mark.parametrize("name", ["chat"])
def test_a_ledger_whose_input_is_gone_takes_in_a_new_file(resume):
    Path("in/live.jsonl").unlink()
    usage = {"prompt_tokens": 400, "completion_tokens": 0}
    row = {"model": "gpt-4o", "usage": usage, "time": "2026-03-03", "team": "red"}
    files.write_jsonl(Path("in/new.jsonl"), [row | {"total_tokens": 400}])
    summary = resume()
    assert (summary["rows"], summary["files_without_input"]) == (8, 2)
    assert summary["totals"]["cost_usd"] == 0.0094657
    kept = files.stored_rows(Path("out"))["total_tokens"].to_pylist()
    assert kept == [16, 2100, None, None, None, 18, None, 400]
