import pytest

from tests.files import write_jsonl
from tests.tasks.cache.small_logs import logged_call, message, words


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["--capacity", "8GB"], "number of tokens"),
        (["--capacity", "1k", "--policy", "openai"], "states no size"),
        (["--ttl", "soon", "--policy", "openai"], "such as 5m"),
        (["--ttl", "5m"], "nothing expires"),
        (["--sample", "0.5"], "fill the cache"),
        (["--reply-column", "request"], "--prompt-column"),
        (["--partition-by", "tenant"], "tenant"),
        (["--trace", "a.jsonl"], "also an input"),
        (["--trace", "missing/trace.jsonl"], "a folder that exists"),
    ],
)
def test_options_that_cannot_work(tokmill_cli, tmp_path, monkeypatch, arguments, named):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", [logged_call(0, "m", message("user", "Hi"))])
    tokmill_cli("cache", "a.jsonl", *arguments).refused(2, named)


@pytest.mark.parametrize("policy", ["vllm", "sglang", "openai", "anthropic"])
def test_the_terminal_and_the_report(tokmill_cli, tmp_path, policy):
    rows = []
    for minute in range(10, 14):
        with_markup = message("system", f"It is 10:{minute}:00. [red]<b> {words(0, 1500)}")
        rows.append(logged_call(minute, "gpt-4o", with_markup))
    path = write_jsonl(tmp_path / "a.jsonl", [*rows, {}])
    out = tmp_path / "out"

    options = ["--policy", policy, "--group-by", "model", "--excerpts", "--verbose"]
    ran = tokmill_cli("cache", path, *options, "--budget", "miss_rate=0.5", "-o", out)
    assert ran.status == 3
    assert "The largest break is system text (a date or a time)" in ran.stdout
    assert "[red]<b>" in ran.stdout

    assert tokmill_cli("report", out).status == 0
    page = (out / "report.html").read_text()
    assert "[red]&lt;b&gt;" in page
    assert ("Hit rate by capacity" in page) == (policy in ("vllm", "sglang"))

    with_no_rows = tokmill_cli("cache", path, "--policy", policy, "--where", "at<0")
    assert "nothing to replay" in with_no_rows.stdout
