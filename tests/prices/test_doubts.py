"""A price that may not be the one that was billed makes an estimate, with its direction."""

import pytest

import tokmill
from tests.calls.conftest import bill  # noqa: F401
from tests.calls.logs import WHEN, chat_response, openai_usage

# ruff: noqa: F811
MAKERS_PRICE = "maker's price, at a host with no known prices"
DISPUTED = "price on which the published lists disagree"
SIMILAR = "price of a model with a similar name"
ANOTHER_SELLER = "price of another seller"
CHEAPER_REGION = "price of a cheaper region"
MAY_BE_GLOBAL = "regional price, at an endpoint that may be global"
MAY_BE_REGIONAL = "global price, at an endpoint that may be regional"
MAY_BE_LONG = "sum of calls that may have had long-context rates"
MAY_BE_A_SUM = "long-context rates, for a row that may be a sum of calls"
SEARCH_FEE = "fee that the usage does not show: web search"

AZURE = "https://mine.services.ai.azure.com/models/chat/completions"
BEDROCK = "https://bedrock-runtime.{}.amazonaws.com"
NOVA = "amazon.nova-pro-v1:0"
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"


def row(model, prompt=1000, completion=100, **more):
    return {"timestamp": WHEN, "model": model, "usage": openai_usage(prompt, completion), **more}


def direction(billed):
    totals = billed.totals
    if not totals["estimated_cost_rows"]:
        return "exact"
    if totals["at_least_rows"]:
        return "at least"
    return "at most" if totals["at_most_rows"] else "about"


@pytest.mark.parametrize(
    "model",
    [
        "claude-opus-4-10",
        "claude-opus-4-10-20280101",
        "claude-sonnet-4-5-mini",
        "gemini-2.5-pro-ultra",
        "gemini-3.8-flash-lite",
        "gpt-5-nano-2",
        "kimi-k2.6-turbo",
        "azure/o4-mini-deep-think",
        "us.amazon.nova-pro-v3:0",
        "us.anthropic.claude-opus-4-6-pro-v1:0",
    ],
)
def test_a_name_that_only_resembles_a_listed_one(bill, model):
    assert bill([row(model)]).reasons == [SIMILAR]


@pytest.mark.parametrize(
    "model",
    [
        "claude-sonnet-4-5-20250929",
        "claude-sonnet-4-20250514",
        "claude-opus-4-6[1m]",
        "claude-3-5-sonnet-v2@20241022",
        "gemini-2.0-flash-001",
        "gemini-2.5-pro-preview-06-05",
        "gemini-3.1-pro-preview-customtools",
        "gpt-5-nano-2025-08-07",
        "ft:gpt-4o-mini-2024-07-18:acme:support:x1",
        "us.meta.llama3-3-70b-instruct-v1:0",
        "openai.gpt-oss-120b-1:0",
        "ft:gpt-3.5-turbo-0125:acme::x1",
        "ft:gpt-4o-2024-08-06:acme::x1:ckpt-step-88",
        "ft:gpt-4-0613:acme::x1",
        "gpt-4o-mini-2024-07-18.ft-0e208cf3",
    ],
)
def test_a_snapshot_has_its_models_price(bill, model):
    billed = bill([row(model)])
    assert (billed.reasons, billed.totals["unpriced_rows"]) == ([], 0)


def test_the_response_says_what_a_deployment_serves(bill):
    response = chat_response("o4-mini")
    billed = bill([{"model": "o4-mini-prod", "url": AZURE, "response": response}])
    assert (billed.costs, billed.reasons) == ([0.00154], [])


