"""A mix has each source's share of its tokens, evenly drawn and interleaved."""

import collections
import itertools
import math
import random
import shutil
from fractions import Fraction
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tokmill
from tests.files import json_lines, snapshot, write_jsonl, write_parquet
from tests.oracles import ROOT, tiktoken_encoding
from tests.tasks.test_tokenize import documents_of, read_megatron
from tests.training.models import write_model
from tests.training.test_files import documents_in, written
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.training import rounding, token_files

SHARES = {"web": 0.6, "code": 0.4}
FLAGS = ("--mix=source", "--share=web=0.6", "--share=code=40%")
LONGEST = 25  # tokens in a document of `corpus`


def corpus(**rows_by_source):
    """Each document starts with its source and its number."""
    rng = random.Random(0)
    return [
        {"text": f"{source} {number}" + " word" * rng.randrange(20), "source": source}
        for source, rows in rows_by_source.items()
        for number in range(rows)
    ]


ROWS = corpus(web=900, code=60)


def source_of(text):
    return text.split()[0]


def tokens_by_source(texts):
    oracle = tiktoken_encoding("o200k_base")
    tokens = collections.Counter()
    for text in texts:
        tokens[source_of(text)] += len(oracle.encode(text))
    return tokens


def trained_on(out="out"):
    return documents_in(*Path(out).glob("train*.parquet"))


def tokens_in(summary):
    return {source["value"]: source["tokens"] for source in summary["mix"]}


@pytest.fixture
def mix(tokmill_cli, tmp_path, monkeypatch):
    """This runs the command on the folder `in`, which starts with ROWS."""
    monkeypatch.chdir(tmp_path)
    write_jsonl(Path("in/a.jsonl"), ROWS)
    return lambda *more, out="out": tokmill_cli("tokenize", "in", "-o", out, *more)


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr("tokmill.training.sorting._SORTED_BYTES", 3000)
    monkeypatch.setattr("tokmill.training.mixing._COPIES_AT_ONCE", 50)
    monkeypatch.setattr("tokmill.training.mixing._TOKENS_AT_ONCE", 300)


@pytest.mark.parametrize("total", [300, 5000, 50_000])
def test_shares_epochs_and_order(mix, total):
    summary = mix(*FLAGS, f"--total-tokens={total}", "--json").summary
    texts = trained_on()
    drawn = tokens_by_source(texts)
    available = tokens_by_source(row["text"] for row in ROWS)
    assert summary["mix"] == [
        {"value": name, "tokens": drawn[name], "epochs": drawn[name] / available[name]}
        for name in SHARES
    ]
    assert all(abs(drawn[name] - part * total) < LONGEST for name, part in SHARES.items())
    assert abs(drawn.total() - total) < LONGEST

    copies = collections.Counter(texts)
    for row in ROWS:
        epochs = drawn[row["source"]] / available[row["source"]]
        assert copies[row["text"]] in (math.floor(epochs), math.ceil(epochs))

    so_far = collections.Counter()
    for text in texts:
        so_far += tokens_by_source([text])
        assert abs(so_far["web"] - 0.6 * so_far.total()) <= LONGEST


