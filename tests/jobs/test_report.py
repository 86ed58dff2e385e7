"""These tests read the pages that `tokmill report` writes."""

import base64
import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from tests.files import write_jsonl, write_parquet
from tests.oracles import ROOT

HOSTILE = [
    "<script>document.title='run'</script>",
    '"><img src=x onerror="document.title=`run`">',
    r"$\frac{1}{$ & ]]>",
    "_hidden \x1b[31m\x00\ufffe",
    "中文 " + "long " * 200 + "end",
]


@pytest.fixture
def report(tokmill_cli, tmp_path):
    """Return a function that runs a job, and gives the page of its results."""

    def run(*arguments):
        assert tokmill_cli(*arguments, "-o", tmp_path / "out", "--overwrite").status in (0, 3)
        ran = tokmill_cli("report", tmp_path / "out")
        assert (ran.status, ran.stdout) == (0, f"{tmp_path / 'out/report.html'}\n"), ran.stderr
        return (tmp_path / "out/report.html").read_text("utf-8")

    return run


def texts_of(page, tag):
    return [html.unescape(text) for text in re.findall(rf"<{tag}\b[^>]*>([^<]*)</{tag}>", page)]


def between(page, start, end):
    _, _, rest = page.partition(start)
    inside, _, _ = rest.partition(end)
    return inside


def table_under(page, title):
    section = between(page, f"<h2>{title}</h2>", "</section>")
    return [texts_of(row, "td") for row in section.split("<tr>") if "<td" in row]


