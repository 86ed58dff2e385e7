"""These tests run `logprobs` on tables of logits."""

import json
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import special, stats

from demo import logprobs_data
from tests.logits.rows import close_to
from tests.naive import logits as naive
from tests.tasks.logprobs_inputs import COLUMNS, COMPARING, DRAFT, MAIN, SOURCES, at_tokens

INF = math.inf


@pytest.fixture
def logprobs(tokmill_cli, tmp_path):
    """Give a function that runs the job on some columns. `logprobs.rows()` reads its output."""

    def run(columns, *options, name="in.parquet", as_json=True):
        path = tmp_path / name
        if name.endswith(".parquet"):
            pq.write_table(pa.table(columns), path)
        else:
            rows = zip(*columns.values(), strict=True)
            records = (dict(zip(columns, row, strict=True)) for row in rows)
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        output = ["--out", tmp_path / "out", "--overwrite"]
        if as_json:
            output.append("--json")
        return tokmill_cli("logprobs", path, *output, *options)

    def read_rows(kind="rows"):
        return pq.read_table(tmp_path / "out" / kind).to_pydict()

    run.rows = read_rows
    return run


def softmax(logits, temperature=1):
    return special.softmax(logits.astype(float) / temperature, axis=1)


@pytest.mark.parametrize("temperature", [1, 0.5])
def test_rows_and_figures_equal_scipy(logprobs, temperature):
    options = "--top-k", 3, "--group-by", "source", "--temperature", temperature
    summary = logprobs(COLUMNS, *COMPARING, *options).summary
    p = softmax(MAIN, temperature)
    q = softmax(DRAFT, temperature)
    order = np.argsort(-p, axis=1)
    top = np.take_along_axis(p, order[:, :3], 1)
    expected = {
        "logprob": np.log(at_tokens(p)),
        "rank": at_tokens(np.argsort(order)) + 1,
        "entropy": special.entr(p).sum(axis=1),
        "top_ids": order[:, :3],
        "top_logprobs": np.log(top),
        "kl": special.rel_entr(p, q).sum(axis=1),
        "top1_agree": p.argmax(axis=1) == q.argmax(axis=1),
        "accept_prob": np.minimum(p, q).sum(axis=1),
    }
    rows = logprobs.rows()
    assert list(rows) == ["_file", "_row", "_status", *expected]
    for name, values in expected.items():
        assert np.array(rows[name], float) == close_to(values.astype(float)), name

    assert [group["key"] for group in summary["groups"]] == [{"source": "a"}, {"source": "b"}]
    members = [slice(None), SOURCES == "a", SOURCES == "b"]
    for part, is_member in zip([summary, *summary["groups"]], members, strict=True):
        figures = {
            "perplexity": np.exp(-expected["logprob"][is_member].mean()),
            "against_perplexity": np.exp(-np.log(at_tokens(q))[is_member].mean()),
            "top1_accuracy": (expected["rank"][is_member] == 1).mean(),
            "top_k_accuracy": (expected["rank"][is_member] <= 3).mean(),
            "top_k_mass": top.sum(axis=1)[is_member].mean(),
            "mean_entropy": expected["entropy"][is_member].mean(),
            "mean_kl": expected["kl"][is_member].mean(),
            "median_kl": np.median(expected["kl"][is_member]),
            "p99_kl": np.quantile(expected["kl"][is_member], 0.99),
            "p999_kl": np.quantile(expected["kl"][is_member], 0.999),
            "top1_agreement": expected["top1_agree"][is_member].mean(),
            "mean_accept_prob": expected["accept_prob"][is_member].mean(),
        }
        assert {name: part[name] for name in figures} == close_to(figures)
    assert summary["percentiles"]["kl"]["max"] == close_to(expected["kl"].max())
    assert summary["mean_kl_error"] == close_to(stats.sem(expected["kl"]))
    assert summary["perplexity_error"] == close_to(
        summary["perplexity"] * stats.sem(expected["logprob"])
    )
    assert summary["warnings"] == []


def test_expected_tokens_equal_those_of_a_simulated_sampler(logprobs):
    steps = logprobs(COLUMNS, *COMPARING).summary["expected_tokens"]
    assert [step["draft_length"] for step in steps] == list(range(1, 17))
    pairs = list(zip(softmax(MAIN).tolist(), softmax(DRAFT).tolist(), strict=True))
    chance = random.Random(0)
    for length in (1, 4, 16):
        sizes = [
            len(naive.speculative_step(lambda: chance.choice(pairs), length, chance))
            for _ in range(10_000)
        ]
        standard_error = np.std(sizes) / math.sqrt(len(sizes))
        assert steps[length - 1]["tokens"] == pytest.approx(np.mean(sizes), abs=3 * standard_error)


