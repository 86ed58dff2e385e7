"""Output folders that releases wrote still open, whole. The fixtures are never made again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests import files

FOLDERS = Path(__file__).parent
COMMANDS = {
    "format-1/count": "count --group-by team --group-by at:day --keep id --missing keep "
    "--on-bad-row skip",
    "format-1/tokenize": "tokenize --keep id --eos",
    "format-1/megatron": "tokenize --keep id --format megatron --eos -t r50k_base",
    "format-1/chat": "chat --time-column time --group-by team --group-by time:day "
    "--keep total_tokens --missing keep --on-bad-row skip",
    "format-1/drafts": "drafts --turns all --group-by team "
    "--drafter vllm-ngram:min=2,max=4,k=3|5 --drafter suffix",
    "format-1/drafts-sweep": "drafts --prompt-column prompt --reply-column reply",
    "format-1/logprobs": "logprobs --token-column token --against draft --top-k 3 --group-by team",
    "format-2/count": "count -t o200k_base -t cl100k_base --group-by team --group-by at:day "
    "--keep id --unique-by id --where team!=green --missing keep --on-bad-row skip",
    "format-2/tokenize": "tokenize --keep id --eos --max-tokens 4 --overflow split",
    "format-2/megatron": "tokenize --format megatron --eos -t r50k_base --shuffle --validation 0.3",
    "format-2/labels": "tokenize --labels assistant -t model --excerpts",
    "format-2/chat": "chat --time-column time --group-by team --group-by time:day --breakdown "
    "--compare gpt-4o-mini --missing keep --on-bad-row skip",
    "format-2/cache": "cache --capacity 64 --capacity 1k --prompt-column prompt --group-by team",
    "format-2/cache-hosted": "cache --policy anthropic --time-column time",
    "format-2/drafts": "drafts --turns all --group-by team --drafter vllm-ngram:min=2,max=4,k=3|5 "
    "--drafter llamacpp-simple+llamacpp-mod --drafter vllm-suffix",
    "format-2/logprobs": "logprobs --token-column token --against draft --top-k 3 --group-by team",
    "format-2/logprobs-ledger": "logprobs --missing keep",
    "format-2/cache-ledger": "cache --turns all --map id=call --missing keep",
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
    for path in [*then.glob("*.bin"), *then.glob("*.idx")]:
        assert (out / path.name).read_bytes() == path.read_bytes()
    for path in then.glob("*.parquet"):
        assert pq.read_table(out / path.name).equals(pq.read_table(path))
    assert tokmill_cli("report", out).status == 0
    assert resume()["shards"]["computed"] == 0


@pytest.mark.parametrize("name", ["format-1/count"])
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


@pytest.mark.parametrize("name", ["format-1/megatron"])
def test_token_files_take_in_a_new_file(resume):
    files.write_jsonl(Path("in/c.jsonl"), ["owl"])
    assert resume()["shards"] == {"computed": 1, "reused": 2}
    then = np.fromfile(FOLDERS / "format-1/megatron/out/tokens.bin", "<u2").tolist()
    assert np.fromfile("out/tokens.bin", "<u2").tolist() == [*then, 4883, 50256]


@pytest.mark.parametrize("name", ["format-1/chat"])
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


@pytest.mark.parametrize("name", ["format-2/chat"])
def test_a_ledger_knows_a_call_of_a_file_that_is_gone(resume):
    (logged,) = [line for line in Path("in/live.jsonl").read_text().splitlines() if "msg_1" in line]
    Path("in/live.jsonl").unlink()
    usage = {"prompt_tokens": 400, "completion_tokens": 0}
    new = {"model": "gpt-4o", "usage": usage, "time": "2026-03-03", "team": "red"}
    files.write_jsonl(Path("in/new.jsonl"), [json.loads(logged), new])
    then = json.loads(Path("out/summary.json").read_text())["totals"]
    now = resume()["totals"]
    assert now["calls"] == then["calls"] + 1
    assert now["cost_usd"] == pytest.approx(then["cost_usd"] + 0.001, abs=1e-12)


@pytest.mark.parametrize("name", ["format-2/logprobs-ledger", "format-2/cache-ledger"])
@pytest.mark.parametrize("gone", ["a.jsonl", "b.jsonl"])
def test_a_ledger_knows_each_token_and_turn_of_a_call_that_is_gone(resume, gone):
    """Both files log the second call, which has two tokens or two turns."""
    then = json.loads(Path("out/summary.json").read_text())
    Path("in", gone).unlink()
    now = resume()
    assert (now["shards"]["computed"], now["duplicate_rows"]) == (1, 1)
    assert_kept(then["totals"], now["totals"])