@pytest.mark.parametrize("total", [1, 100, 1000, 20_000])
def test_many_small_sources_keep_the_total(mix, total):
    rows = corpus(big=300, **{f"s{number}": 1 for number in range(300)})
    write_jsonl(Path("in/a.jsonl"), rows)
    summary = mix("--mix=source", f"--total-tokens={total}", "--json").summary
    texts = trained_on()
    drawn = tokens_by_source(texts)
    available = tokens_by_source(row["text"] for row in rows)
    assert tokens_in(summary) == {name: drawn[name] for name in available}
    assert texts
    assert abs(drawn.total() - total) < LONGEST
    for name, tokens in available.items():
        assert abs(drawn[name] - total * tokens / available.total()) < LONGEST
    if total == 20_000:  # The small sources are spread over the whole mix.
        first_tenth = tokens_by_source(texts[: len(texts) // 10])
        assert 0.4 < first_tenth["big"] / first_tenth.total() < 0.6


def test_rounding_favours_neither_long_nor_short_sequences():
    rng = random.Random(0)
    sizes = [(Fraction(1, 3), 1), (Fraction(90), 900), (Fraction(7), 10), (Fraction(20), 50)] * 2
    times_taken = collections.Counter()
    for _ in range(3000):
        parts = [rounding.Part(wanted, tokens, rng.random()) for wanted, tokens in sizes]
        is_taken = rounding.rounded_up(parts, rng.random())
        times_taken.update(itertools.compress(range(len(parts)), is_taken))
    for index, (wanted, tokens) in enumerate(sizes):
        assert times_taken[index] / 3000 == pytest.approx(wanted / tokens, abs=0.03)


def test_the_order_of_the_shares_decides_nothing(mix):
    write_jsonl(Path("in/a.jsonl"), corpus(**{f"s{number}": 2 for number in range(20)}))
    shares = [f"--share=s{number}=5%" for number in range(20)]
    mix("--mix=source", "--total-tokens=150", *shares)
    mix("--mix=source", "--total-tokens=150", *reversed(shares), out="reversed")
    assert written(Path("out")) == written(Path("reversed"))


def test_folders_that_are_given_one_by_one_are_told_of_their_parent(mix, tokmill_cli):
    for name in ("web", "code"):
        write_jsonl(Path(f"data/{name}/{name}.jsonl"), [name])
    command = ("tokenize", "data/web", "data/code", "-o", "out", "--mix=_dir")
    tokmill_cli(*command, *FLAGS[1:]).refused(2, "their parent folder")


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_copies_are_not_side_by_side_and_epochs_differ(rows, tmp_path):
    table = pa.Table.from_pylist(corpus(web=rows))
    tokmill.tokenize(table, mix="source", total_tokens="20k", out=tmp_path)
    texts = trained_on(tmp_path)
    assert all(one != other for one, other in itertools.pairwise(texts))
    epochs = {tuple(texts[start : start + rows]) for start in range(0, len(texts) - rows, rows)}
    assert all(len(set(epoch)) == rows for epoch in epochs)
    assert len(epochs) > 1 or rows == 2


def test_every_row_is_as_likely_to_be_drawn(mix):
    numbers = []
    for seed in range(12):
        mix("--mix=source", "--share=web=1", "--total-tokens=2k", f"--seed={seed}")
        numbers += [int(text.split()[1]) for text in trained_on()]
    by_third = collections.Counter(number // 300 for number in numbers)
    by_parity = collections.Counter(number % 2 for number in numbers)
    assert max(by_third.values()) < 1.2 * min(by_third.values())
    assert max(by_parity.values()) < 1.15 * min(by_parity.values())
    assert len(set(numbers)) > 750


def test_a_larger_mix_has_all_that_a_smaller_one_has(mix):
    mix(*FLAGS, "--total-tokens=3k")
    smaller = collections.Counter(trained_on())
    mix(*FLAGS, "--total-tokens=9k")
    assert smaller < collections.Counter(trained_on())


def test_the_bytes_depend_on_neither_workers_nor_batches_nor_memory(mix, request):
    Path("in/a.jsonl").unlink()
    write_parquet(Path("in/a.parquet"), pa.Table.from_pylist(ROWS), row_group_size=50)
    flags = (*FLAGS, "--total-tokens=30k", "--shard-tokens=9000", "--format=megatron")
    mix(*flags, "--workers=1", out="usual")
    request.getfixturevalue("small_shards")
    request.getfixturevalue("little_memory")
    mix(*flags, "--workers=3", "--shuffle")
    assert len(written(Path("out"))) == 8
    assert written(Path("out")) == written(Path("usual"))


def test_a_run_that_is_killed_as_it_writes_is_taken_up(mix, monkeypatch):
    def kill(*_):
        raise SystemExit(137)

    flags = (*FLAGS, "--total-tokens=9k", "--format=bin", "--json")
    with monkeypatch.context() as patch:
        patch.setattr(token_files, "_write_ids", kill)
        assert mix(*flags).status == 137
    assert mix(*flags).summary["shards"]["computed"] == 0
    mix(*flags, out="clean")
    assert written(Path("out")) == written(Path("clean"))


def test_every_format_has_the_same_mix(mix):
    for name in ("parquet", "megatron", "bin"):
        mix(*FLAGS, "--total-tokens=9k", "--eos", f"--format={name}", out=name)
    sequences = pq.read_table("parquet/train.parquet")["ids"].to_pylist()
    assert documents_of(read_megatron(Path("megatron"))) == sequences
    assert Path("bin/tokens.bin").read_bytes() == Path("megatron/tokens.bin").read_bytes()


@pytest.mark.parametrize("order", [[], ["--shuffle"]])
def test_validation_is_as_without_a_mix_and_is_never_drawn(mix, order):
    mix("--validation=20%", *order, out="plain")
    mix("--validation=20%", *order, *FLAGS, "--total-tokens=50k")
    assert written(Path("out"))["val.parquet"] == written(Path("plain"))["val.parquet"]
    assert set(trained_on()) == set(trained_on("plain"))


def test_rows_that_do_not_count_are_never_drawn(mix):
    rows = [{"text": text, "source": "web"} for text in ("a", "b", "b", "", None, "c " * 99, 7)]
    write_jsonl(Path("in/a.jsonl"), rows)
    flags = ("--unique-by=text", "--max-tokens=9", "--on-bad-row=skip", "--total-tokens=10")
    summary = mix("--mix=source", *flags, "--json").summary
    assert collections.Counter(trained_on()) == {"a": 5, "b": 5}
    assert summary["mix"] == [{"value": "web", "tokens": 10, "epochs": 5}]


def test_conversations_are_drawn_with_their_labels_and_without_rejected_replies(mix):
    pairs = [
        {"prompt": f"Who is {number}?", "chosen": "Good.", "rejected": "Bad.", "source": source}
        for number, source in enumerate(["web", "code"] * 5)
    ]
    write_jsonl(Path("in/a.jsonl"), pairs)
    flags = ("--labels=assistant", "-t", write_model(Path("model")), "--json")
    mix(*flags)
    chosen = pq.read_table("out/train.parquet").to_pylist()
    summary = mix(*flags, *FLAGS, "--total-tokens=3k").summary
    mixed = pq.read_table("out/train.parquet").to_pylist()
    assert summary["shards"]["computed"] == 0
    assert set(map(str, mixed)) == set(map(str, chosen))
    assert list(tokens_in(mix(*flags, "--mix=_shape").summary)) == ["preference"]


@pytest.mark.parametrize("layout", ["many logs", "one table"])
@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--format=bin", "--validation=10%"],
        ["--keep=source", "--unique-by=text"],
        ["--max-tokens=6", "--overflow=split", "--where=half!=2"],
    ],
    ids=" ".join,
)
def test_no_change_of_mix_tokenizes_again(mix, layout, flags, small_shards):
    rows = [row | {"half": number % 3} for number, row in enumerate(ROWS[-300:] + ROWS[-3:])]
    Path("in/a.jsonl").unlink()
    if layout == "one table":
        write_parquet(Path("in/a.parquet"), pa.Table.from_pylist(rows), row_group_size=50)
    else:
        for number in range(3):
            write_jsonl(Path(f"in/{number}.jsonl"), rows[number::3])
    mix(*flags)
    by_half = ["--mix=half", "--share=0=1/3", "--share=1=2/3", "--total-tokens=1e3"]
    for number, changed in enumerate([FLAGS, [*FLAGS, "--seed=1"], by_half, ["--mix=_file"], []]):
        summary = mix(*flags, *changed, "--json").summary
        clean = mix(*flags, *changed, "--json", out=f"clean-{number}").summary
        assert summary["shards"]["computed"] == 0
        assert summary.get("mix") == clean.get("mix")
        assert written(Path("out")) == written(Path(f"clean-{number}"))


def test_the_pieces_of_a_row_have_its_source_in_every_row_group(mix, monkeypatch):
    monkeypatch.setattr("tokmill.runner.store.parts._GROUP_ROWS", 1)
    monkeypatch.setattr("tokmill.runner.bound_job.BATCH_ROWS", 2)
    rows = [{"text": f" {name}" * 9, "source": name} for name in ["web", "code"] * 4]
    write_jsonl(Path("in/a.jsonl"), rows)
    mix("--max-tokens=3", "--overflow=split")
    mix("--max-tokens=3", "--overflow=split", "--mix=source", "--share=code=1")
    assert "".join(trained_on()).split() == ["code"] * 36


def test_a_mix_follows_files_that_change(mix):
    for name in "bc":
        write_jsonl(Path(f"in/{name}.jsonl"), corpus(web=5, code=5))
    mix()  # so the files share their parts
    mix(*FLAGS)
    write_jsonl(Path("in/b.jsonl"), corpus(code=9))
    write_jsonl(Path("in/c.jsonl"), corpus(web=5, code=8))
    mix()
    for flags in (FLAGS, ["--mix=_file"]):
        assert mix(*flags, "--json").summary["shards"]["computed"] == 0
        mix(*flags, out="clean")
        assert written(Path("out")) == written(Path("clean"))
    Path("in/c.jsonl").rename("in/d.jsonl")
    assert "d.jsonl" in tokens_in(mix("--mix=_file", "--json").summary)


def test_a_ledger_mixes_by_the_columns_that_it_has_seen(mix):
    write_jsonl(Path("in/b.jsonl"), corpus(web=1))
    before = mix(*FLAGS, "--missing=keep", "--json").summary
    Path("in/a.jsonl").unlink()
    mix("--mix=text").refused(2, "a.jsonl is gone")
    assert tokens_in(mix(*FLAGS, "--shuffle", "--json").summary) == tokens_in(before)


@pytest.mark.parametrize(
    ("column", "values", "names"),
    [
        ("kind", pa.array([7, 8]), ["7", "8"]),
        ("kind", pa.array([1.0, 0.5]), ["1.0", "0.50"]),
        ("kind", pa.array([True, False]), ["True", "false"]),
        ("kind", pa.array(["a=b,c", ""]).dictionary_encode(), ["a=b,c", ""]),
        ("kind", pa.array([None, "é"], pa.large_string()), ["(null)", "é"]),
        ("kind.name", pa.array([{"name": "x"}, {"name": "y"}]), ["x", "y"]),
        ("kind:month", pa.array(["2026-01-31", "2026-02-01"]), ["2026-01", "2026-02"]),
    ],
)
def test_kinds_of_column(column, values, names, tmp_path):
    table = pa.table({"text": ["red", "fox"], "kind": values})
    path = write_parquet(tmp_path / "a.parquet", table)
    options = {"mix": column, "share": dict(zip(names, [0.25, 0.75], strict=True))}
    for number, source in enumerate([table, path]):
        for out in (tmp_path / f"new-{number}", tmp_path / f"old-{number}"):
            if out.name.startswith("old"):
                tokmill.tokenize(source, out=out)
            tokmill.tokenize(source, out=out, total_tokens=8, **options)
            assert collections.Counter(trained_on(out)) == {"red": 2, "fox": 6}


@pytest.mark.parametrize("column", ["lang", "_dir"])
def test_sources_from_paths(mix, column):
    Path("in/a.jsonl").unlink()
    write_parquet(Path("in/lang=en/a.parquet"), {"text": ["red"]})
    write_parquet(Path("in/lang=de/a.parquet"), {"text": ["rot"]})
    prefix = "lang=" if column == "_dir" else ""
    flags = (f"--mix={column}", f"--share={prefix}en=0.2", "--total-tokens=10")
    mix(*flags, f"--share={prefix}dee=0.8").refused(2, f"Did you mean '{prefix}de'?")
    assert not Path("out").exists()
    mix(*flags, f"--share={prefix}de=0.8")
    assert collections.Counter(trained_on()) == {"red": 2, "rot": 8}


def test_without_a_total_nothing_repeats_and_without_shares_all_is_used(mix):
    web, code = mix(*FLAGS, "--json").summary["mix"]
    assert code["epochs"] == 1
    assert abs(web["tokens"] - 1.5 * code["tokens"]) < LONGEST
    mix("--mix=source")
    assert sorted(trained_on()) == sorted(row["text"] for row in ROWS)


def test_what_has_no_share_is_named(mix, tokmill_cli):
    hostile = "<b>[red]\x1b[2J"
    rows = [{"text": "a b", "source": hostile}, {"text": "a b c"}, {"text": "a", "source": "off"}]
    write_jsonl(Path("in/b.jsonl"), rows)
    flags = (*FLAGS, "--share=off=0")
    summary = mix(*flags, "--json").summary
    sources = [{"value": None, "tokens": 3}, {"value": hostile, "tokens": 2}]
    assert summary["mix_left_out"] == {"tokens": 5, "sources": sources}
    assert summary["mix"][2] == {"value": "off", "tokens": 0, "epochs": 0}
    shown = mix(*flags).stdout
    assert r"(null) with 3 tokens; <b>[red]\x1b[2J with 2 tokens" in shown
    assert "epochs" in shown
    assert tokmill_cli("report", "out").status == 0
    page = Path("out/report.html").read_text("utf-8")
    assert "&lt;b&gt;[red]" in page
    assert "epochs" in page


def test_a_column_with_too_many_values(mix, monkeypatch):
    monkeypatch.setattr("tokmill.tasks.tokenize.mix_sources.MOST_SOURCES", 10)
    mix("--mix=text").refused(2, "Name a column with fewer")
    summary = mix("--mix=text", f"--share={ROWS[-1]['text']}=1", "--json").summary
    assert trained_on() == [ROWS[-1]["text"]]
    assert summary["mix_left_out"]["tokens"] + summary["mix"][0]["tokens"] == sum(
        tokens_by_source(row["text"] for row in ROWS).values()
    )


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--share web=1", "--mix"),
        ("--total-tokens 1k", "--mix"),
        ("--mix sorce", "such as source"),
        ("--mix source --share web=0.6 --share code=0.6", "add up to 1.2"),
        ("--mix source --share web=0.5 --share web=0.5 --share code=0.5", "more than once"),
        ("--mix source --share web=0.6,code=0.4", "of its own"),
        ("--mix source --share web=60", "from 0 to 1"),
        ("--mix source --share web=nan", "from 0 to 1"),
        ("--mix source --share web", "VALUE=SHARE"),
        ("--mix source --share Web=1", "Did you mean 'web'?"),
        ("--mix source --share blank=1", "no tokens"),
        ("--mix source --total-tokens 0", "whole number"),
        ("--mix source --total-tokens 1.5", "whole number"),
        ("--mix source --total-tokens 10x", "whole number"),
        ("--mix source --total-tokens 1e999999999", "whole number"),
        ("--mix source --total-tokens 900000T", "has room for"),
    ],
)
def test_a_refusal_leaves_the_last_mix(mix, flags, words):
    def public_files():
        return {
            path: data for path, data in snapshot(Path("out")).items() if "_state" not in str(path)
        }

    write_jsonl(Path("in/b.jsonl"), [{"text": "", "source": "blank"}])
    mix(*FLAGS)
    before = public_files()
    mix(*flags.split()).refused(2, words)
    assert public_files() == before
    assert mix(*FLAGS, "--json").summary["shards"]["computed"] == 0


