"""These tests bill the CSV files that Cursor's dashboard exports."""

import pytest

import tokmill

INPUTS = "Input (w/ Cache Write),Input (w/o Cache Write),Cache Read"
HEADER = f"Date,Kind,Model,Max Mode,{INPUTS},Output Tokens,Total Tokens"
TIME = "2026-11-09T10:01:12.303Z"
TOKENS = "2000,1000,10000,100,13100"


def billed(folder, *files):
    for number, lines in enumerate(files):
        (folder / f"{number}.csv").write_text("\n".join(lines), "utf-8")
    result = tokmill.chat(folder)
    return result.summary["totals"], result.rows.to_pylist()


@pytest.mark.parametrize(
    ("kind", "model", "logged", "cost", "is_estimate"),
    [
        ("Included", "auto", "0.02", 0.02, False),
        ("On-Demand", "claude-4.5-sonnet-thinking", "$0.03", 0.03, False),
        ("On-Demand", "auto", "0.00", 0, False),
        ('"Errored, No Charge"', "auto", "0.02", 0, False),
        ('"Aborted, Not Charged"', "gpt-5", "-", 0, False),
        ("Free", "gpt-5", "Free", 0, False),
        ("Included", "auto", "Included", None, False),
        ("Included", "composer-2.5", "Included", 0.00375, False),
        ("Included", "cursor-grok-4.6-high-fast", "Included", 0.0232, False),
        ("Included", "claude-4.5-sonnet-thinking", "Included", 0.015, True),
        ("Included", "claude-4.6-opus-max-thinking", "Included", 0.025, True),
        ("Included", "claude-opus-4-8-thinking-high-fast", "Included", 0.05, True),
        ("Included", "gpt-5-high", "Included", 0.006, True),
        ("Included", "gpt-5-high-fast", "Included", 0.012, True),
        ("Included", "gemini-3.1-pro", "Included", 0.0092, True),
        ("User API Key", "gpt-5", "0.00", 0.006, True),
    ],
)
def test_what_an_event_costs(tmp_path, kind, model, logged, cost, is_estimate):
    lines = [f"{HEADER},Cost", f"{TIME},{kind},{model},No,{TOKENS},{logged}"]
    _, (row,) = billed(tmp_path, lines)
    assert (row["cost_usd"] and float(row["cost_usd"]), row["estimated"]) == (cost, is_estimate)
    assert (row["model"], row["_provider"]) == (model, "cursor")


def test_the_kinds_of_token_do_not_overlap(tmp_path):
    header = f"Date,User,Cloud Agent ID,Kind,Model,{INPUTS},Output,Total Tokens,Cost ($)"
    _, (row,) = billed(tmp_path, [header, f"{TIME},ada,bc-1,Usage-based,auto,{TOKENS},$0.02"])
    names = ("logged_prompt_tokens", "cached_tokens", "cache_write_tokens", "_user", "_session")
    assert [row[name] for name in names] == [13000, 10000, 2000, "ada", "bc-1"]


def test_a_plan_that_counts_requests(tmp_path):
    lines = [
        f"{HEADER},Requests",
        f"{TIME},Included,composer-2.5,No,{TOKENS},17.3",
        f"{TIME},Included,gpt-5,No,,,,,,1",
        f"{TIME},Included,gpt-4o,No,,,,,,Free",
    ]
    totals, _ = billed(tmp_path, lines)
    assert float(totals["cost_usd"]) == 0.00375
    assert (totals["estimated_cost_rows"], totals["unpriced_rows"]) == (1, 1)


def test_exports_that_overlap(tmp_path):
    later = [f"{HEADER},Cost", f"{TIME},Included,auto,No,{TOKENS},0.02"]
    earlier = [
        "Date,User,Kind,Max Mode,Model,Tokens,Cost ($)",
        f"{TIME},You,Included in Pro,No,auto,13100,Included",
    ]
    totals, _ = billed(tmp_path, later, later, earlier)
    assert (float(totals["cost_usd"]), totals["calls"], totals["unpriced_rows"]) == (0.02, 1, 0)


def test_events_whose_times_a_spreadsheet_has_rounded_are_no_repeats(tmp_path):
    event = f"2026-11-09 10:01,Included,auto,No,{TOKENS},0.02"
    totals, _ = billed(tmp_path, [f"{HEADER},Cost", event, event])
    assert float(totals["cost_usd"]) == 0.04


def test_a_file_as_a_spreadsheet_saves_it(tmp_path):
    header = "\ufeff" + f"{HEADER},Cost\r".replace(",", ";").upper()
    event = f"{TIME},Included,auto,No,{TOKENS},".replace(",", ";") + "0,02\r"
    totals, _ = billed(tmp_path, [header, event, ""])
    assert (float(totals["cost_usd"]), totals["estimated_cost_rows"]) == (0.02, 0)
