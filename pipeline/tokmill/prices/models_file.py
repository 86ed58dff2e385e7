"""This module reads a user's TOML file of aliases, context windows, prices and discounts.

The helpers raise ValueError, and each caller adds where the fault is: the model, then the file.
"""

import contextlib
import dataclasses
import datetime as dt
import os
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError, did_you_mean, quoted
from tokmill.base.settings_files import read_toml, with_plain_keys
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.prices.listings import published_key, seller_at
from tokmill.prices.price_list import BATCH, STANDARD, Period, flat_rates
from tokmill.prices.published import published_providers

_MAX_PRICE = 1000  # dollars for a million tokens
_MAX_WINDOW = 10**12
_DISCOUNT_DECIMALS = 9
_FIRST_START = 946_684_800  # 2000-01-01, in Unix seconds
_LAST_START = 32_503_680_000  # 3000-01-01

# Each key sets the price of one unit in one service tier.
_PRICE_KEYS = {
    "input-price": (STANDARD, "prompt"),
    "output-price": (STANDARD, "completion"),
    "cached-input-price": (STANDARD, "cache_read"),
    "cache-write-price": (STANDARD, "cache_write"),
    "cache-write-1h-price": (STANDARD, "cache_write_1h"),
    "batch-input-price": (BATCH, "prompt"),
    "batch-output-price": (BATCH, "completion"),
}
_FILE_KEYS = ("models", "providers")
_MODEL_KEYS = ("alias", "tokenizer", "context-window", "discount", "prices", *_PRICE_KEYS)
_DATED_KEYS = ("from", *_PRICE_KEYS)
_PROVIDER_KEYS = ("discount",)

# Each has the time from which it holds, in Unix seconds, and its periods. The times rise.
DatedPrices = tuple[tuple[int, list[Period]], ...]


@dataclasses.dataclass(frozen=True)
class UserModel:
    """This is a model of the user's file, with what it inherits from the file's other models."""

    alias: str  # the name that its chain of aliases ends in, which may be its own
    tokenizer: str | None = None
    context_window: int | None = None
    prices: list[Period] | None = None
    dated_prices: DatedPrices = ()  # Before the first, the model is priced as if it had none.


class ModelsFile(NamedTuple):
    """Names are in lower case. A discount is the share that is taken off, as decimal text."""

    models: Mapping[str, UserModel] = {}
    model_discounts: Mapping[str, str] = {}
    provider_discounts: Mapping[str, str] = {}


def read_models(path: Path) -> ModelsFile:
    """Read a models file, or raise a UsageError that names the file and its first fault."""
    try:
        sections = _checked_settings(read_toml(path), _FILE_KEYS, path)
        models, model_discounts = _read_model_tables(sections.get("models", {}), path)
        provider_discounts = _read_provider_tables(sections.get("providers", {}), path)
        return ModelsFile(_with_inheritance(models), model_discounts, provider_discounts)
    except ValueError as error:
        fault = str(error)
        if not fault.endswith((".", "?")):
            fault += "."
        raise UsageError(f"{path}: {fault}") from None


