"""Reading the table that genai-prices bundles. Names are in lower case.

Only this file imports that package, and only names that it exports, whose fields mirror the schema
of its published price feed. A later release may add kinds of condition: those are never guessed at.
"""

import datetime as dt
import functools
from decimal import Decimal

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_snapshot import DataSnapshot

from tokmill.bpe.model_names import base_model_name
from tokmill.prices.price_list import Period, Steps, packed, price_of_one

# genai-prices' name for the price of each amount, and how many of it that price buys.
_UNITS = {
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
_CONSTRAINTS = (type(None), types.StartDateConstraint, types.TimeOfDateConstraint)


def prices() -> dict[str, str]:
    return {key: packed(_periods(model)) for key, model in _models().values()}


def usual_names() -> set[str]:
    """Those that the table spells out for a maker's models, with no provider before them."""
    models = (model for provider in providers if provider.model_match for model in provider.models)
    names = (name.lower() for model in models for name in (model.id, *_spelt_out(model.match)))
    return {name for name in names if "/" not in name and ":" not in name}


def _spelt_out(clause: object) -> list[str]:
    if isinstance(clause, types.ClauseOr):
        return [name for one in clause.or_ for name in _spelt_out(one)]
    return [clause.equals] if isinstance(clause, types.ClauseEquals) else []


def key_of(name: str) -> str | None:
    """A provider before the name chooses whose price holds. A fine-tune has a price of its own."""
    prefix, slash, rest = name.partition("/" if "/" in name else ":")
    provider = _provider(prefix) if slash else None
    if provider and (model := provider.find_model(rest, all_providers=providers)):
        return _models()[id(model)][0]
    if provider and provider.id not in ("openai", "azure"):
        return None  # a reseller's price is not the maker's
    if slash and base_model_name(f"{prefix}/name") == "name":  # a gateway, or a route within one
        return key_of(rest)
    for provider in providers:
        is_maker = provider.id == "openai" and name.startswith(("ft:", "chatgpt-", "codex-"))
        if is_maker or (provider.model_match and provider.model_match.is_match(name)):
            model = provider.find_model(name, all_providers=providers)
            return _models()[id(model)][0] if model else None
    return None


@functools.cache
def _models() -> dict[int, tuple[str, types.ModelInfo]]:
    return {id(m): (f"{provider.id}/{m.id}", m) for provider in providers for m in provider.models}


def _provider(name: str) -> types.Provider | None:
    # Not the package's current snapshot, which the user's program may have replaced.
    try:
        return DataSnapshot(providers, from_auto_update=False).find_provider(None, name, None)
    except LookupError:
        return None


def _periods(model: types.ModelInfo) -> list[Period]:
    offers: list[tuple[types.ModelPrice, str, object]]
    if isinstance(model.prices, list):
        offers = [(one.prices, "", one.constraint) for one in model.prices]
    else:
        offers = [(model.prices, "", None)]
    for variant in getattr(model, "price_variants", None) or ():
        if list(variant.when) in (["processing"], ["service_tier"], ["speed"]):
            offers.append((variant.prices, *variant.when.values(), variant.constraint))
    is_understood = all(isinstance(constraint, _CONSTRAINTS) for _, _, constraint in offers)
    return [_period(*offer) for offer in offers] if is_understood else []


def _period(prices: types.ModelPrice, service: str, constraint: object) -> Period:
    named = ((unit, getattr(prices, key, None), per) for unit, (key, per) in _UNITS.items())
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
    return [(threshold, price_of_one(dollars, per)) for threshold, dollars in steps]
