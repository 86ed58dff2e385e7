"""The trend says what the last whole day cost, and why that was more or less than usual."""

import datetime as dt
import json
import random
from decimal import Decimal

import pytest

import tokmill
from tests.files import write_jsonl
from tests.tasks.planted_weeks import MONDAY, PLANTS, Traffic, planted_days, write_days
from tokmill.runner import present
from tokmill.tasks.chat import breakdowns
from tokmill.tasks.chat.trend_causes import MOST_CAUSES

# On gpt-4.1, ten of these calls cost $0.088: $0.04 uncached, $0.04 read and $0.008 of output.
RED = Traffic("red")
BLUE = Traffic("blue")
TRIALS = 8


def set_today(monkeypatch, date):
    now = dt.datetime.combine(date, dt.time(20), dt.UTC)
    monkeypatch.setattr(present, "now", lambda: int(now.timestamp()) * 10**6)


@pytest.fixture
def trend_of_log(tokmill_cli):
    def run(path, *options):
        ran = tokmill_cli("chat", path, "--time-column", "time", *options, "--json")
        assert ran.status == 0, ran.stderr
        trend = json.loads(ran.stdout, parse_float=Decimal)["trend"]
        if trend and trend["usual_usd"] is not None:
            change = trend["cost_usd"] - trend["usual_usd"]
            assert sum(cause["usd"] for cause in trend["causes"]) == change
            sizes = [abs(cause["usd"]) for cause in trend["causes"] if cause["key"]]
            assert sizes == sorted(sizes, reverse=True)
        return trend

    return run


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Return a function that writes these days, of which the last is then yesterday."""

    def write(days, first=MONDAY):
        set_today(monkeypatch, first + dt.timedelta(len(days)))
        return write_days(tmp_path / "log.jsonl", days, first)

    return write


@pytest.fixture
def trend(trend_of_log, log):
    def run(days, group_by=("team",), first=MONDAY):
        return trend_of_log(log(days, first), *(f"--group-by={label}" for label in group_by))

    return run


@pytest.fixture
def answer(tokmill_cli):
    def run(path):
        ran = tokmill_cli("chat", path, "--time-column", "time", "--group-by", "team")
        return " ".join(ran.stdout.split())

    return run


def listed(trend):
    return [
        (*cause["key"].values(), cause["cause"], float(cause["usd"])) for cause in trend["causes"]
    ]


def append(path, *rows):
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    return path


def test_the_figures_of_a_week(trend):
    assert trend([[RED, BLUE]] * 7 + [[RED.but(cached=0), BLUE]]) == {
        "day": "2026-03-09",
        "cost_usd": Decimal("0.296"),
        "usual_usd": Decimal("0.176"),
        "causes": [{"key": {"team": "red"}, "cause": "cache", "usd": Decimal("0.12")}],
        "month_usd": Decimal("1.528"),
        "forecast_usd": Decimal("5.777143"),
    }


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_change_is_on_top_with_about_its_dollars(trend, plant):
    on_top = 0
    for seed in range(TRIALS):
        first, days, planted = planted_days(plant, seed)
        causes = listed(trend(days, ("team", "time:day"), first))
        wanted = ("victim", PLANTS[plant][0])
        (dollars,) = [usd for *named, usd in causes if tuple(named) == wanted]
        assert dollars == pytest.approx(planted, rel=0.35), seed
        on_top += causes[0][:2] == wanted
    assert on_top >= TRIALS - 1  # Now and then, a larger team's noise really is the larger.


@pytest.mark.parametrize("plant", PLANTS)
def test_without_noise_a_change_is_the_only_cause(trend, plant):
    cause, model, output, change = PLANTS[plant]
    usual = Traffic("red", model, output=output)
    found = trend([[usual, BLUE]] * 7 + [[*change(usual), BLUE]])
    assert listed(found) == [("red", cause, float(found["cost_usd"] - found["usual_usd"]))]


@pytest.mark.parametrize(
    ("group_by", "key"),
    [
        ((), {"model": "gpt-4.1"}),
        (("time:hour",), {"model": "gpt-4.1"}),
        (("time:month", "team"), {"team": "red"}),
        (("team", "model"), {"team": "red", "model": "gpt-4.1"}),
    ],
)
def test_a_move_to_a_dearer_model_is_price_under_any_grouping(trend, group_by, key):
    found = trend([[RED.but(model="gpt-4.1-mini")]] * 7 + [[RED]], group_by)
    assert found["causes"] == [{"key": key, "cause": "price", "usd": Decimal("0.0704")}]


def test_calls_keep_their_length_when_they_move(trend):
    short = RED.but(model="gpt-4.1-mini", prompt=1000)
    found = trend([[short, RED]] * 7 + [[short.but(model="gpt-4.1"), RED]])
    assert listed(found) == [("red", "price", 0.0128)]


def test_more_calls_to_a_cheap_model_are_no_change_of_price(trend):
    cheap = RED.but(model="gpt-4.1-mini")
    found = trend([[cheap, RED]] * 7 + [[cheap.but(calls=110), RED]])
    assert listed(found) == [("red", "calls", 0.176)]


def test_a_dearer_rate_for_the_same_model_is_price(trend_of_log, log):
    row = {"time": "2026-03-09T13:00Z", "model": "gpt-4.1", "usage": RED.usage()}
    path = append(log([[RED]] * 7 + [[]]), *[row | {"service_tier": "priority"}] * 10)
    assert listed(trend_of_log(path)) == [("gpt-4.1", "price", 0.066)]


def test_a_dated_price_is_price(trend_of_log, log, tmp_path):
    models = tmp_path / "models.toml"
    models.write_text(
        '[[models."gpt-4.1".prices]]\nfrom = 2026-03-09\n'
        "input-price = 4\ncached-input-price = 1\noutput-price = 16\n"
    )
    found = trend_of_log(log([[RED]] * 8), "--models", models)
    assert listed(found) == [("gpt-4.1", "price", 0.088)]


def test_a_ledger_gives_the_same_trend_under_a_new_grouping(trend_of_log, log, tmp_path):
    path = log([[RED, BLUE]] * 7 + [[RED.but(cached=0), BLUE.but(output=900)]])
    expected = trend_of_log(path, "--group-by=model", "--group-by=team")
    ledger = ("--group-by=team", "--missing=keep", "--out", tmp_path / "out")
    trend_of_log(path, *ledger)
    path.unlink()
    assert trend_of_log(path, "--group-by=model", *ledger) == expected


def test_a_column_that_the_usual_day_lacks_is_in_no_key(trend):
    found = trend([[RED.but(team=None)]] * 5 + [[RED]] * 2 + [[RED.but(cached=0)]])
    assert listed(found) == [("gpt-4.1", "cache", 0.12)]


def test_causes_that_cancel_are_both_listed(trend):
    found = trend([[RED]] * 7 + [[BLUE]])
    assert sorted(listed(found)) == [("blue", "calls", 0.088), ("red", "calls", -0.088)]


def test_a_steady_team_is_no_cause(trend):
    rng = random.Random(0)
    days = [[RED, *(Traffic(name, calls=rng.randrange(30)) for name in "abc")] for _ in range(8)]
    assert {cause[:2] for cause in listed(trend(days))} == {(name, "calls") for name in "abc"}


@pytest.mark.parametrize(
    ("calls", "usual"),
    [
        ([10], None),
        ([20, 10], "0.176"),
        ([10, 20, 10], "0.132"),
        ([10, 0, 0, 10], "0"),
        ([90, 90, 90, 90, 90, 10, 0, 20, 0, 30, 0, 40, 10], "0.088"),
    ],
)
def test_the_usual_day_is_the_median_since_the_log_began(trend, calls, usual):
    found = trend([[RED.but(calls=number)] for number in calls])
    assert found["usual_usd"] == (usual and Decimal(usual))


def test_today_is_not_whole(trend_of_log, log, monkeypatch):
    path = log([[RED], [RED.but(calls=20)]])
    set_today(monkeypatch, MONDAY + dt.timedelta(1))
    found = trend_of_log(path)
    assert (found["day"], found["month_usd"]) == ("2026-03-02", Decimal("0.264"))
    set_today(monkeypatch, MONDAY)
    found = trend_of_log(path)
    assert (found["day"], found["cost_usd"], found["causes"]) == (None, None, [])


def test_calls_without_times_have_no_trend(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"model": "gpt-4.1", "usage": RED.usage()}])
    assert tokmill.chat(path).summary["trend"] is None


def test_the_causes_of_many_users_are_bounded(trend):
    rng = random.Random(1)

    def day():
        users = rng.sample(range(400), 250)
        return [Traffic(f"u{user}", calls=1, prompt=rng.randrange(1, 9000)) for user in users]

    found = trend([[RED, *day()] for _ in range(7)] + [[RED.but(cached=0), *day()]])
    assert listed(found)[0] == ("red", "cache", pytest.approx(0.12, rel=1e-3))
    assert all(cause["key"] for cause in found["causes"][:MOST_CAUSES])
    assert {len(cause["key"]) for cause in found["causes"][MOST_CAUSES:]} == {0}


def test_free_and_unpriced_calls_are_no_cause(trend_of_log, log):
    row = {"time": "2026-03-09T13:00Z", "team": "red", "usage": RED.but(cached=0).usage()}
    rows = [
        row | {"model": "house"},
        row | {"model": "gpt-4.1", "usage": None, "error": {"message": "no"}},
    ]
    assert trend_of_log(append(log([[RED]] * 8), *rows), "--group-by=team")["causes"] == []


def test_a_cost_that_only_the_log_gives_is_explained_too(trend_of_log, log):
    def row(day, cached, cost):
        usage = RED.but(cached=cached).usage() | {"cost": cost}
        return {"time": f"2026-03-0{day}T12:00Z", "model": "house", "usage": usage}

    path = append(log([[]] * 3), row(2, 0.8, 0.33), row(3, 0.8, 0.33), row(4, 0, 1.05))
    assert listed(trend_of_log(path)) == [("house", "cache", 0.72)]


def test_older_results_give_no_cause(trend_of_log, log, tmp_path, monkeypatch):
    ledger = ("--group-by=team", "--missing=keep", "--out", tmp_path / "out")
    (tmp_path / "in").mkdir()
    older = log([[RED]] * 7).rename(tmp_path / "in/older.jsonl")
    with monkeypatch.context() as as_in_format_2:
        of_days = breakdowns._of_days
        names = ("cost_usd", "unpriced_rows")
        as_in_format_2.setattr(
            breakdowns, "_of_days", lambda *given: {name: of_days(*given)[name] for name in names}
        )
        assert trend_of_log(tmp_path / "in", *ledger)["causes"] == []
    older.unlink()
    log([[BLUE]] * 7 + [[RED.but(cached=0), BLUE.but(calls=20)]]).rename(tmp_path / "in/new.jsonl")
    found = trend_of_log(tmp_path / "in", *ledger)
    assert listed(found) == [("red", None, 0.12), ("blue", "calls", 0.088)]


def test_the_answer_says_it_in_three_sentences(answer, log):
    assert (
        "Monday 2026-03-09 cost $0.2960: $0.1200 more than a usual day, which is $0.1760. "
        "The main cause is worse caching for team red (+$0.1200). "
        "March 2026 has cost $1.53 since 2026-03-02, and at this pace ends at $5.78."
    ) in answer(log([[RED, BLUE]] * 7 + [[RED.but(cached=0), BLUE]]))


def test_the_answer_tells_of_the_days_doubts(answer, log):
    row = {"time": "2026-03-09T13:00Z", "team": "red", "usage": RED.usage()}
    path = append(log([[RED.but(calls=20)]] * 7 + [[RED]]), row | {"model": "house"})
    assert (
        "cost at least $0.0880 (1 call unpriced): $0.0880 less than a usual day, which is $0.1760 "
        "(the log ends at 13:00 UTC). The main cause is fewer priced calls for team red"
    ) in answer(path)
    append(path, row | {"model": "reseller/gpt-4.1"})
    assert "(1 call unpriced, 1 call estimated)" in answer(path)


@pytest.mark.parametrize(
    ("today", "sentence"),
    [
        (dt.date(2026, 4, 1), "April 2026 has cost $0.00 so far, and at this pace ends at $2.64."),
        (dt.date(2026, 6, 1), "March 2026 cost $0.1760 since 2026-03-30."),
    ],
)
def test_the_answer_names_the_month(answer, log, monkeypatch, today, sentence):
    path = log([[RED]] * 2, dt.date(2026, 3, 30))
    set_today(monkeypatch, today)
    assert sentence in answer(path)


def test_days_that_since_or_until_cut_are_not_taken_for_cheap_ones(tokmill_cli, trend_of_log, log):
    """Each day from March 2 to 11 has $0.088 at noon, and as much at midnight."""
    path = log([[RED]] * 10)
    path.write_text(path.read_text() + path.read_text().replace("T12:", "T00:"))
    day = Decimal("0.176")

    late = trend_of_log(path, "--since", "2026-03-09T06:00")
    assert (late["cost_usd"], late["usual_usd"], late["causes"]) == (day, day, [])
    assert (late["month_usd"], late["forecast_usd"]) == (None, None)
    assert trend_of_log(path, "--since", "2026-03-11T06:00") is None
    assert trend_of_log(path, "--until", "2026-03-11T06:00")["day"] == "2026-03-10"
    assert trend_of_log(path, "--since", "2026-03-01")["month_usd"] == 10 * day

    budget = ("--time-column", "time", "--budget", "forecast_usd=100")
    assert tokmill_cli("chat", path, *budget).status == 0
    assert tokmill_cli("chat", path, *budget, "--since", "2026-03-09").status == 3
