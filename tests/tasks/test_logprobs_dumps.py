import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file

from tests.logits.rows import close_to, stored_as
from tests.tasks.test_logprobs import COLUMNS, COMPARING, DRAFT, MAIN, TOKENS
from tokmill.inputs.cutting import dumps
from tokmill.inputs.formats import parquet
from tokmill.tasks.logprobs.job import Logprobs

SIDES = "--token-column", "tokens.npy", "--against", "draft.npy"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The same rows in each format, read as several shards of several batches."""
    monkeypatch.chdir(tmp_path)
    for module in dumps, parquet:
        monkeypatch.setattr(module, "SHARD_BYTES", 7000)
    monkeypatch.setattr(Logprobs, "batch_rows", 7)
    pq.write_table(pa.table(COLUMNS), "all.parquet", row_group_size=25)
    np.save("main.npy", MAIN.reshape(3, 20, 70))
    np.save("draft.npy", DRAFT)
    np.save("tokens.npy", TOKENS.reshape(3, 20).astype(np.uint16))
    save_file({"logits": MAIN, "draft": DRAFT, "token": TOKENS}, "all.safetensors")
    save_file({"scores": DRAFT}, "only.safetensors")


@pytest.fixture
def logprobs(tokmill_cli):
    return lambda *arguments: tokmill_cli("logprobs", *arguments, "--json")


def rows_in(folder):
    return pq.read_table(f"{folder}/rows").sort_by("_row").drop_columns("_file")


@pytest.mark.parametrize(
    "arguments",
    [
        ["all.safetensors", *COMPARING],
        ["main.npy", *SIDES],
        ["all.parquet", *SIDES],
        ["main.npy", "--token-column", "all.safetensors", "--against", "only.safetensors"],
        ["all.parquet", "--token-column", "token", "--against", "all.safetensors:draft"],
    ],
)
def test_dumps_give_what_parquet_gives(logprobs, arguments):
    expected = logprobs("all.parquet", *COMPARING, "--out", "expected").summary
    summary = logprobs(*arguments, "--out", "out").summary
    assert summary["shards"]["computed"] > 1
    assert summary["totals"] == pytest.approx(expected["totals"], rel=1e-12)
    assert rows_in("out") == rows_in("expected")


def test_workers_change_nothing_and_head_cuts_every_dump(logprobs):
    alone, together = (logprobs("main.npy", *SIDES, "--workers", n).summary for n in (1, 4))
    assert alone["totals"] == together["totals"]
    trials = (
        logprobs(*a, "--head", 30) for a in (["main.npy", *SIDES], ["all.parquet", *COMPARING])
    )
    assert next(trials).summary["totals"] == close_to(next(trials).summary["totals"])


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
def test_a_model_against_its_rounded_copy(logprobs, kind):
    np.save("rounded.npy", stored_as(MAIN, kind))
    summary = logprobs("main.npy", "--against", "rounded.npy").summary
    assert 0 < summary["mean_kl"] < 1e-3
    assert 0.99 < summary["mean_accept_prob"] < 1


@pytest.mark.parametrize(
    ("name", "contents", "figure", "value"),
    [("draft.npy", MAIN, "mean_kl", 0), ("tokens.npy", MAIN.argmax(axis=1), "top1_accuracy", 1)],
)
def test_a_changed_side_dump_is_never_reused(logprobs, name, contents, figure, value):
    np.save(name, np.roll(contents, 1))
    assert logprobs("main.npy", *SIDES, "-o", "out").summary[figure] != value
    assert logprobs("main.npy", *SIDES, "-o", "out").summary["shards"]["computed"] == 0
    before = Path(name).stat()
    np.save(name, contents)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert logprobs("main.npy", *SIDES, "-o", "out").summary[figure] == value


def test_folders_are_paired_by_name(logprobs):
    for folder, values in {"main": MAIN, "draft": DRAFT, "ids": TOKENS}.items():
        Path(folder, "sub").mkdir(parents=True)
        np.save(f"{folder}/a.npy", values[:10])
        save_file({"logits": values[10:]}, f"{folder}/sub/a.safetensors")
    arguments = "main", "--against", "draft/", "--token-column", "./ids", "-o", "out"
    expected = logprobs("all.parquet", *COMPARING).summary["totals"]
    assert logprobs(*arguments).summary["totals"] == close_to(expected)
    np.save("draft/a.npy", MAIN[:10])
    assert logprobs(*arguments).summary["shards"] == {"computed": 1, "reused": 3}
    Path("draft/a.npy").unlink()
    logprobs(*arguments).refused(2, "has no a.npy or a.safetensors")


def test_one_dump_can_hold_both_the_tokens_and_the_other_logits(logprobs):
    sides = "--token-column", "all.safetensors", "--against", "all.safetensors"
    summary = logprobs("main.npy", *sides).summary
    assert summary["perplexity"] == summary["against_perplexity"]
    assert summary["options"]["against"] == str(Path("all.safetensors").absolute())


def test_a_cluster_reads_side_dumps(logprobs):
    distributed = pytest.importorskip("distributed")
    arguments = "main.npy", *SIDES, "-t", "r50k_base"
    settings = {"n_workers": 1, "host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(processes=False, **settings) as cluster:
        summary = logprobs(*arguments, "--scheduler", cluster.scheduler_address).summary
    assert summary["totals"] == logprobs(*arguments).summary["totals"]


def test_a_job_file_finds_dumps_beside_it(tokmill_cli, monkeypatch, tmp_path):
    settings = 'inputs = "main.npy"\nagainst = "all.safetensors:logits"\njson = true'
    Path("jobs.toml").write_text(f'[[job]]\ncommand = "logprobs"\n{settings}')
    monkeypatch.chdir(tmp_path.parent)
    assert tokmill_cli("run", tmp_path / "jobs.toml").summary["mean_accept_prob"] == 1


@pytest.mark.parametrize("shape", [(59,), (61,), (20, 3), (0,)])
def test_tokens_that_do_not_line_up_are_refused(logprobs, shape):
    np.save("tokens.npy", np.zeros(shape, int))
    logprobs("main.npy", *SIDES).refused(1, "tokens.npy", shape, "main.npy", (3, 20))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["main.npy", "draft.npy", *SIDES], "names one dump, and there are 2 inputs"),
        (["main.npy", "--against", "*.npy"], "several dumps for one input"),
        (["main.npy", "--against", "all.safetensors:x"], "has no tensor x. Its tensors are: "),
        (["main.npy", "--against", "tokens.npy"], "uint16, not a list of floats"),
        (["main.npy", "--token-column", "draft.npy"], "not an id"),
        (["main.npy", "--token-column", "token"], "there is no column token"),
        (["only.safetensors", *SIDES], "there is no column logits. The columns are: scores"),
        (["in.jsonl", *SIDES], "must name a column"),
        (["main.npy.gz"], "Unpack it"),
    ],
)
def test_bad_usage(logprobs, arguments, words):
    Path("in.jsonl").write_text('{"logits": [1]}')
    Path("main.npy.gz").touch()
    logprobs(*arguments).refused(2, words)


@pytest.mark.parametrize("shape", [(0, 70), (0,), (3, 0)])
def test_an_empty_dump_has_no_rows(logprobs, shape):
    np.save("main.npy", np.zeros(shape, np.float32))
    assert logprobs("main.npy", "-o", "out").summary["rows"] == 0