@pytest.mark.parametrize(
    ("model", "host", "cost", "reasons", "errs"),
    [
        ("azure/gpt-5.1", None, 0.00225, [], "exact"),
        ("azure/global/gpt-5.1", None, 0.00225, [], "exact"),
        ("azure/eu/gpt-5.1", None, 0.002475, [], "exact"),
        ("us/gpt-5.1", "azure", 0.002475, [], "exact"),
        ("azure/us-gov/gpt-5.1", None, 0.002475, [CHEAPER_REGION], "at least"),
        ("eu/gpt-5.1", None, 0.00225, [CHEAPER_REGION], "at least"),
        ("claude-haiku-4-5", AZURE, 0.0015, [], "exact"),
        ("gpt-oss-120b", AZURE, 0.000057, [ANOTHER_SELLER], "about"),
        ("gpt-oss-120b", None, 0.000057, [ANOTHER_SELLER], "about"),
        ("grok-3", AZURE, 0.0045, [ANOTHER_SELLER], "about"),
        (f"us.{NOVA}", BEDROCK.format("us-west-2"), 0.00112, [], "exact"),
        (f"eu.{NOVA}", None, 0.00112, [CHEAPER_REGION], "at least"),
        (NOVA, BEDROCK.format("ap-south-1"), 0.00112, [CHEAPER_REGION], "at least"),
        (f"bedrock/eu-west-2/{NOVA}", None, 0.00112, [CHEAPER_REGION], "at least"),
        (f"eu.{SONNET}", BEDROCK.format("eu-west-1"), 0.00495, [], "exact"),
        (f"global.{SONNET}", BEDROCK.format("eu-west-1"), 0.0045, [], "exact"),
        (f"us-gov.{SONNET}", None, 0.00495, [CHEAPER_REGION], "at least"),
        (SONNET, "bedrock", 0.00495, [MAY_BE_GLOBAL], "at most"),
        ("anthropic.claude-sonnet-4-20250514-v1:0", "bedrock", 0.0045, [], "exact"),
        ("vertex_ai/claude-sonnet-4-5", None, 0.0045, [MAY_BE_REGIONAL], "at least"),
        ("gemini-2.5-flash", "vertex_ai", 0.00055, [], "exact"),
        ("gemini-2.0-flash", "vertex_ai", 0.00014, [ANOTHER_SELLER], "about"),
        ("openai/gpt-4o", "openrouter", 0.0035, [], "exact"),
        ("claude-opus-4.6-1m-internal", "github-copilot", 0.0075, [MAKERS_PRICE], "about"),
        ("github_copilot/gpt-5.1-codex", None, 0.00225, [MAKERS_PRICE], "about"),
        ("gpt-5-mini", "github-copilot", 0.00045, [], "exact"),
        ("mistral-large-latest", None, 0.0026, [DISPUTED], "about"),
        ("mistral-large-2411", None, 0.0026, [], "exact"),
        ("sonar", "perplexity", 0.0131, ["highest of the fees for a request"], "at most"),
        ("perplexity/sonar", "openrouter", 0.0011, [SEARCH_FEE], "at least"),
        ("gpt-4o-search-preview", None, 0.0035, [SEARCH_FEE], "at least"),
    ],
)
def test_sellers_regions_and_fees(bill, model, host, cost, reasons, errs):
    column = "url" if host and "://" in host else "provider"
    billed = bill([row(model, **{column: host})])
    assert (billed.costs, billed.reasons, direction(billed)) == ([cost], reasons, errs)


def test_azures_router_has_a_fee(bill):
    billed = bill([{"model": "model-router", "url": AZURE, "response": chat_response()}])
    assert (billed.costs, direction(billed)) == ([0.0035], "at least")


def test_an_alias_names_the_zone_and_an_own_price_has_no_doubt(bill, tmp_path):
    path = tmp_path / "models.toml"
    path.write_text(
        '[models]\nprod = "azure/eu/gpt-5.1"\n'
        '[models."gpt-oss-120b"]\ninput-price = 1\noutput-price = 2\n'
    )
    cached = row("gpt-oss-120b", url=AZURE)
    cached["usage"]["cached_tokens"] = 500
    billed = bill([row("prod", url=AZURE), cached], models=path)
    assert (billed.costs, billed.summary["cost_estimates"]) == ([0.002475, 0.0012], [])


def test_a_logged_cost_comes_before_a_borrowed_price(bill):
    billed = bill([row("gpt-oss-120b", url=AZURE, cost=0.00021)])
    assert (billed.costs, billed.reasons) == ([0.00021], ["cost as the log works it out"])


def test_a_logged_cost_that_agrees_shows_the_endpoint(bill):
    assert bill([row(SONNET, cost=0.00495)]).reasons == []


def test_rates_that_an_entry_lacks(bill):
    cached = row("gpt-4", completion=0)
    cached["usage"]["cached_tokens"] = 500
    billed = bill([cached])
    assert (billed.costs, direction(billed)) == ([0.03], "at most")
    billed = bill([row("claude-sonnet-4-20250514", 300_000, 0)])
    assert (billed.costs, billed.reasons) == ([0.9], ["no rate for long prompts"])


