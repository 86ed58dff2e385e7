"""These tests run `logprobs` on .npy and .safetensors files, as inputs and as side dumps."""

import ast
import os
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import save_file
from scipy import special

from tests.logits.rows import close_to, stored_as
from tests.tasks.logprobs_inputs import COLUMNS, COMPARING, DRAFT, MAIN, TOKENS
from tokmill.inputs.cutting import dumps
from tokmill.inputs.formats import parquet

SIDE_DUMPS = ("--token-column", "tokens.npy", "--against", "draft.npy")


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Write the same rows in each format, to be read as several shards of several batches."""
    monkeypatch.chdir(tmp_path)
    for module in dumps, parquet:
        monkeypatch.setattr(module, "SHARD_BYTES", 7000)
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 7)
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
        ["main.npy", *SIDE_DUMPS],
        ["all.parquet", *SIDE_DUMPS],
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
    alone = logprobs("main.npy", *SIDE_DUMPS, "--workers", 1).summary
    together = logprobs("main.npy", *SIDE_DUMPS, "--workers", 4).summary
    assert alone["totals"] == together["totals"]
    head_of_dumps = logprobs("main.npy", *SIDE_DUMPS, "--head", 30).summary
    head_of_table = logprobs("all.parquet", *COMPARING, "--head", 30).summary
    assert head_of_dumps["totals"] == close_to(head_of_table["totals"])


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
    assert logprobs("main.npy", *SIDE_DUMPS, "-o", "out").summary[figure] != value
    assert logprobs("main.npy", *SIDE_DUMPS, "-o", "out").summary["shards"]["computed"] == 0
    before = Path(name).stat()
    np.save(name, contents)
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))  # to hide the change
    assert logprobs("main.npy", *SIDE_DUMPS, "-o", "out").summary[figure] == value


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
    arguments = "main.npy", *SIDE_DUMPS, "-t", "r50k_base"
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
    logprobs("main.npy", *SIDE_DUMPS).refused(1, "tokens.npy", shape, "main.npy", (3, 20))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["main.npy", "draft.npy", *SIDE_DUMPS], "names one dump, and there are 2 inputs"),
        (["main.npy", "--against", "*.npy"], "several dumps for one input"),
        (["main.npy", "--against", "all.safetensors:x"], "has no tensor x. Its tensors are: "),
        (["main.npy", "--against", "tokens.npy"], "uint16, not a list of floats"),
        (["main.npy", "--token-column", "draft.npy"], "not an id"),
        (["main.npy", "--token-column", "token"], "there is no column token"),
        (["only.safetensors", *SIDE_DUMPS], "there is no column logits. The columns are: scores"),
        (["in.jsonl", *SIDE_DUMPS], "must name a column"),
        (["main.npy.gz"], "Decompress it"),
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


# These are as Transformers has them: the logits at a position predict the id at the next.
BATCH = MAIN.reshape(3, 20, 70)
INPUT_IDS = np.roll(BATCH.argmax(axis=2), 1, axis=1)
SHIFT = "--token-column", "labels", "--shift"


def assert_scored(summary, is_scored):
    """Check which positions were scored. `is_scored` is by sequence, without its last position."""
    logprobs = special.log_softmax(BATCH[:, :-1].astype(float), axis=2)
    next_ids = INPUT_IDS[:, 1:, None]
    scored = np.take_along_axis(logprobs, next_ids, axis=2).squeeze(axis=2)[is_scored]
    assert (summary["rows"], summary["scored_rows"]) == (60, scored.size)
    assert summary["perplexity"] == close_to(np.exp(-scored.mean()))


@pytest.mark.parametrize(
    ("row_shape", "labels_shape"),
    [((3, 20), (3, 20)), ((60,), (3, 20)), ((3, 20), (60,)), ((1, 60), (3, 20, 1))],
)
@pytest.mark.parametrize("tokens", ["labels", "labels.npy"])
def test_a_shift_stays_within_each_sequence(logprobs, row_shape, labels_shape, tokens):
    ids = INPUT_IDS.reshape(labels_shape)
    save_file({"logits": BATCH.reshape(*row_shape, 70), "labels": ids}, "a.safetensors")
    np.save("labels.npy", ids.astype(np.uint16))
    summary = logprobs("a.safetensors", "--token-column", tokens, "--shift", "-o", "out").summary
    assert_scored(summary, np.ones((3, 19), bool))
    assert (summary["top1_accuracy"], summary["warnings"]) == (1, [])
    assert rows_in("out")["_status"].to_pylist() == (["ok"] * 19 + ["null"]) * 3


@pytest.mark.parametrize("labels_mark_padding", [True, False])
@pytest.mark.parametrize("is_side_dump", [True, False])
def test_padding_on_either_side_is_not_scored(logprobs, labels_mark_padding, is_side_dump):
    mask = np.ones((3, 20), np.int64)
    mask[0, :4] = 0
    mask[1, 15:] = 0
    logits = np.where(mask[..., None], BATCH, np.nan).astype(np.float32)
    labels = np.where(mask, INPUT_IDS, -100) if labels_mark_padding else INPUT_IDS
    save_file({"logits": logits, "labels": labels, "attention_mask": mask}, "a.safetensors")
    np.save("a.npy", logits)
    if is_side_dump:
        ran = logprobs("a.npy", "--token-column", "a.safetensors:labels", "--shift")
    else:
        ran = logprobs("a.safetensors", *SHIFT)
    assert_scored(ran.summary, (mask[:, 1:] & mask[:, :-1]) == 1)


def test_a_position_whose_own_label_is_masked_predicts_the_next(logprobs):
    is_reply = np.broadcast_to(np.arange(20) >= 8, (3, 20))
    save_file({"logits": BATCH, "labels": np.where(is_reply, INPUT_IDS, -100)}, "a.safetensors")
    assert_scored(logprobs("a.safetensors", *SHIFT).summary, is_reply[:, 1:])


@pytest.mark.parametrize(
    "boundaries",
    [
        {"position_ids": np.tile(np.r_[0:12, 0:8], (3, 1))},
        {"position_ids": np.r_[0:12, 0:8][None]},
        {"attention_mask": np.tile(np.repeat([1, 2], [12, 8]), (3, 1))},
    ],
)
def test_a_shift_stays_within_packed_sequences(logprobs, boundaries):
    save_file({"logits": BATCH, "labels": INPUT_IDS, **boundaries}, "a.safetensors")
    is_scored = np.broadcast_to(np.arange(19) != 11, (3, 19))
    assert_scored(logprobs("a.safetensors", *SHIFT).summary, is_scored)


def test_a_shift_too_few_or_too_many_gets_a_warning(logprobs):
    save_file({"logits": BATCH, "labels": INPUT_IDS, "next": BATCH.argmax(2)}, "a.safetensors")
    assert "give --shift" in logprobs("a.safetensors", "--token-column", "labels").stderr
    twice = logprobs("a.safetensors", "--token-column", "next", "--shift")
    assert "leave --shift out" in twice.stderr


def test_dumps_of_different_batches_are_refused(logprobs):
    mask = np.tile(np.arange(20) < 15, (3, 1))

    def save(name, input_ids):
        save_file({"logits": BATCH, "input_ids": input_ids, "attention_mask": mask}, name)

    def against(other_ids):
        save("a.safetensors", INPUT_IDS)
        save("b.safetensors", other_ids)
        return logprobs("a.safetensors", "--against", "b.safetensors")

    padded_with_another_id = np.where(mask, INPUT_IDS, 0)
    assert against(padded_with_another_id).summary["mean_kl"] == 0
    with_another_sequence = INPUT_IDS.copy()
    with_another_sequence[1] += 1
    against(with_another_sequence).refused(1, "input_ids, first in row 20")


def test_what_cannot_be_shifted(logprobs):
    on_a_table = logprobs("all.parquet", "--token-column", "token", "--shift")
    on_a_table.refused(2, "where a sequence ends")
    logprobs("main.npy", "--shift").refused(2, "needs a --token-column")
    logprobs("all.safetensors", *SHIFT).refused(2, "there is no column labels")
    save_file({"logits": BATCH, "labels": INPUT_IDS, "attention_mask": np.ones(7)}, "a.safetensors")
    logprobs("a.safetensors", *SHIFT).refused(1, "attention_mask has shape (7,)")
    two_masks = np.ones((3, 20, 2), np.int64)
    save_file({"logits": BATCH, "labels": INPUT_IDS, "attention_mask": two_masks}, "a.safetensors")
    logprobs("a.safetensors", *SHIFT).refused(1, "one number in attention_mask", (3, 20, 2))


def test_vocabularies_that_are_padded_differently(logprobs):
    for name, logits, padding in ("main", MAIN, 26), ("draft", DRAFT, 58):
        np.save(f"{name}.npy", np.pad(logits, [(0, 0), (0, padding)], constant_values=9))
    logprobs("main.npy", *SIDE_DUMPS).refused(1, "96 logits", "128", "--vocab-size")
    expected = logprobs("all.parquet", *COMPARING, "-o", "expected").summary
    summary = logprobs("main.npy", *SIDE_DUMPS, "--vocab-size", 70, "-o", "out").summary
    assert summary["totals"] == close_to(expected["totals"])
    assert rows_in("out") == rows_in("expected")
    logprobs("main.npy", *SIDE_DUMPS, "--vocab-size", 100).refused(
        1, "96 logits, and --vocab-size is"
    )
    logprobs("main.npy", *SIDE_DUMPS, "--vocab-size", 3).refused(1, "has ids from 0 to 2")


@pytest.mark.parametrize("before", [[], ["main.npy", "--against"], ["main.npy", "--token-column"]])
def test_a_pickle_is_refused_with_the_line_that_converts_it(logprobs, before):
    Path("it's; a.pt").write_bytes(b"PK")
    ran = logprobs(*before, "it's; a.pt")
    ran.refused(2, "Convert it: python -c")
    _, _, command = ran.stderr.partition("Convert it: ")
    *_, code, source, target = shlex.split(command)
    assert (Path(source).name, Path(target).name) == ("it's; a.pt", "it's; a.safetensors")
    assert "weights_only=True" in ast.unparse(ast.parse(code))