@pytest.mark.parametrize(
    "column",
    [
        pa.array([[1, 2], None, [3, 1]], pa.list_(pa.float64())),
        pa.array([[1, 2], None, [3, 1]], pa.large_list(pa.float32())),
        pa.array([np.float16([1, 2]), None, np.float16([3, 1])], pa.list_(pa.float16())),
        pa.array([[0x3F80, 0x4000], [], [0x4040, 0x3F80]], pa.list_(pa.uint16())),
        pa.array([[1, 2], [9, 9], [3, 1]], pa.list_(pa.float32(), 2)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.float32([[1, 2], [9, 9], [3, 1]])),
    ],
    ids=lambda column: str(column.type),
)
@pytest.mark.parametrize("ids", [pa.uint8(), pa.int32(), pa.float64()], ids=str)
def test_every_kind_of_column(logprobs, column, ids):
    columns = {
        "out": pa.StructArray.from_arrays([column], ["x"]),
        "id": pa.array([1, None, 1], ids),
    }
    summary = logprobs(columns, "-c", "out.x", "--token-column", "id").summary
    assert (summary["null_rows"], summary["scored_rows"]) == (1, 2)
    assert logprobs.rows()["logprob"] == [close_to(-0.3132617), None, close_to(-2.126928)]
    assert logprobs.rows()["top_ids"] == [[1, 0], None, [0, 1]]


@pytest.mark.parametrize("name", ["in.parquet", "in.jsonl"])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"logits": [0, math.nan]}, "logits has NaN"),
        ({"logits": [INF, 0]}, "logits has +inf"),
        ({"logits": [-INF, -INF]}, "logits has nothing but -inf"),
        ({"logits": [None, 0]}, "logits has a null among its numbers"),
        ({"draft": [math.nan, 0]}, "draft has NaN"),
        ({"draft": [0, 0, 0]}, "logits has 2 logits and draft has 3"),
        ({"draft": [0], "token": 1}, "logits has 2 logits and draft has 1"),
        ({"token": 2}, "ids from 0 to 1, and the selected id is 2"),
        ({"token": -100}, "the selected id is -100"),
        ({"token": 0.5}, "token is not a token id but 0.5"),
    ],
)
def test_bad_rows(logprobs, name, bad, reason):
    good = {"logits": [0.0, 0.0], "draft": [0.0, 0.0], "token": 0}
    rows = [good, good | bad, good]
    columns = {key: [row[key] for row in rows] for key in good}
    logprobs(columns, *COMPARING, name=name).refused(1, name, "row 1", reason)
    summary = logprobs(columns, *COMPARING, "--on-bad-row", "skip", name=name).summary
    assert (summary["rejected_rows"], summary["perplexity"]) == (1, close_to(2))
    assert logprobs.rows()["kl"] == [0, None, 0]
    assert reason in logprobs.rows("rejected")["reason"][0]


@pytest.mark.parametrize(
    ("logits", "token", "reason"),
    [
        ("[1, 2]", 0, "is not a list of numbers"),
        ([[1, 2]], 0, "has [1, 2] among its numbers"),
        ([1, True], 0, "has True among"),
        ([1, 10**400], 0, "too large"),
        ([1, 2], "cat", "is not a token id but 'cat'"),
        ([1, 2], True, "is not a token id"),
        ([1, 2], 10**30, "is not a token id"),
    ],
)
def test_json_of_the_wrong_type(logprobs, logits, token, reason):
    ran = logprobs({"logits": [logits], "id": [token]}, "--token-column", "id", name="in.jsonl")
    ran.refused(1, "line 1", reason)


def test_rows_that_lack_something_are_null(logprobs):
    columns = {
        "logits": [[0.0, 0.0], None, [], [math.nan], [0.0], [0.0]],
        "draft": [[0.0, 0.0], [0.0], [0.0], [0.0], [0.0], None],
        "token": [1, 0, 0, -100, None, 0],
    }
    summary = logprobs(columns, *COMPARING, "--ignore-id", -100).summary
    assert (summary["null_rows"], summary["perplexity"]) == (5, close_to(2))
    assert logprobs.rows()["_status"] == ["ok"] + ["null"] * 5