def report(model, tokens, day="2026-12-01", **labels):
    result = {"model": model, "service_tier": "standard", "uncached_input_tokens": tokens}
    return {"starting_at": f"{day}T00:00:00Z", "results": [result | labels]}


@pytest.mark.parametrize(
    ("record", "cost", "reasons"),
    [
        (report("claude-haiku-5-5", 150_000, context_window="0-200k"), 0.015, [MAY_BE_LONG]),
        (report("claude-haiku-5-5", 100_000, context_window="0-200k"), 0.01, []),
        (report("claude-haiku-5-5", 150_000, context_window="0-100k"), 0.015, []),
        (report("claude-haiku-5-5", 150_000, context_window="100k-1M"), 0.075, []),
        (report("claude-sonnet-4-5", 10**6, "2026-01-05", context_window="0-200k"), 3, []),
        (report("claude-sonnet-4-5", 10**6, "2026-01-05"), 3, [MAY_BE_LONG]),
        # By then it took no longer prompts, and Opus had one rate for all lengths.
        (report("claude-sonnet-4-5", 10**6), 3, []),
        (report("claude-opus-4-6", 10**6), 5, []),
        ({"model": "gpt-5.4", "input_tokens": 272_000, "requests": 9}, 0.68, []),
        ({"model": "gpt-5.4", "input_tokens": 300_000, "requests": 9}, 0.75, [MAY_BE_LONG]),
        ({"model": "gpt-5.4", "input_tokens": 300_000, "requests": 9, "cost": 0.75}, 0.75, []),
        ({"model": "gpt-5", "input_tokens": 10**6, "requests": 9}, 1.25, []),
        (
            {"model": "gpt-5.4", "input_tokens": 10**7},
            25,
            ["taken for a sum of calls, at the base rate"],
        ),
    ],
)
def test_a_sum_that_may_cross_a_tier(bill, record, cost, reasons):
    billed = bill([record])
    assert (billed.costs, billed.reasons) == ([cost], reasons)
    assert direction(billed) == ("at least" if reasons else "exact")


@pytest.mark.parametrize(
    ("columns", "options", "is_marked"),
    [
        ({"timestamp": WHEN}, {}, False),
        ({}, {}, False),
        ({"timestamp": "2026-11-10"}, {}, True),
        ({"timestamp": "2026-11-10"}, {"timezone": "Asia/Kolkata"}, True),
        ({"timestamp": "2026-11-10", "requests": 1}, {}, False),
        ({"when": "2026-11-10"}, {"time_column": "when"}, True),
        ({"date": "2026-11-10"}, {}, True),
        ({"Week": "2026-W46"}, {}, True),
        ({"date": WHEN}, {}, False),
        ({"date": "2026-11-10", "timestamp": WHEN}, {}, False),
    ],
)
def test_a_row_that_may_be_a_days_sum(bill, columns, options, is_marked):
    long = {"model": "gemini-2.5-pro", "input_tokens": 400_000, **columns}
    billed = bill([long, long | {"input_tokens": 200_000}], **options)
    assert (billed.costs, billed.rows["estimated"]) == ([1, 0.25], [is_marked, False])
    assert direction(billed) == ("at most" if is_marked else "exact")


def test_a_prompt_above_the_window_may_be_a_sum_unless_it_has_a_response(bill):
    assert bill([row("claude-sonnet-4-5", 300_000)]).reasons == [MAY_BE_A_SUM]
    response = chat_response("claude-sonnet-4-5", openai_usage(300_000))
    assert bill([{"timestamp": "2026-11-10", "response": response}]).reasons == []


def test_a_date_does_not_say_which_hours_rate_applies(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text("timestamp,model,input_tokens\n2026-11-10,deepseek-v4-flash,100000\n")
    totals = tokmill.chat(path).summary["totals"]
    assert (float(totals["cost_usd"]), totals["at_least_rows"]) == (0.015, 1)
    # Midnight in Denver is a peak hour.
    totals = tokmill.chat(path, timezone="America/Denver").summary["totals"]
    assert (float(totals["cost_usd"]), totals["at_most_rows"]) == (0.03, 1)


def test_bedrocks_id_names_the_model_that_answered(bill):
    billed = bill([row("claude-sonnet-4-5-20250929")], model=f"us.{SONNET}")
    assert (billed.costs, billed.reasons) == ([0.00495], [])
    billed = bill([row("claude-sonnet-4-20250514")], model=f"us.{SONNET}")
    assert billed.reasons == ["tokens logged for another model"]