@contextlib.contextmanager
def _naming_faults(subject: str) -> Iterator[None]:
    """Put `subject` before the message of any ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{subject}: {error}") from None


def _read_model_tables(tables: Any, path: Path) -> tuple[dict[str, UserModel], dict[str, str]]:
    """Return the models, before they inherit anything, and the discounts by model."""
    if not isinstance(tables, dict):
        raise ValueError('give each model a table of its own, as in [models."my-model"]')
    models: dict[str, UserModel] = {}
    discounts: dict[str, str] = {}
    for given_name, table in tables.items():
        name = given_name.strip().lower()
        if name in models or name in discounts:
            raise ValueError(f"the model {given_name} is given twice")
        with _naming_faults(f"model {given_name}"):
            if isinstance(table, dict):
                settings = _checked_settings(table, _MODEL_KEYS, path)
            else:  # `name = "gpt-4o"` is short for a table with only an alias.
                settings = {"alias": table}
            if "discount" in settings:
                discounts[name] = _discount(settings["discount"])
            if settings.keys() != {"discount"}:
                models[name] = _model(name, settings, path)
            elif not published_key(name):
                raise ValueError(
                    "it has a discount, but no published price to take that from. Give it an "
                    "alias, or input-price and output-price"
                )
    return models, discounts


def _read_provider_tables(tables: Any, path: Path) -> dict[str, str]:
    """Return the discounts by provider."""
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError("give each provider a table of its own, as in [providers.anthropic]")
    discounts: dict[str, str] = {}
    for given_name, table in tables.items():
        with _naming_faults(f"provider {given_name}"):
            provider = _provider_id(given_name.strip().lower())
            settings = _checked_settings(table, _PROVIDER_KEYS, path)
            if "discount" not in settings:
                raise ValueError('its table is empty. Give it a discount, as in discount = "15%"')
            discount = _discount(settings["discount"])
            # Several names can mean one provider, as google and vertex do.
            if discounts.get(provider, discount) != discount:
                raise ValueError(
                    f"an earlier table gives {provider} another discount. Keep only one of them"
                )
            discounts[provider] = discount
    return discounts


def _provider_id(name: str) -> str:
    if provider := seller_at(name):
        return provider
    known = sorted(published_providers())
    hint = did_you_mean(name, known) or f" Its providers are: {', '.join(known)}."
    raise ValueError(f"the price table has no such provider.{hint}")


def _checked_settings(table: dict[str, Any], known: tuple[str, ...], path: Path) -> dict[str, Any]:
    """Return a table with its keys in their usual spelling. Refuse a key that is not known."""
    settings = with_plain_keys(table, path)
    for given_key, (key, value) in zip(table, settings.items(), strict=True):
        if key in known:
            continue
        # TOML reads an unquoted gpt-4.1 as the key 1 within the model gpt-4.
        is_rest_of_name = isinstance(value, dict) or key[:1].isdigit()
        if known is _MODEL_KEYS and key == "from":
            hint = ' A from belongs in a table of dated prices, as in [[models."my-model".prices]].'
        elif known is _MODEL_KEYS and is_rest_of_name:
            hint = ' Put a name that has a dot in quotes, as in [models."gpt-4.1"].'
        else:
            hint = did_you_mean(key, known, most=3) or f" The keys are: {', '.join(known)}."
        raise ValueError(f"there is no key {given_key}.{hint}")
    return settings


def _discount(value: Any) -> str:
    """Return a discount such as "15%" or 0.15 as the decimal text of its share."""
    text = str(value).strip()
    is_percentage = text.endswith("%")
    with contextlib.suppress(ArithmeticError):  # Decimal raises this for what is not a number.
        share = Decimal(text.removesuffix("%"))
        if is_percentage:
            share /= 100
        # A bare 1 is refused, since it may be meant as 1%.
        if 0 <= share < 1 or (share == 1 and is_percentage):
            return f"{round(share, _DISCOUNT_DECIMALS).normalize():f}"
    raise ValueError(f'discount is {quoted(value)}, not a share such as "15%" or 0.15')


def _model(name: str, settings: dict[str, Any], path: Path) -> UserModel:
    alias = _text(settings, "alias") or name
    return UserModel(
        alias=alias.lower(),
        tokenizer=_tokenizer(settings, path.absolute().parent),
        context_window=_context_window(settings),
        prices=_prices(settings),
        dated_prices=_dated_prices(settings.get("prices", []), path),
    )


def _tokenizer(settings: dict[str, Any], folder: Path) -> str | None:
    """Return a model's tokenizer. If that is a path, it is relative to the models file's folder."""
    tokenizer = _text(settings, "tokenizer")
    if tokenizer is None:
        return None
    is_path = tokenizer.startswith((".", "~")) or os.path.exists(folder / tokenizer)
    return str(folder / os.path.expanduser(tokenizer)) if is_path else tokenizer


def _context_window(settings: dict[str, Any]) -> int | None:
    window = _number(settings, "context-window", 1, _MAX_WINDOW, "tokens")
    if window is None:
        return None
    if window != int(window):
        raise ValueError(f"context-window is {window}, not a whole number")
    return int(window)


def _prices(settings: dict[str, Any]) -> list[Period] | None:
    """Return a period for each service tier that has prices, or None if there are no prices."""
    by_service: dict[str, dict[str, Decimal]] = {}
    for key, (service, unit) in _PRICE_KEYS.items():
        price = _number(settings, key, 0, _MAX_PRICE, "dollars for a million tokens")
        if price is not None:
            by_service.setdefault(service, {})[unit] = price
    if not by_service:
        return None
    for service in (STANDARD, *by_service):
        prices = by_service.get(service, {})
        if "prompt" not in prices or "completion" not in prices:
            prefix = f"{service}-" if service else ""
            raise ValueError(f"its prices need both {prefix}input-price and {prefix}output-price")
    return [Period(flat_rates(prices), service) for service, prices in by_service.items()]


def _dated_prices(tables: Any, path: Path) -> DatedPrices:
    if isinstance(tables, dict):  # Single brackets give one table, and not a list of them.
        tables = [tables]
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError('give its prices of each date a table, as in [[models."my-model".prices]]')
    by_start: dict[int, list[Period]] = {}
    for number, table in enumerate(tables, 1):
        with _naming_faults(f"table {number} of its prices"):
            settings = _checked_settings(table, _DATED_KEYS, path)
            start = _start(settings)
            if start in by_start:
                raise ValueError(f"an earlier table is from {settings['from']} too")
            periods = _prices(settings)
            if not periods:
                raise ValueError("it needs input-price and output-price")
            by_start[start] = periods
    return tuple(sorted(by_start.items()))


def _start(settings: dict[str, Any]) -> int:
    """Return the time under `from`, in Unix seconds. It is in UTC, unless it states a zone."""
    if "from" not in settings:
        raise ValueError("it needs the day from which it holds, as in from = 2026-03-01")
    value = settings["from"]
    text = value.isoformat() if isinstance(value, dt.date) else str(value).strip()
    with contextlib.suppress(ValueError):
        start = Clock().parse(text) // SECOND
        if _FIRST_START <= start < _LAST_START:  # A bare year would be read as a time in 1970.
            return start
    raise ValueError(f"from is {quoted(text)}, not a day from 2000 on. Write it as 2026-03-01")


def _text(settings: dict[str, Any], key: str) -> str | None:
    if key not in settings:
        return None
    value = settings[key]
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"{key} must be a name in quotes, not {quoted(value)}")
    return value.strip()


def _number(settings: dict[str, Any], key: str, least: int, most: int, unit: str) -> Decimal | None:
    """Return the number under a key, which may be in quotes, or None if the key is not there."""
    if key not in settings:
        return None
    value = settings[key]
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    is_number = type(value) in (int, float)  # A bool is not one.
    if not is_number or not least <= value <= most:
        raise ValueError(f"{key} is {quoted(value)}, not a number from {least} to {most:,} {unit}")
    return Decimal(str(value))


def _with_inheritance(models: dict[str, UserModel]) -> dict[str, UserModel]:
    """Give each model the settings that it lacks from the model that it is an alias of."""
    resolved: dict[str, UserModel] = {}
    for first_name in models:
        # Follow the aliases until they leave the file, reach a resolved model, or come back.
        chain: dict[str, UserModel] = {}
        name = first_name
        while name in models and name not in resolved and name not in chain:
            chain[name] = models[name]
            name = models[name].alias
        # A model without an alias is its own alias, and that is no circle.
        if name in chain and models[name].alias != name:
            circle = " -> ".join([*chain, name])
            raise ValueError(f"the aliases go round in a circle: {circle}")

        parent = resolved.get(name, UserModel(name))
        for child_name, child in reversed(chain.items()):
            resolved[child_name] = UserModel(
                alias=parent.alias,
                tokenizer=child.tokenizer or parent.tokenizer,
                context_window=child.context_window or parent.context_window,
                prices=child.prices or parent.prices,
                dated_prices=_inherited_dated_prices(child, parent),
            )
            parent = resolved[child_name]
    return resolved


def _inherited_dated_prices(child: UserModel, parent: UserModel) -> DatedPrices:
    """A model follows the prices of its alias only until it has its own."""
    if child.prices:
        return child.dated_prices
    first_own = child.dated_prices[0][0] if child.dated_prices else _LAST_START
    earlier = tuple((start, periods) for start, periods in parent.dated_prices if start < first_own)
    return earlier + child.dated_prices