def test_refusals_that_come_before_any_work(mix):
    mix(*FLAGS, "--total-tokens=900000T").refused(2, "has room for")
    write_parquet(Path("in/b.parquet"), {"text": ["a"], "tags": [["x"]]})
    mix("--mix=tags").refused(2, "not a single value")
    assert not Path("out").exists()
    with pytest.raises(tokmill.UsageError, match="--out"):
        tokmill.tokenize("in", mix="source")


@pytest.mark.parametrize(
    ("given", "tokens"),
    [
        ("10B", 10**10),
        ("1.5t", 15 * 10**11),
        ("500m", 5 * 10**8),
        ("20K", 20_000),
        ("1E9", 10**9),
        ("1_000_000", 10**6),
        (1e16, 10**16),
    ],
)
def test_ways_to_write_a_total(given, tokens):
    assert TokenizeOptions(inputs="a", mix="b", total_tokens=given).total_tokens == tokens


def test_a_job_file(mix, tokmill_cli):
    Path("job.toml").write_text(
        'command = "tokenize"\ninputs = "in"\nout = "by-file"\nmix = "source"\n'
        'total-tokens = 9e3\nshare = { code = "40%", web = 0.6 }\n'
    )
    assert tokmill_cli("run", "job.toml").status == 0
    mix(*FLAGS, "--total-tokens=9k")
    assert written(Path("by-file")) == written(Path("out"))


