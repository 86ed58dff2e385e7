"""These tests hold conditions, duplicates and samples to what plain Python gives."""

import csv
import dataclasses
import operator
import random

import numpy as np
import pyarrow as pa
import pytest

import tokmill
from tests import files
from tests.files import write_bytes, write_jsonl, write_parquet
from tokmill.base.duplicate_keys import DuplicateKeys, Role
from tokmill.runner.job import Reduced, ReducingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.runner import run
from tokmill.runner.selection import Selection
from tokmill.runner.totals.summary import Summary
from tokmill.tasks.count import CountOptions
from tokmill.tasks.count.job import Count

OPERATORS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ROWS = [
    {"text": "x", "n": None if n % 9 == 4 else n // 3, "lang": ["de", "en", "fr"][n // 10]}
    for n in range(30)
]


def words(count):
    """Return a text of that many tokens."""
    return " ".join("x" * count)


@pytest.fixture(params=["parquet", "jsonl", "csv"])
def rows_file(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    if request.param == "parquet":
        return write_parquet(path, pa.Table.from_pylist(ROWS), row_group_size=4)
    if request.param == "jsonl":
        return write_jsonl(path, ROWS)
    lines = ["{text},{n},{lang}".format(**row).replace("None", "") for row in ROWS]
    return write_bytes(path, "\n".join(["text,n,lang", *lines]).encode())


@pytest.mark.parametrize("sign", OPERATORS)
def test_where(rows_file, sign):
    for column, value in (("n", 4), ("n", 4.5), ("lang", "en")):
        result = tokmill.count(rows_file, where=f"{column} {sign} {value}")
        cells = enumerate(row[column] for row in ROWS)
        wanted = [n for n, cell in cells if cell is not None and OPERATORS[sign](cell, value)]
        assert result.rows["_row"].to_pylist() == wanted
        assert result.summary["rows"] == len(wanted)
        assert result.summary["filtered_rows"] == len(ROWS) - len(wanted)


def test_row_groups_and_partitions_that_cannot_pass_are_not_read(count, tmp_path, monkeypatch):
    for team in "ab":
        write_parquet(
            tmp_path / f"in/team={team}/a.parquet", pa.Table.from_pylist(ROWS), row_group_size=10
        )
    decoded = []
    drawn = Selection.drawn

    def counting(selection, batch, draw):
        decoded.append(len(batch))
        return drawn(selection, batch, draw)

    monkeypatch.setattr(Selection, "drawn", counting)
    summary = count("in", "--where", "team=b", "--where", "lang = en").summary
    assert (summary["rows"], summary["filtered_rows"]) == (10, 50)
    assert sum(decoded) == 10


def test_since_and_until_are_half_open_in_the_zone(count, tmp_path):
    times = ["2026-02-28T14:59:59Z", "2026-02-28T15:00Z", "2026-03-01 23:59", "2026-03-02", None]
    write_jsonl(tmp_path / "a.jsonl", [{"text": words(2**n), "at": t} for n, t in enumerate(times)])
    span = ("a.jsonl", "--since", "2026-03-01", "--until", "2026-03-02", "--timezone", "asia/tokyo")
    assert count(*span, "--time-column", "at").summary["totals"]["tokens"] == 6
    count(*span).refused(2, "--time-column")
    count(*span, "--time-column", "when").refused(2, "no column when")
    count("a.jsonl", "--time-column", "at", "--since", "soon").refused(2, "--since", "soon")


def test_conditions_that_cannot_be_meant(count, rows_file):
    count(rows_file, "--where", "n > 1 and lang = en").refused(2, "one condition")
    count(rows_file, "--where", "language = en").refused(2, "no column language", "--where")
    count(rows_file, "--where", "lang > 3").refused(1, "row 0", "cannot be compared")


def change_a_file(rng, folder, rows_by_file):
    """Remove a file, or write one anew with random keys in the columns `a` and `b`."""
    name = rng.choice(["1.jsonl", "2.parquet", "3.jsonl", "4.jsonl"])
    if name in rows_by_file and len(rows_by_file) > 1 and rng.random() < 0.4:
        (folder / name).unlink()
        del rows_by_file[name]
        return
    rows = [
        {"text": words(rng.randint(1, 9)), "a": rng.choice([1, 2, 11, None]), "b": b}
        for b in rng.choices(["", "1", "1,", "long" * 20, "long" * 20 + "er"], k=12)
    ]
    rows_by_file[name] = rows
    if name.endswith("jsonl"):
        write_jsonl(folder / name, rows)
    else:
        write_parquet(folder / name, pa.Table.from_pylist(rows))


def tokens_unless_duplicate(rows):
    """Return each row's tokens, or None if a later row has its key. A null key never repeats."""
    last_with_key = {(row["a"], row["b"]): index for index, row in enumerate(rows)}
    sizes = []
    for index, row in enumerate(rows):
        counts = row["a"] is None or last_with_key[row["a"], row["b"]] == index
        sizes.append(len(row["text"].split()) if counts else None)
    return sizes


@pytest.mark.parametrize("bytes_in_memory", [1 << 30, 999], ids=["in memory", "on disk"])
def test_unique_by_across_files_and_reruns(
    count, tmp_path, small_shards, monkeypatch, bytes_in_memory
):
    monkeypatch.setattr("tokmill.runner.reducing.shared_keys.BYTES_IN_MEMORY", bytes_in_memory)
    rng = random.Random(1)
    rows_by_file = {}
    options = ("--unique-by", "a", "--unique-by", "b", "--group-by", "a", "--missing", "drop")
    for _ in range(8):
        change_a_file(rng, tmp_path / "in", rows_by_file)
        rows = [row for name in sorted(rows_by_file) for row in rows_by_file[name]]
        sizes = tokens_unless_duplicate(rows)
        summary = count("in", "-o", "out", *options).summary
        stored = files.stored_rows(tmp_path / "out").to_pydict()
        assert stored["tokens"] == sizes
        assert stored["_status"] == ["duplicate" if size is None else "ok" for size in sizes]
        assert (summary["rows"], summary["duplicate_rows"]) == (len(rows), sizes.count(None))
        assert summary["totals"]["tokens"] == sum(filter(None, sizes))
        assert summary["percentiles"]["tokens"]["max"] == max(filter(None, sizes))
        assert files.figures(summary) == files.figures(count("in", *options).summary)


def test_a_key_is_one_key_in_every_format_and_in_a_ledger(count, tmp_path):
    arguments = ("in/*.*", "-o", "out", "--unique-by", "id", "--missing", "keep")
    write_parquet(tmp_path / "in/a.parquet", {"text": ["x", "x"], "id": [7, 8]})
    assert count(*arguments).summary["duplicate_rows"] == 0
    (tmp_path / "in/a.parquet").unlink()
    write_jsonl(tmp_path / "in/b.jsonl", [{"text": "x", "id": 7.0}, {"text": "x", "id": "08"}])
    write_bytes(tmp_path / "c.csv", b"id,text\n8,x\n")
    assert count(*arguments, "c.csv").summary["duplicate_rows"] == 2


def test_repeats_stay_out_of_token_files(tokmill_cli, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ["a", "b", "a"])
    command = ("tokenize", path, "--unique-by", "text", "--format", "bin", "-o", tmp_path / "out")
    for _ in range(2):
        assert tokmill_cli(*command, "-t", "r50k_base").status == 0
        assert np.fromfile(tmp_path / "out/tokens.bin", "<u2").tolist() == [65, 64]
        (tmp_path / "out/tokens.bin").write_bytes(b"A")  # as when a copy was cut short


class SpansSummary(Summary, kw_only=True):
    last: int


class Spans(Count, ReducingJob):
    """This job has duplicate keys, and gives each row the tokens of all that count up to it."""

    def __init__(self, options):
        super().__init__(options)
        self._metrics = Metrics(
            [
                Metric("tokens", pa.int64(), summed=True, reduce_input=True),
                Metric("bytes", pa.int64(), summed=True),
                Metric("so_far", pa.int64(), summed=True, reduced=True),
            ]
        )

    def bind(self, inputs, earlier):
        spec = super().bind(inputs, earlier)
        return dataclasses.replace(spec, optional_columns=("id", "parent"), has_duplicate_keys=True)

    def measure(self, batch):
        measured = super().measure(batch)
        ids = batch.text("id")
        ranks = measured.metrics["tokens"].to_numpy()
        measured.duplicate_keys = [
            DuplicateKeys(Role.SAME, ids, ranks),
            DuplicateKeys(Role.COVERED, ids),
            DuplicateKeys(Role.COVERS, batch.text("parent")),
        ]
        return measured

    def reduce(self, read_input, folder):
        tokens = np.array([n or 0 for batch in read_input() for n in batch["tokens"].to_pylist()])
        return Reduced({"last": int(tokens.sum())}, {"so_far": pa.array(tokens.cumsum())})

    def summarise(self, totals):
        return SpansSummary(**totals.common_fields(), groups=[], **totals.reduced_figures)


def test_a_jobs_own_duplicate_keys_and_reduced_metrics(tmp_path):
    spans = [("top", None, 16), ("a", "top", 4), ("a", "top", 2), ("b", "top", 1)]
    for number, (name, parent, size) in enumerate(spans):
        write_jsonl(
            tmp_path / f"in/{number}.jsonl", [{"text": words(size), "id": name, "parent": parent}]
        )
        result = run(
            Spans(CountOptions(inputs=tmp_path / "in", out=tmp_path / "out", budget="so_far=8"))
        )
    assert result.rows["so_far"].to_pylist() == [None, 4, None, 5]
    assert result.summary["last"] == 5
    assert result.summary["over_budget"][0]["value"] == 9


def test_a_sample_reads_few_row_groups_and_its_interval_holds(tmp_path):
    rng = np.random.default_rng(1)
    # Rows of one row group are alike in size, as in a real corpus.
    scale_of_group = np.repeat(rng.lognormal(1, 1, 300), 40)
    sizes = np.ceil(scale_of_group * rng.lognormal(0, 1, len(scale_of_group))).astype(int)
    path = write_parquet(
        tmp_path / "a.parquet", {"text": list(map(words, sizes))}, row_group_size=40
    )
    results = [tokmill.count(path, sample="5%", seed=seed, workers=1) for seed in range(30)]
    estimates = [result.summary["estimated_totals"]["tokens"] for result in results]
    assert sum(estimate["low"] <= sizes.sum() <= estimate["high"] for estimate in estimates) >= 26
    assert np.median([estimate["high"] / estimate["low"] for estimate in estimates]) < 1.8
    assert len({row // 40 for row in results[0].rows["_row"].to_pylist()}) < 50
    assert tokmill.count(path, sample=0.05, workers=2).rows == results[0].rows
    whole = tokmill.count(path, sample=1).summary["estimated_totals"]["tokens"]
    assert set(whole.values()) == {sizes.sum()}


def test_several_columns_and_tokenizers(count, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"q": "Größe", "a": "n"}, {"a": "zwölf"}, {"q": None}])
    summary = count("a.jsonl", "-c", "q", "-c", "a", "-t", "r50k_base", "-t", "gpt-4o").summary
    old = sum(len(tokmill.get_encoding("r50k_base").encode(t)) for t in ("Größe", "n", "zwölf"))
    assert (summary["totals"], summary["null_rows"]) == ({"tokens": old, "bytes": 14}, 1)
    new = files.tokens("Größe", "n", "zwölf")
    compared = [
        (entry["name"], entry["totals"]["tokens"], entry["bytes_per_token"])
        for entry in summary["tokenizers"]
    ]
    assert compared == [("r50k_base", old, 14 / old), ("o200k_base", new, 14 / new)]


def test_users_text_is_no_formula_in_csv_and_no_command_in_json(count, tmp_path):
    teams = ["=1+1", "@a", "b\x9b\u202e", " -2"]
    write_jsonl(tmp_path / "a.jsonl", [{"text": "x", "+team": team} for team in teams])
    ran = count("a.jsonl", "--group-by", "+team", "--csv", "groups.csv")
    assert ran.stdout.isascii()
    assert len(ran.summary["groups"]) == 4
    with (tmp_path / "groups.csv").open(encoding="utf-8", newline="") as file:
        rows = [(row["'+team"], row["tokens"], row["share"]) for row in csv.DictReader(file)]
    assert rows == [(name, "1", "0.25") for name in ("' -2", "'=1+1", "'@a", teams[2])]