def chart_texts(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', page)
    roots = [ElementTree.fromstring(base64.b64decode(image)) for image in images]
    return [text.text for root in roots for text in root.iterfind(".//{*}text")]


def test_a_count(report, tmp_path):
    rows = [
        {"text": " a" * 100, "team": "x", "at": "2026-03-02"},
        {"text": " a" * 512, "team": "x", "at": "2026-03-03"},
        {"text": " a" * 513, "team": "y", "at": "2026-03-01"},
        {"text": " a" * 2875, "team": "y", "at": "2026-03-02"},
    ]
    path = write_jsonl(tmp_path / "a.jsonl", [*rows, None, 5])
    options = ("--group-by", "team", "--group-by", "at:day", "--on-bad-row", "skip")
    page = report("count", path, *options, "--keep", "team", "--budget", "tokens=10")
    assert texts_of(page, "h1") == [
        "4,000 tokens in 4 documents with o200k_base: the median has 512, and the longest 2,875."
    ]
    assert table_under(page, "What fits a context window") == [
        ["512", "2", "50.0%", "15.3%", "40.9%"],
        ["2,048", "1", "75.0%", "28.1%", "79.3%"],
        ["4,096", "0", "100%", "100%", "100%"],
    ]
    assert table_under(page, "The longest rows")[0] == ["a.jsonl", "3", "y", "2,875", "5,750"]
    assert table_under(page, "Rejected rows") == [
        ["a.jsonl", "5", "line 6: text is not text but 5"]
    ]
    assert {"2026-03-01", "3,388", "612"} <= set(chart_texts(page))
    assert texts_of(page, "h2")[-2:] == ["Rejected rows", "Options and tokenizer"]
    assert "Over budget: tokens is 4,000; the limit is 10." in page
    assert re.search(r"fingerprint</td><td[^>]*>[0-9a-f]{64}<", page)
    assert not re.search(r"https?:|<script", page)


@pytest.mark.parametrize(
    ("arguments", "answer", "titles"),
    [
        ("tokenize stdlib.parquet --format bin --head 9", "in 9 sequences", ["The longest rows"]),
        (
            "tokenize conversations.parquet -t toy-model --labels last --max-tokens 900",
            "dropped as too long",
            ["What has a label", "Files for training", "Length of sequences"],
        ),
        (
            "chat requests.jsonl --time-column time --context-window 3000",
            "did not fit the context window",
            ["Cost by day and model", "Rows over the window", "Estimated or unpriced"],
        ),
        ("chat conversations.parquet --model gpt-4o", "requests cost $", ["Cost by model"]),
        (
            "drafts replies.parquet --prompt-column prompt --reply-column reply --group-by task",
            "is an assumption",
            ["Speed-up against draft length", "Acceptance by position"],
        ),
        (
            "drafts conversations.parquet --drafter vllm-ngram-gpu --verify-cost 9",
            "would not pay",
            ["Each drafter's best setting"],
        ),
        ("drafts conversations.parquet --drafter ceiling", "no drafter that an engine", []),
        (
            "logprobs logits.parquet --token-column token --against draft_logits --group-by source",
            "Perplexity is",
            ["Entropy", "KL divergence from the other model", "Groups, against the other model"],
        ),
        ("logprobs logits.parquet --top-k 0 --head 1", "The mean entropy", ["Entropy"]),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_every_job(report, demo_data, monkeypatch, arguments, answer, titles):
    monkeypatch.chdir(demo_data)
    page = report(*arguments.split())
    assert answer in html.unescape(between(page, "<header>", "</header>"))
    assert set(titles) <= set(texts_of(page, "h2"))
    assert chart_texts(page)


def test_costs_by_day_add_up_and_what_is_unpriced_is_not_zero(report, tmp_path):
    def request(model, day):
        usage = {"prompt_tokens": 1_000_000, "completion_tokens": 0}
        return {
            "model": model,
            "messages": [{"role": "user", "content": "x"}],
            "usage": usage,
            "at": day,
        }

    rows = [request("gpt-4o", "2026-03-01"), request("gpt-4o", None), request("ours", "2026-03-01")]
    options = ("--time-column", "at", "--fallback-model", "gpt-4o")
    page = report("chat", write_jsonl(tmp_path / "a.jsonl", rows), *options)
    assert texts_of(page, "h1")[0].startswith("3 requests cost at least $5.00")
    assert "Rows with no time are left out; their cost in USD: $2.50." in page
    assert [row[2] for row in table_under(page, "Cost by model")] == ["$5.00", "unknown"]
    assert ["Unpriced: ours", "1"] in table_under(page, "Estimated or unpriced")


def hostile_page(report, tmp_path):
    columns = {"text": ["a"] * 5, HOSTILE[0]: HOSTILE, "at": ["2026-03-01"] * 5}
    path = write_parquet(tmp_path / "<b>.parquet", columns)
    return report(
        "count", path, "--group-by", HOSTILE[0], "--group-by", "at:day", "--keep", HOSTILE[0]
    )


def test_text_from_the_data_stays_text(report, tmp_path):
    page = hostile_page(report, tmp_path)
    assert not re.search("<script|<b>|<img src=x|[\x00\x1b]", page)
    for shown in (texts_of(page, "td"), chart_texts(page)):
        assert {HOSTILE[0], HOSTILE[2], r"_hidden \x1b[31m\x00\ufffe"} <= set(shown)
        assert any(text.startswith("中文 long") and text.endswith("end") for text in shown)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_a_browser_draws_every_chart_and_runs_nothing(report, tmp_path):
    # The probe needs a script of its own, so this copy lacks the policy that forbids them all.
    page = re.sub("<meta http-equiv[^>]*>", "", hostile_page(report, tmp_path))
    probe = """<script>onload = () => document.body.dataset.found = [
        document.title.includes('tokmill'), [...document.images].filter(i => i.naturalWidth).length,
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    (tmp_path / "probe.html").write_text(page + probe, "utf-8")
    disabled = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = [
        "chromium",
        "--headless",
        "--no-first-run",
        *(f"--disable-{what}" for what in disabled),
    ]
    command.append(f"--user-data-dir={tmp_path / 'profile'}")
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    command += ["--dump-dom", (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert 'data-found="true,3,true"' in dom


def test_ten_thousand_groups_and_none(report, tmp_path):
    columns = {
        "text": ["a"] * 10_000,
        "user": range(10_000),
        "at": range(10**9, 12 * 10**8, 20_000),
    }
    path = write_parquet(tmp_path / "a.parquet", columns)
    page = report("count", path, "--group-by", "user", "--group-by", "at:month")
    assert "The 25 largest of 10,000 groups" in page
    assert "2001-09" in chart_texts(page)
    assert len(page) < 300_000

    write_parquet(path, columns | {"user": [n % 20 for n in range(10_000)]})
    page = report("count", path, "--group-by", "user", "--group-by", "at:month")
    assert "(13 others)" in chart_texts(page)

    write_parquet(path, {"text": [None]})
    assert "no row was measured" in texts_of(report("count", path), "h1")[0]


def test_only_a_complete_run_has_a_report(report, tokmill_cli, tmp_path):
    out = tmp_path / "out"
    tokmill_cli("report", out).refused(2, "holds no results", "--out")

    report("count", write_jsonl(tmp_path / "in/a.jsonl", ["a"]))
    next((out / "rows").iterdir()).unlink()
    tokmill_cli("report", out).refused(1, "has lost files", "0 of the 1 rows")

    write_jsonl(tmp_path / "in/b.jsonl", [5])
    assert tokmill_cli("count", tmp_path / "in", "-o", out).status == 1
    assert not (out / "report.html").exists()
    tokmill_cli("report", out).refused(1, "has not finished")


@pytest.mark.parametrize("release", ["format-1", "format-2"])
@pytest.mark.parametrize(
    ("intact", "damaged", "fault"),
    [
        ('"job"', "job", "malformed"),
        ('"format"', '"formal"', "format"),
        ('"totals"', '"total"', "totals"),
        ('"groups"', '"group"', "groups"),
        ('"seconds": ', '"seconds": "x", "y": ', "$.seconds"),
        ('"keep": [', '"keep": [1, ', "$.keep"),
    ],
)
def test_a_damaged_summary_is_named(tokmill_cli, tmp_path, release, intact, damaged, fault):
    out = shutil.copytree(ROOT / "tests/released" / release / "count/out", tmp_path / "out")
    summary = out / "summary.json"
    summary.write_text(summary.read_text().replace(intact, damaged))
    tokmill_cli("report", out).refused(1, summary, "is damaged", fault, "Run its job again")


@pytest.mark.parametrize(
    ("intact", "changed", "status", "found"),
    [
        ('"format": 2', '"format": 99', 2, "a later format, 99"),
        ('"job": "count"', '"job": "sort"', 1, "the job 'sort'"),
    ],
)
def test_a_later_versions_folder_is_refused(tokmill_cli, tmp_path, intact, changed, status, found):
    out = shutil.copytree(ROOT / "tests/released/format-2/count/out", tmp_path / "out")
    summary = out / "summary.json"
    summary.write_text(summary.read_text().replace(intact, changed))
    tokmill_cli("report", out).refused(status, found, "Upgrade tokmill")