def test_a_cluster_gives_the_same_bytes(mix):
    distributed = pytest.importorskip("distributed")
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with distributed.LocalCluster(processes=False, protocol="tcp", **settings) as cluster:
        assert mix(*FLAGS, "--scheduler", cluster.scheduler_address).status == 0
    mix(*FLAGS, out="local")
    assert written(Path("out")) == written(Path("local"))


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("format-1/tokenize", "--keep id --eos"),
        ("format-1/megatron", "--keep id --format megatron --eos -t r50k_base"),
        ("format-2/megatron", "--format megatron --eos -t r50k_base --validation 0.3"),
    ],
)
def test_a_released_folder_is_mixed_without_tokenizing(
    name, flags, tokmill_cli, tmp_path, monkeypatch
):
    shutil.copytree(ROOT / "tests/released" / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    command = ["tokenize", "in", *flags.split(), "--mix=text", "--total-tokens=99", "--json"]
    assert tokmill_cli(*command, "-o", "out").summary["shards"]["computed"] == 0
    assert tokmill_cli(*command, "-o", "clean").status == 0
    assert written(Path("out")) == written(Path("clean"))


def test_logs_that_grew_in_many_runs_gain_the_column(mix):
    """The runs' small bundles are joined, so a file's later rows may be met before its first."""
    logs = {name: [] for name in "ab"}
    for number in range(12):
        name = "ab"[number % 3 > 0]
        logs[name].append({"text": f"row {number}", "source": ["web", "code"][number % 2]})
        Path(f"in/{name}.jsonl").write_bytes(json_lines(logs[name]))
        mix()
    assert mix(*FLAGS, "--json").summary["shards"]["computed"] == 0
    mix(*FLAGS, out="clean")
    assert written(Path("out")) == written(Path("clean"))