@pytest.mark.parametrize("rows", [0, 2])
def test_with_no_row_scored_there_are_no_figures(logprobs, rows):
    columns = dict.fromkeys(["logits", "draft", "token"], pa.nulls(rows))
    summary = logprobs(columns, *COMPARING, "-t", "r50k_base").summary
    assert (summary["rows"], summary["perplexity"], summary["expected_tokens"]) == (rows, None, [])
    assert "No row was scored" in logprobs(columns, *COMPARING, as_json=False).stdout


def test_infinite_figures_are_null_in_json_and_explained(logprobs):
    columns = {"logits": [[0, -INF], [0, 0.0]], "draft": [[0, 0.0], [0, -INF]], "token": [1, 0]}
    summary = logprobs(columns, *COMPARING).summary
    assert summary["perplexity"] is None
    assert summary["mean_kl"] is None
    assert summary["totals"]["masked_tokens"] == summary["totals"]["infinite_kl_rows"] == 1
    assert logprobs.rows()["logprob"][0] == -INF
    shown = logprobs(columns, *COMPARING, as_json=False).stdout
    assert "Perplexity is infinite" in shown
    assert "KL is infinite in 1 rows" in shown
    assert logprobs(columns, *COMPARING, "--budget", "kl=1e9").status == 3


def test_a_perplexity_past_float64_is_infinite(logprobs):
    ran = logprobs({"logits": [[0, -1e9]], "id": [1]}, "--token-column", "id", as_json=False)
    assert "Perplexity is infinite over" in ran.stdout


def test_without_tokens_there_is_no_perplexity(logprobs):
    summary = logprobs({"logits": [[0.0, 0.0]]}, "--top-k", 0, "-t", "r50k_base").summary
    assert summary["totals"] == {"entropy": close_to(math.log(2))}
    assert "perplexity" not in summary
    rows = logprobs.rows()
    assert rows["logprob"] == rows["rank"] == rows["token_text"] == [None]
    assert rows["top_ids"] == rows["top_tokens"] == [[]]


def test_token_text_in_a_padded_vocabulary(logprobs):
    logits = np.zeros((2, 50_304), np.float32)
    logits[:, [31_373, 50_300]] = 2, 1
    columns = {"logits": list(logits), "token": [995, 50_301]}
    logprobs(columns, "--token-column", "token", "-t", "r50k_base", "--top-k", 3, "--keep", "token")
    assert logprobs.rows()["token_text"] == [" world", None]
    assert logprobs.rows()["top_tokens"] == [["hello", None, "!"]] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-c", "source"], "source is string, not a list of floats"),
        (["--against", "drafts"], "Name one with --against, such as draft"),
        (["--token-column", "draft"], "Name another with --token-column"),
        (["--temperature", "0"], "--temperature must be above 0"),
        (["--temperature", "nan"], "--temperature must be a finite number"),
        (["--ignore-id", "0"], "needs a --token-column"),
        (["--against", "gone.npy"], "no such file"),
    ],
)
def test_bad_usage(logprobs, options, words):
    logprobs(COLUMNS, *options).refused(2, words)


def test_the_terminal_lists_the_largest_groups_as_plain_text(logprobs):
    markup_and_escape = "[bold]\x1b[2J"
    sources = [str(number) for number in range(50)] + [markup_and_escape] * 10
    shown = logprobs(COLUMNS | {"source": sources}, "--group-by", "source", as_json=False).stdout
    assert "The 8 largest of 51 groups" in shown
    assert "[bold]\\x1b[2J" in shown
    assert "\x1b" not in shown


def test_the_example_finds_the_main_model_better(tokmill_cli, tmp_path):
    (tmp_path / "data").mkdir()
    logprobs_data.write(tmp_path / "data")
    config = shutil.copy(Path(__file__).parents[2] / "configs/compare-models.toml", tmp_path)
    shown = tokmill_cli("run", config).stdout
    summary = json.loads((tmp_path / "results/compare-models/summary.json").read_text())
    assert 1 < summary["perplexity"] < summary["against_perplexity"] < 256
    for group in summary["groups"]:
        assert f"{group['mean_accept_prob']:.2%}" in shown


def test_repeated_rows_are_in_no_figure(logprobs):
    with_ids = COLUMNS | {"id": range(60)}
    twice = {name: [*values, *values] for name, values in with_ids.items()}
    once = logprobs(COLUMNS, *COMPARING).summary
    summary = logprobs(twice, *COMPARING, "--unique-by", "id").summary
    for name in "scored_rows", "perplexity", "mean_kl", "mean_kl_error", "p99_kl":
        assert summary[name] == close_to(once[name]), name


