"""These tests bill Claude Code's transcripts and streams."""

from tests.calls.logs import (
    claude_usage,
)
from tests.calls.records import ANTHROPIC_USAGE, COST, SONNET, claude_line


def test_the_longest_line_of_a_claude_code_message_counts(bill):
    made_up = claude_line() | {
        "message": {"role": "assistant", "model": "<synthetic>", "usage": claude_usage(0, 0)}
    }
    billed = bill(
        [claude_line(2), claude_line(), made_up],
        [claude_line(7)],
        [{"type": "summary", "leafUuid": "u"}],
    )
    assert (float(billed.cost), billed.totals["calls"], billed.summary["null_rows"]) == (COST, 1, 2)


def test_the_sums_of_a_claude_run_count_only_without_its_messages(bill):
    sums = {
        "inputTokens": 200,
        "cacheReadInputTokens": 800,
        "outputTokens": 100,
        "contextWindow": 9,
    }
    result = {
        "type": "result",
        "session_id": "s",
        "usage": ANTHROPIC_USAGE,
        "modelUsage": {SONNET: sums},
    }
    assert bill([result]).cost == bill([claude_line(), result]).cost == bill([claude_line()]).cost
