"""Only a time or an id of a measured row shows that equal files are one log."""

import os

import pytest

from tests import files
from tests.runner.ledger.logs import lines, write

BANNER = {"event": "start", "build": "2026-02-01T10:00:00Z"}
SESSION = {"thread_id": "0199a213-81c0-7800-8aa1-bbab2a035a53"}


@pytest.mark.parametrize(
    ("row", "rows"),
    [
        ({"prompt_id": "summarise", "prompt": {"id": "p"}, "previous_response_id": "r"}, 2),
        ({"messages": [{"tool_calls": [{"id": "call_1"}]}, {"tool_call_id": "call_1"}]}, 2),
        ({"messages": [{"content": '{"now": "2026-03-01T10:00:00Z"}'}]}, 2),
        ({"seed": 1772323200, "total_duration": 1772323200}, 2),
        ({"response": {"body": {"id": "chatcmpl-1"}}}, 1),
        ({"time": "Sun, 01 Mar 2026 10:00:00 GMT"}, 1),
        ({"seen": "Sun Mar  1 10:00:00 2026"}, 1),
        ({"start_ms": 1772323200000}, 1),
        ({"epoch": 1772323200.5}, 1),
    ],
)
def test_what_identifies_a_row(count, tmp_path, row, rows):
    for name in "ab":
        files.write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": "x"} | row])
    assert count("in").summary["rows"] == rows


@pytest.mark.parametrize("more", [(), ("-o", "out", "--missing", "keep")])
@pytest.mark.parametrize(("first_line", "tokens"), [(BANNER, 3), (SESSION, 2)])
def test_a_first_line_with_nothing_to_measure(count, tmp_path, more, first_line, tokens):
    for name, calls in (("a", 1), ("b", 2)):
        files.write_jsonl(tmp_path / f"in/{name}.jsonl", [first_line, *[{"text": "x"}] * calls])
        summary = count("in", *more).summary
    assert summary["totals"]["tokens"] == tokens


@pytest.mark.parametrize(("written", "expected"), [(100, [0]), (300, [0, 0])])
def test_a_live_log_that_is_newer_than_its_equal_has_started_anew(counted, written, expected):
    row = lines(0, 1, with_ids=False)
    write("in/app.jsonl", row)
    counted()
    os.utime(write("in/app.jsonl.1.gz", row), (200, 200))
    os.utime("in/app.jsonl", (written, written))
    assert counted() == expected
