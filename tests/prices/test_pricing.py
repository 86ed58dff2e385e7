import datetime as dt
import itertools
import subprocess
import sys
from decimal import Decimal
from typing import NamedTuple

import genai_prices
import numpy as np
import pytest
from genai_prices.data import providers

from tokmill.prices import genai_table, pricing
from tokmill.prices.listings import published_key
from tokmill.prices.price_list import SCALE, Price, decode_periods
from tokmill.prices.published import makers_key, published_prices

TIMES = [
    # o3's price fell between these two.
    dt.datetime(2025, 6, 9, 23, 59, 59, tzinfo=dt.UTC),
    dt.datetime(2025, 6, 10, tzinfo=dt.UTC),
    # DeepSeek's rates differ between these hours.
    dt.datetime(2026, 12, 1, 2, tzinfo=dt.UTC),
    dt.datetime(2026, 12, 1, 17, tzinfo=dt.UTC),
]


class Tokens(NamedTuple):
    prompt: int
    completion: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


def costs(key, usages, times, service=""):
    """Return the dollars for each usage at its time, or None where it has no price."""
    amounts = dict(zip(Tokens._fields, np.array(usages).T, strict=True))
    seconds = np.array([int(time.timestamp()) for time in times])
    price = Price(key, decode_periods(published_prices()[key]))
    priced = pricing.costs(price, service, pricing.Usage(amounts, amounts["prompt"], seconds))
    totals = priced.by_kind.sum(axis=0).tolist()
    return [
        Decimal(total).scaleb(-SCALE) if is_known else None
        for total, is_known in zip(totals, priced.is_known, strict=True)
    ]


def cost_by_genai_prices(model, tokens, time, service):
    rates = model.get_prices(time, {"processing": service} if service else None)
    if rates.input_mtok is None or rates.output_mtok is None:
        return None
    usage = genai_prices.Usage(
        input_tokens=tokens.prompt,
        output_tokens=tokens.completion,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write + tokens.cache_write_1h,
        cache_write_1h_tokens=tokens.cache_write_1h,
    )
    return rates.calc_price(usage)["total_price"]


def times_by_service(model):
    """Return the times to compare at. The table has no Batch rates for the earlier ones."""
    times = {"": TIMES}
    if any(variant.when == {"processing": "batch"} for variant in model.price_variants or ()):
        times["batch"] = [time for time in TIMES if time.year == 2026]
    return times


@pytest.mark.parametrize("provider_id", ["openai", "anthropic", "google", "deepseek", "x-ai"])
def test_equal_to_genai_prices(provider_id):
    provider = next(provider for provider in providers if provider.id == provider_id)
    usages = [
        Tokens(prompt, completion=70, cache_read=300, cache_write=200, cache_write_1h=100)
        for prompt in (1000, 200_000, 200_001, 272_001)  # around the long-context thresholds
    ]
    priced_cases = 0
    for model in provider.models:
        for service, times in times_by_service(model).items():
            cases = list(itertools.product(usages, times))
            case_usages, case_times = zip(*cases, strict=True)
            ours = costs(f"{provider_id}/{model.id}", case_usages, case_times, service)
            theirs = [cost_by_genai_prices(model, usage, time, service) for usage, time in cases]
            assert ours == theirs, (model.id, service)
            priced_cases += sum(cost is not None for cost in theirs)
    assert priced_cases > 50


def test_batches_were_half_price_before_the_table_lists_them():
    for key in ("openai/gpt-4o", "openai/o3", "anthropic/claude-3-5-sonnet"):
        [standard] = costs(key, [Tokens(1000, 100)], TIMES[:1])
        [batch] = costs(key, [Tokens(1000, 100)], TIMES[:1], "batch")
        assert batch * 2 == standard


def test_a_service_with_no_rates_is_unpriced():
    assert costs("openai/gpt-4", [Tokens(1000, 100)], TIMES[-1:], "flex") == [None]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("GPT-4o-2024-08-06", "openai/gpt-4o"),
        ("litellm_proxy/openai/gpt-4o-mini", "openai/gpt-4o-mini"),
        ("anthropic:claude-sonnet-4-5-20250929", "anthropic/claude-sonnet-4-5"),
        ("ft:gpt-4o-mini-2024-07-18:acme::x1", "openai/ft:gpt-4o-mini"),
        ("ft:gpt-4.1-mini:acme::x1", None),
        ("groq/gpt-4o", None),
        ("house-model", None),
    ],
)
def test_whose_price_holds(name, key):
    assert published_key(name) == key


def test_the_cached_table_is_the_installed_one_and_spares_the_import():
    assert published_prices() == genai_table.prices()
    for name in genai_table.usual_names():
        assert makers_key(name) == genai_table.makers_key(name)
    program = (
        "import sys; from tokmill.prices.listings import published_key\n"
        "for name in ('gpt-4o-2024-08-06', 'azure/o3'):\n"
        "    print(published_key(name), 'genai_prices' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == ["openai/gpt-4o", "False", "azure/o3-2025-04-16", "True"]


def test_a_kind_of_condition_from_a_later_release_is_not_taken_to_hold_always():
    price = genai_prices.types.ModelPrice(input_mtok=Decimal(1))
    later = genai_prices.types.ConditionalPrice(constraint=object(), prices=price)
    model = genai_prices.types.ModelInfo("m", genai_prices.types.ClauseEquals("m"), prices=[later])
    assert genai_table._periods(model) == []
