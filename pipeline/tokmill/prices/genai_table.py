"""This module reads the price table that genai-prices bundles. Names are in lower case.

Only this file imports that package, and only names that it exports, whose fields mirror the schema
of its published price feed. A later release may add kinds of condition: those are never guessed at.

A *key* names an entry of the table, as `provider/model`.
"""

import datetime as dt
import functools
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from genai_prices import types
from genai_prices.data import providers
from genai_prices.data_snapshot import DataSnapshot

from tokmill.prices.price_list import (
    ANY_PROMPT,
    STANDARD,
    Period,
    Rates,
    Steps,
    encode_periods,
    price_of_one,
)

_THOUSAND = 10**3
_MILLION = 10**6
_MILLISECONDS_PER_HOUR = 3_600_000

# For each of our units: genai-prices' field for its price, and how many units that price buys.
_PRICE_FIELDS = {
    "prompt": ("input_mtok", _MILLION),
    "completion": ("output_mtok", _MILLION),
    "reasoning": ("output_reasoning_mtok", _MILLION),
    "citations": ("output_citation_mtok", _MILLION),
    "cache_read": ("cache_read_mtok", _MILLION),
    "cache_write": ("cache_write_mtok", _MILLION),
    "cache_write_1h": ("cache_write_1h_mtok", _MILLION),
    "cache_read_audio": ("cache_audio_read_mtok", _MILLION),
    "cache_read_image": ("cache_image_read_mtok", _MILLION),
    "cache_read_video": ("cache_video_read_mtok", _MILLION),
    "input_audio": ("input_audio_mtok", _MILLION),
    "input_image": ("input_image_mtok", _MILLION),
    "input_video": ("input_video_mtok", _MILLION),
    "output_audio": ("output_audio_mtok", _MILLION),
    "output_image": ("output_image_mtok", _MILLION),
    "output_video": ("output_video_mtok", _MILLION),
    "web_searches": ("web_searches_kcount", _THOUSAND),
    "file_searches": ("storage_searches_kcount", _THOUSAND),
    "requests": ("requests_kcount", _THOUSAND),
    "pages": ("input_document_kpages", _THOUSAND),
    "characters": ("input_mchars", _MILLION),
    "audio_ms": ("audio_hours", _MILLISECONDS_PER_HOUR),
}
# Names that start so are OpenAI's, whatever the table's own pattern for OpenAI says.
_OTHER_OPENAI_PREFIXES = (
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
_COPIED = "Imported from OpenRouter"  # The comment on such a price starts so.
_KNOWN_CONSTRAINTS = (type(None), types.StartDateConstraint, types.TimeOfDateConstraint)
# A price variant is a service tier if it depends on one of these, and on nothing else.
_SERVICE_CONDITIONS = ("processing", "service_tier", "speed")


class _Offer(NamedTuple):
    """An offer is one set of a model's prices, as genai-prices has it."""

    prices: types.ModelPrice
    service: str
    constraint: object  # when it holds; None for always


def prices() -> dict[str, str]:
    """Return the encoded periods of each key."""
    return {key: encode_periods(_periods(model)) for key, model in _keyed_models()}


def windows() -> dict[str, int]:
    """Return the context window of each key that has one."""
    return {key: model.context_window for key, model in _keyed_models() if model.context_window}


def url_patterns() -> dict[str, str]:
    """Return the pattern that each provider's URLs match."""
    return {provider.id: provider.api_pattern for provider in providers}


def usual_names() -> set[str]:
    """Return the names that the table lists in full for makers' models, without any prefix."""
    names = set()
    for provider in providers:
        if not provider.model_match:  # It only hosts the models of others.
            continue
        for model in provider.models:
            names.add(model.id)
            names.update(_literal_names(model.match))
    return {name.lower() for name in names if "/" not in name and ":" not in name}


def loosely_matched_names() -> dict[str, list[str]]:
    """Return all the names of each key that is also found by only a part of a name."""
    names = {}
    for key, model in _keyed_models():
        if parts := _parts_of_names(model.match):
            listed = [model.id, *_literal_names(model.match), *parts]
            names[key] = [name.lower() for name in listed]
    return names


def copied_keys() -> set[str]:
    """Return the keys whose prices the table has taken from OpenRouter, for want of their own."""
    return {
        key
        for key, model in _keyed_models()
        if (model.price_comments or "").startswith(_COPIED) and not key.startswith("openrouter/")
    }


def key_at(provider_id: str, name: str) -> str | None:
    """Return the key for a model at a provider. A reseller may use another provider's entry."""
    provider = next(provider for provider in providers if provider.id == provider_id)
    model = provider.find_model(name, all_providers=providers)
    return _keys_by_model_identity()[id(model)] if model else None


def makers_key(name: str) -> str | None:
    """Return the key for a model at the provider that makes it. A fine-tune has its own key."""
    for provider in providers:
        if _is_maker(provider, name):
            return key_at(provider.id, name)
    return None


def provider_named(name: str) -> str | None:
    """Return the id of the provider that goes by this name."""
    # The package's current snapshot is not used, since the user's program may have replaced it.
    bundled = DataSnapshot(providers, from_auto_update=False)
    try:
        return bundled.find_provider(None, name, None).id
    except LookupError:
        return None


def _keyed_models() -> Iterator[tuple[str, types.ModelInfo]]:
    for provider in providers:
        for model in provider.models:
            yield f"{provider.id}/{model.id}", model


@functools.cache
def _keys_by_model_identity() -> dict[int, str]:
    """Map each model's `id()` to its key, since a model does not name its provider."""
    return {id(model): key for key, model in _keyed_models()}


def _literal_names(clause: object) -> list[str]:
    """Return the names that a matching clause tests for equality."""
    if isinstance(clause, types.ClauseOr):
        return [name for branch in clause.or_ for name in _literal_names(branch)]
    if isinstance(clause, types.ClauseEquals):
        return [clause.equals]
    return []


def _parts_of_names(clause: object) -> list[str]:
    """Return the texts that a matching clause looks for within a name."""
    match clause:
        case types.ClauseOr(or_=branches) | types.ClauseAnd(and_=branches):
            return [part for branch in branches for part in _parts_of_names(branch)]
        case types.ClauseStartsWith(starts_with=part) | types.ClauseContains(contains=part):
            return [part]
        case types.ClauseEndsWith(ends_with=part):
            return [part]
    return []


def _is_maker(provider: types.Provider, name: str) -> bool:
    if provider.id == "openai" and name.startswith(_OTHER_OPENAI_PREFIXES):
        return True
    return provider.model_match is not None and provider.model_match.is_match(name)


def _periods(model: types.ModelInfo) -> list[Period]:
    """Return a model's periods. It has none if any of its constraints is of an unknown kind."""
    offers = _offers(model)
    if not all(isinstance(offer.constraint, _KNOWN_CONSTRAINTS) for offer in offers):
        return []
    return [_period(offer) for offer in offers]


def _offers(model: types.ModelInfo) -> list[_Offer]:
    if isinstance(model.prices, list):
        offers = [_Offer(dated.prices, STANDARD, dated.constraint) for dated in model.prices]
    else:
        offers = [_Offer(model.prices, STANDARD, None)]
    for variant in getattr(model, "price_variants", None) or ():
        if len(variant.when) != 1:
            continue
        [(condition, service)] = variant.when.items()
        if condition in _SERVICE_CONDITIONS:
            offers.append(_Offer(variant.prices, service, variant.constraint))
    return offers


def _period(offer: _Offer) -> Period:
    rates = _rates(offer.prices)
    constraint = offer.constraint
    if isinstance(constraint, types.StartDateConstraint):
        start = _unix_seconds(constraint.start_date, dt.time())
        return Period(rates, offer.service, start=start)
    if isinstance(constraint, types.TimeOfDateConstraint):
        first_day = dt.date(1970, 1, 1)
        opens = _unix_seconds(first_day, constraint.start_time)
        closes = _unix_seconds(first_day, constraint.end_time)
        return Period(rates, offer.service, hours=(opens, closes))
    return Period(rates, offer.service)


def _unix_seconds(day: dt.date, time: dt.time) -> int:
    return int(dt.datetime.combine(day, time, time.tzinfo or dt.UTC).timestamp())


def _rates(prices: types.ModelPrice) -> Rates:
    rates = {}
    for unit, (field, quantity) in _PRICE_FIELDS.items():
        price = getattr(prices, field, None)
        if price is not None:
            rates[unit] = _steps(price, quantity)
    return rates


def _steps(price: Decimal | types.TieredPrices, quantity: int) -> Steps:
    if isinstance(price, Decimal):
        return [(ANY_PROMPT, price_of_one(price, quantity))]
    higher_steps = [(tier.start, price_of_one(tier.price, quantity)) for tier in price.tiers]
    return [(ANY_PROMPT, price_of_one(price.base, quantity)), *higher_steps]
