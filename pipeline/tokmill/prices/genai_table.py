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

from tokmill.prices.price_list import Period, Steps, packed, price_of_one

# genai-prices' name for the price of each amount, and how many of it that price buys.
_TOKENS = {
    "prompt": "input_mtok",
    "completion": "output_mtok",
    "reasoning": "output_reasoning_mtok",
    "citations": "output_citation_mtok",
    **{name: f"{name}_mtok" for name in ("cache_read", "cache_write", "cache_write_1h")},
    **{f"cache_read_{m}": f"cache_{m}_read_mtok" for m in ("audio", "image", "video")},
    **{
        f"{way}_{m}": f"{way}_{m}_mtok"
        for way in ("input", "output")
        for m in ("audio", "image", "video")
    },
}
_UNITS = {unit: (key, 10**6) for unit, key in _TOKENS.items()} | {
    "web_searches": ("web_searches_kcount", 10**3),
    "file_searches": ("storage_searches_kcount", 10**3),
    "requests": ("requests_kcount", 10**3),
    "pages": ("input_document_kpages", 10**3),
    "characters": ("input_mchars", 10**6),
    "audio_ms": ("audio_hours", 3_600_000),
}
_ALSO_OPENAI = (
    "ft:",
    "chatgpt-",
    "codex-",
    "text-embedding-3",
    "text-embedding-ada",
    "davinci",
    "babbage",
    "computer-use",
    "omni-moderation",
)
_CONSTRAINTS = (type(None), types.StartDateConstraint, types.TimeOfDateConstraint)


def prices() -> dict[str, str]:
    return {key: packed(_periods(model)) for key, model in _models().values()}


def windows() -> dict[str, int]:
    return {key: model.context_window for key, model in _models().values() if model.context_window}


def url_patterns() -> dict[str, str]:
    return {provider.id: provider.api_pattern for provider in providers}


def usual_names() -> set[str]:
    """Those that the table spells out for a maker's models, with no provider before them."""
    models = (model for provider in providers if provider.model_match for model in provider.models)
    names = (name.lower() for model in models for name in (model.id, *_spelt_out(model.match)))
    return {name for name in names if "/" not in name and ":" not in name}


def _spelt_out(clause: object) -> list[str]:
    if isinstance(clause, types.ClauseOr):
        return [name for one in clause.or_ for name in _spelt_out(one)]
    return [clause.equals] if isinstance(clause, types.ClauseEquals) else []


def key_at(provider_id: str, name: str) -> str | None:
    """Whose price holds at that provider, which may resell another's models at their price."""
    provider = next(one for one in providers if one.id == provider_id)
    model = provider.find_model(name, all_providers=providers)
    return _models()[id(model)][0] if model else None


def makers_key(name: str) -> str | None:
    """A fine-tune has a price of its own."""
    for provider in providers:
        is_maker = provider.id == "openai" and name.startswith(_ALSO_OPENAI)
        if is_maker or (provider.model_match and provider.model_match.is_match(name)):
            return key_at(provider.id, name)
    return None


@functools.cache
def _models() -> dict[int, tuple[str, types.ModelInfo]]:
    return {id(m): (f"{provider.id}/{m.id}", m) for provider in providers for m in provider.models}


def provider_named(name: str) -> str | None:
    # Not the package's current snapshot, which the user's program may have replaced.
    try:
        return DataSnapshot(providers, from_auto_update=False).find_provider(None, name, None).id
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
