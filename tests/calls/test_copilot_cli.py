"""Copilot CLI's events. Its gpt-5-mini costs $0.25, $0.025 if cached, and $2."""

import pytest

from tests.calls.logs import WHEN, Billed, exact

MODEL = "gpt-5-mini"
COST = exact("0.0009")  # of one call: 2,000 x $0.25 + 8,000 x $0.025 + 100 x $2
CENT = 10**9  # in the unit of Copilot's charges

START = ("session.start", {"sessionId": "s1", "context": {"cwd": "/srv/app"}})
RESUME = ("session.resume", {})
REPLY = ("assistant.message", {"content": "Nile.", "model": MODEL, "outputTokens": 100})


def session(*events):
    return [
        {"type": kind, "data": data, "id": f"{number:036}", "timestamp": WHEN}
        for number, (kind, data) in enumerate(events)
    ]


def counts(calls=1):
    of_one = {"inputTokens": 10000, "outputTokens": 100, "cacheReadTokens": 8000}
    return {name: calls * count for name, count in of_one.items()} | {"reasoningTokens": 20 * calls}


def shutdown(calls, cents=None, **more):
    charge = {} if cents is None else {"totalNanoAiu": cents * CENT}
    metrics = {"requests": {"count": calls, "cost": 3}, "usage": counts(calls)} | charge
    return "session.shutdown", {
        "modelMetrics": {MODEL: metrics},
        "currentTokens": 9,
    } | charge | more


def checkpoint(cents):
    return "session.usage_checkpoint", {"totalNanoAiu": cents * CENT, "totalPremiumRequests": 1}


def receipt(number, **more):
    usage = {"model": MODEL, "cost": 15, "accounting": {"sequence": number, "usageId": str(number)}}
    return "session.usage_record", {"usage": usage | counts() | more}


def assert_exact(billed, cost):
    assert (billed.cost, billed.reasons, billed.totals["unpriced_rows"]) == (cost, [], 0)


def test_a_shutdown_has_the_usage_and_premium_requests_are_no_dollars(tmp_path):
    billed = Billed(tmp_path, session(START, REPLY, REPLY, shutdown(2)))
    assert_exact(billed, 2 * COST)
    callers = [billed.rows[name][3] for name in ("_shape", "_provider", "_project", "_session")]
    assert callers == ["copilot-cli", "github-copilot", "/srv/app", "s1"]


@pytest.mark.parametrize(
    ("first", "second", "stated"),
    [(2, 1, 1), (1, 3, 3), (2, 2, 2), (2, 1, 3), (1, 3, 4), (2, 0, 2)],
)
def test_totals_may_start_anew_or_run_on_after_a_resume(tmp_path, first, second, stated):
    events = [START, *[REPLY] * first, shutdown(first), RESUME, *[REPLY] * second, shutdown(stated)]
    assert_exact(Billed(tmp_path, session(*events)), (first + second) * COST)


@pytest.mark.parametrize(("second", "stated"), [(3, 3), (3, 4), (1, 2)])
def test_replies_without_tokens_tell_by_their_number_if_totals_ran_on(tmp_path, second, stated):
    reply = ("assistant.message", {"content": "Nile."})
    events = [START, reply, shutdown(1), RESUME, *[reply] * second, shutdown(stated)]
    assert_exact(Billed(tmp_path, session(*events)), (1 + second) * COST)


def test_running_totals_that_lack_a_reply_are_not_charged_anew(tmp_path):
    events = [START, *[REPLY] * 9, shutdown(9), RESUME, REPLY, REPLY, shutdown(10)]
    billed = Billed(tmp_path, session(*events))
    assert (billed.cost, billed.reasons) == (10 * COST, ["totals that lack some calls"])


def test_replies_that_no_totals_follow_are_unpriced(tmp_path):
    billed = Billed(tmp_path, session(START, REPLY, RESUME, REPLY, shutdown(1), RESUME, REPLY))
    assert (billed.cost, billed.totals["unpriced_rows"]) == (COST, 2)


def test_totals_that_lack_some_replies_are_marked(tmp_path):
    billed = Billed(tmp_path, session(START, REPLY, REPLY, shutdown(1)))
    assert (billed.cost, billed.reasons) == (COST, ["totals that lack some calls"])


def test_githubs_own_charge_counts_once(tmp_path):
    events = [START, REPLY, checkpoint(2), REPLY, checkpoint(5)]
    assert_exact(Billed(tmp_path, session(*events)), exact("0.05"))
    events += [shutdown(2, cents=5), RESUME, REPLY, checkpoint(6)]
    assert_exact(Billed(tmp_path, session(*events)), exact("0.06"))
    assert_exact(Billed(tmp_path, session(*events, shutdown(3, cents=6))), exact("0.06"))


def test_the_sessions_charge_has_what_a_compaction_took_from_the_models(tmp_path):
    events = session(START, REPLY, REPLY, shutdown(1, cents=2, totalNanoAiu=5 * CENT))
    assert_exact(Billed(tmp_path, events), exact("0.05"))


def test_receipts_count_once_with_or_without_totals(tmp_path):
    printed_copy = ("assistant.usage", receipt(1)[1]["usage"])
    events = [START, receipt(1), printed_copy, REPLY, receipt(2), REPLY]
    assert_exact(Billed(tmp_path, session(*events)), 2 * COST)
    assert_exact(Billed(tmp_path, session(*events, shutdown(2))), 2 * COST)
    assert_exact(Billed(tmp_path, session(*events, RESUME, receipt(3), shutdown(4))), 4 * COST)


def test_receipts_are_taken_from_a_checkpoints_charge(tmp_path):
    charged = receipt(1, copilotUsage={"totalNanoAiu": 2 * CENT})
    assert_exact(Billed(tmp_path, session(START, charged, REPLY, checkpoint(2))), exact("0.02"))
    assert_exact(Billed(tmp_path, session(START, charged, REPLY, checkpoint(3))), exact("0.03"))


def test_a_copied_session_counts_once(tmp_path):
    events = [START, REPLY, shutdown(1)]
    fork = session(*events, RESUME, REPLY, shutdown(2))
    fork[0]["data"] = {"sessionId": "s2"}
    assert_exact(Billed(tmp_path, session(*events), fork), 2 * COST)


def test_a_compaction_is_a_call(tmp_path):
    used = {"input": 10000, "output": 100, "cachedInput": 8000}
    compaction = ("session.compaction_complete", {"compactionTokensUsed": used})
    assert_exact(Billed(tmp_path, session(START, REPLY, shutdown(1), RESUME, compaction)), 2 * COST)
    assert_exact(Billed(tmp_path, session(START, REPLY, compaction, shutdown(2))), 2 * COST)
    assert_exact(Billed(tmp_path, session(START, REPLY, compaction, shutdown(1))), 2 * COST)


def test_what_is_printed_may_lack_the_start_of_its_totals(tmp_path):
    result = {"type": "result", "sessionId": "s1", "exitCode": 0, "usage": {"premiumRequests": 1}}
    billed = Billed(tmp_path, [*session(REPLY, checkpoint(2)), result])
    assert (billed.cost, billed.totals["unpriced_rows"]) == (exact("0.02"), 0)
    assert billed.reasons == ["running total whose start is not in the file"]
