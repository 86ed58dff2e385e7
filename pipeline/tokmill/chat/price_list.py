"""genai-prices' bundled table, and a user's own prices, in one form that can be stored."""

import datetime as dt
import functools
from collections.abc import Iterator, Mapping
from decimal import Decimal

import msgspec
from genai_prices import data_snapshot, types
from genai_prices.data import providers

from tokmill.bpe.model_names import base_model_name

SCALE = 12  # money is a whole number of 10**-12 dollars

# genai-prices' name for the price of each amount, and how many of it that price buys.
UNITS = {
    "prompt": ("input_mtok", 10**6),
    "completion": ("output_mtok", 10**6),
    "cache_read": ("cache_read_mtok", 10**6),
    "cache_write": ("cache_write_mtok", 10**6),
    "cache_write_1h": ("cache_write_1h_mtok", 10**6),
    "input_audio": ("input_audio_mtok", 10**6),
    "output_audio": ("output_audio_mtok", 10**6),
    "web_searches": ("web_searches_kcount", 10**3),
    "requests": ("requests_kcount", 10**3),
}

# The price of one. A step holds for the whole of a request whose prompt is above its threshold.
Steps = list[tuple[int, int]]
Rates = dict[str, Steps]


class Period(msgspec.Struct, array_like=True, omit_defaults=True):
    rates: Rates
    service: str = ""  # such as "batch"; its rates replace only those that they name
    start: int | None = None  # Unix seconds
    hours: tuple[int, int] | None = None  # seconds of the day in UTC, which may wrap past midnight

    def holds_at(self, time: int) -> bool:
        if self.hours:
            first, last = self.hours
            return (time - first) % 86400 < (last - first) % 86400
        return self.start is None or time >= self.start


def flat_rates(per_million: Mapping[str, Decimal | None]) -> Rates:
    return {unit: _steps(price, 10**6) for unit, price in per_million.items() if price is not None}


def packed(periods: list[Period]) -> str:
    return msgspec.json.encode(periods).decode()


def unpacked(text: str) -> list[Period]:
    return msgspec.json.decode(text, type=list[Period])


@functools.cache
def published_prices() -> dict[str, str]:
    """Packed periods by `provider/model`."""
    return {key: packed(list(_periods(model))) for key, model in _models().values()}


@functools.lru_cache(maxsize=4096)
def published_key(model_name: str) -> str | None:
    """A provider before the name chooses whose price holds. A fine-tune has a price of its own."""
    name = model_name.strip().lower()
    prefix, slash, rest = name.partition("/" if "/" in name else ":")
    provider = data_snapshot.find_provider_by_id(providers, prefix) if slash else None
    if provider and (model := provider.find_model(rest, all_providers=providers)):
        return _models()[id(model)][0]
    if provider and provider.id not in ("openai", "azure"):
        return None  # a reseller's price is not the maker's
    if slash and base_model_name(f"{prefix}/name") == "name":  # a gateway, or a route within one
        return published_key(rest)
    for provider in providers:
        is_maker = provider.id == "openai" and name.startswith(("ft:", "chatgpt-", "codex-"))
        if is_maker or (provider.model_match and provider.model_match.is_match(name)):
            model = provider.find_model(name, all_providers=providers)
            return _models()[id(model)][0] if model else None
    return None


@functools.cache
def _models() -> dict[int, tuple[str, types.ModelInfo]]:
    return {id(m): (f"{provider.id}/{m.id}", m) for provider in providers for m in provider.models}


def _periods(model: types.ModelInfo) -> Iterator[Period]:
    if isinstance(model.prices, types.ModelPrice):
        yield _period(model.prices, "", None)
    else:
        yield from (_period(one.prices, "", one.constraint) for one in model.prices)
    for variant in model.price_variants or ():
        if list(variant.when) in (["processing"], ["service_tier"], ["speed"]):
            (service,) = variant.when.values()
            yield _period(variant.prices, service, variant.constraint)


def _period(prices: types.ModelPrice, service: str, constraint: object) -> Period:
    named = ((unit, vars(prices).get(key), per) for unit, (key, per) in UNITS.items())
    rates = {unit: _steps(price, per) for unit, price, per in named if price is not None}
    if isinstance(constraint, types.StartDateConstraint):
        return Period(rates, service, start=_seconds(constraint.start_date, dt.time()))
    if isinstance(constraint, types.TimeOfDateConstraint):
        day = dt.date(1970, 1, 1)
        hours = _seconds(day, constraint.start_time), _seconds(day, constraint.end_time)
        return Period(rates, service, hours=hours)
    return Period(rates, service)


def _seconds(day: dt.date, time: dt.time) -> int:
    return int(dt.datetime.combine(day, time, time.tzinfo or dt.UTC).timestamp())


def _steps(price: Decimal | types.TieredPrices, per: int) -> Steps:
    steps = [(-1, price)] if isinstance(price, Decimal) else [(-1, price.base)]
    steps += [] if isinstance(price, Decimal) else [(t.start, t.price) for t in price.tiers]
    return [(threshold, round(dollars * (10**SCALE // per))) for threshold, dollars in steps]