@pytest.mark.parametrize(
    "name",
    [
        "mean_kl",
        "perplexity",
        "against_perplexity",
        "mean_entropy",
        "mean_top_k_mass",
        "top1_agreement",
    ],
)
def test_budgets_on_means(logprobs, name):
    summary = logprobs(COLUMNS, *COMPARING).summary
    value = summary["top_k_mass" if name == "mean_top_k_mass" else name]

    def run(relation, factor):
        return logprobs(COLUMNS, *COMPARING, "--budget", f"{name}{relation}{value * factor}")

    assert run("=", 0.999).status == 3
    assert run("=", 1.001).status == 0
    assert run(">=", 0.999).status == 0
    assert run(">=", 1.001).status == 3
    ran = run("=", 0.5)
    (over,) = ran.summary["over_budget"]
    assert (over["metric"], over["value"], over["kind"]) == (name, value, "mean")
    assert f"{name}, a mean, is" in ran.stderr


def test_a_budget_on_kl_is_on_the_sum_and_says_so(logprobs):
    ran = logprobs(COLUMNS, *COMPARING, "--budget", "kl=1")
    (over,) = ran.summary["over_budget"]
    assert (over["value"], over["kind"]) == (close_to(60 * ran.summary["mean_kl"]), "sum")
    assert "kl, a sum over the rows, is" in ran.stderr
    assert "For the mean, give --budget mean_kl" in ran.stderr
    logprobs(COLUMNS, "--budget", "mean_kl=1").refused(2, "The means are", "mean_entropy")


def test_a_budget_on_a_mean_for_each_group(logprobs):
    grouped = [*COMPARING, "--group-by", "source"]
    groups = logprobs(COLUMNS, *grouped).summary["groups"]
    low, high = sorted(groups, key=lambda group: group["mean_kl"])
    limit_between = (low["mean_kl"] + high["mean_kl"]) / 2
    budget = ["--budget", f"mean_kl={limit_between}", "--budget-per", "source"]
    (over,) = logprobs(COLUMNS, *grouped, *budget).summary["over_budget"]
    assert (over["key"], over["value"]) == (high["key"], high["mean_kl"])


LOGPROBS = special.log_softmax(MAIN, axis=1)
SORTED_LOGPROBS = -np.sort(-LOGPROBS)


@pytest.mark.parametrize("k", [1, 2, 5, 20])
@pytest.mark.parametrize(
    "options", [[], ["--token-column", "token"], ["--temperature", 0.5]], ids=str
)
def test_a_list_of_the_top_k_is_refused(logprobs, k, options):
    columns = COLUMNS | {"logits": list(SORTED_LOGPROBS[:, :k])}
    logprobs(columns, *options).refused(1, f"looks like the top {k} logprobs", f"--vocab-size {k}")
    assert logprobs(columns, "--vocab-size", k).summary["warnings"] == []


@pytest.mark.parametrize(
    "rows",
    [np.random.default_rng(0).permuted(SORTED_LOGPROBS[:, :3], axis=1), -np.sort(-MAIN)[:, :20]],
    ids=["logprobs in any order", "sorted logits"],
)
def test_what_may_be_a_list_of_the_top_k_gets_a_warning(logprobs, rows):
    ran = logprobs({"logits": list(rows)})
    assert "look like lists of the top K" in ran.summary["warnings"][0]
    assert ran.summary["warnings"][0] in ran.stderr


@pytest.mark.parametrize(
    "rows", [LOGPROBS, MAIN - 100, LOGPROBS.astype(np.float16), MAIN[:, :2], np.zeros((60, 70))]
)
def test_a_whole_vocabulary_gets_no_warning(logprobs, rows):
    assert logprobs({"logits": list(rows)}).summary["warnings"] == []


def test_the_logprobs_of_whole_replies_get_a_warning(logprobs):
    summary = logprobs({"logits": [[-0.1, -2.0, -0.3], [-0.5, -0.01]]}).summary
    assert "differ in their number of logits" in summary["warnings"][0]


def test_the_terminal_fits_one_screen(logprobs):
    options = *COMPARING, "--group-by", "source"
    shown = logprobs(COLUMNS | {"source": range(60)}, *options, as_json=False).stdout.splitlines()
    assert len(shown) <= 28
    assert max(map(len, shown)) <= 100
    verbose = logprobs(COLUMNS, *options, "--verbose", as_json=False).stdout
    assert "expected tokens per step" in verbose
