import datetime as dt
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
    dt.datetime(*fields, tzinfo=dt.UTC)
    for fields in [(2025, 6, 9, 23, 59, 59), (2025, 6, 10), (2026, 12, 1, 2), (2026, 12, 1, 17)]
]


class Usage(NamedTuple):
    prompt: int
    completion: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


def costs(key, usages, times, service=""):
    amounts = dict(zip(Usage._fields, np.array(usages).T, strict=True))
    seconds = np.array([int(time.timestamp()) for time in times])
    price = Price(key, decode_periods(published_prices()[key]))
    got = pricing.costs(price, service, pricing.Usage(amounts, amounts["prompt"], seconds))
    pairs = zip(got.by_kind.sum(axis=0).tolist(), got.is_known, strict=True)
    return [Decimal(cost).scaleb(-SCALE) if is_known else None for cost, is_known in pairs]


@pytest.mark.parametrize("provider_id", ["openai", "anthropic", "google", "deepseek", "x-ai"])
def test_equal_to_genai_prices(provider_id):
    provider = next(one for one in providers if one.id == provider_id)
    usages = [Usage(size, 70, 300, 200, 100) for size in (1000, 200_000, 200_001, 272_001)]
    cases = [(usage, time) for usage in usages for time in TIMES]
    compared = 0
    for model in provider.models:
        services = [("", cases)]
        if any(one.when == {"processing": "batch"} for one in model.price_variants or ()):
            services.append(("batch", [case for case in cases if case[1].year == 2026]))
        for service, chosen in services:
            ours = costs(f"{provider_id}/{model.id}", *zip(*chosen, strict=True), service)
            for cost, (usage, time) in zip(ours, chosen, strict=True):
                theirs = genai_prices.Usage(
                    input_tokens=usage.prompt,
                    output_tokens=70,
                    cache_read_tokens=300,
                    cache_write_tokens=300,
                    cache_write_1h_tokens=100,
                )
                context = {"processing": service} if service else None
                rates = model.get_prices(time, context)
                if rates.input_mtok is None or rates.output_mtok is None:
                    assert cost is None, model.id
                else:
                    assert cost == rates.calc_price(theirs)["total_price"], (model.id, service)
                    compared += 1
    assert compared > 50


def test_batches_were_half_price_before_the_table_lists_them():
    for key in ("openai/gpt-4o", "openai/o3", "anthropic/claude-3-5-sonnet"):
        arguments = (key, [Usage(1000, 100)], TIMES[:1])
        assert costs(*arguments, "batch")[0] * 2 == costs(*arguments)[0]


def test_a_service_with_no_rates_is_unpriced():
    assert costs("openai/gpt-4", [Usage(1000, 100)], TIMES[-1:], "flex") == [None]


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
    assert all(makers_key(n) == genai_table.makers_key(n) for n in genai_table.usual_names())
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
