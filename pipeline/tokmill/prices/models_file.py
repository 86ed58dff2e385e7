"""Reading a user's TOML file of aliases, windows and prices."""

import contextlib
import dataclasses
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError, did_you_mean, quoted
from tokmill.base.settings_files import read_toml, with_plain_keys
from tokmill.prices.listings import published_key, seller_at
from tokmill.prices.price_list import Period, flat_rates

_MAX_PRICE = 1000
_PRICES = {
    "input-price": ("", "prompt"),
    "output-price": ("", "completion"),
    "cached-input-price": ("", "cache_read"),
    "cache-write-price": ("", "cache_write"),
    "cache-write-1h-price": ("", "cache_write_1h"),
    "batch-input-price": ("batch", "prompt"),
    "batch-output-price": ("batch", "completion"),
}
_KEYS = ("alias", "tokenizer", "context-window", "discount", *_PRICES)


@dataclasses.dataclass(frozen=True)
class OwnModel:
    """With what it inherits from other models of the file."""

    alias: str  # the name that its chain of aliases ends in, which may be its own
    tokenizer: str | None = None
    context_window: int | None = None
    prices: list[Period] | None = None


class ModelsFile(NamedTuple):
    """Names are in lower case. A discount is the share that is taken off, as decimal text."""

    models: Mapping[str, OwnModel] = {}
    model_discounts: Mapping[str, str] = {}
    provider_discounts: Mapping[str, str] = {}


def read_models(path: Path) -> ModelsFile:
    try:
        file = _settings(read_toml(path), ("models", "providers"), path)
        if not isinstance(tables := file.get("models", {}), dict):
            raise ValueError('give each model a table of its own, as in [models."my-model"]')
        models, discounts = dict[str, OwnModel](), dict[str, str]()
        for spelt, table in tables.items():
            if (name := spelt.strip().lower()) in models or name in discounts:
                raise ValueError(f"the model {spelt} is given twice")
            try:
                is_table = isinstance(table, dict)
                settings = _settings(table, _KEYS, path) if is_table else {"alias": table}
                if "discount" in settings:
                    discounts[name] = _discount(settings)
                if settings.keys() != {"discount"}:
                    models[name] = _model(name, settings, path)
                elif not published_key(name):
                    raise ValueError("has a discount, but no published price to take it from")
            except ValueError as error:
                raise ValueError(f"model {spelt}: {error}") from None
        providers = _provider_discounts(file.get("providers", {}), path)
        return ModelsFile(_with_inheritance(models), discounts, providers)
    except ValueError as error:
        raise UsageError(f"{path}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def _settings(table: dict[str, Any], known: tuple[str, ...], path: Path) -> dict[str, Any]:
    plain = with_plain_keys(table, path)
    for spelt, (key, value) in zip(table, plain.items(), strict=True):
        if key not in known:
            hint = did_you_mean(key, known, most=3) or f" The keys are: {', '.join(known)}."
            if isinstance(value, dict) and known is _KEYS:
                hint = ' Put a name that has a dot in quotes, as in [models."gpt-4.1"].'
            raise ValueError(f"there is no key {spelt}.{hint}")
    return plain


def _provider_discounts(tables: Any, path: Path) -> dict[str, str]:
    if not (isinstance(tables, dict) and all(isinstance(one, dict) for one in tables.values())):
        raise ValueError("give each provider a table of its own, as in [providers.anthropic]")
    discounts = {}
    for spelt, table in tables.items():
        try:
            if not (provider := seller_at(spelt.strip().lower())):
                raise ValueError(
                    "is not in the price table, which has openai, aws, google and more"
                )
            discounts[provider] = _discount(_settings(table, ("discount",), path))
        except ValueError as error:
            raise ValueError(f"provider {spelt}: {error}") from None
    return discounts


def _discount(settings: dict[str, Any]) -> str:
    spelt = str(value := settings.get("discount")).strip()
    with contextlib.suppress(ArithmeticError):
        share = Decimal(spelt.removesuffix("%")) / (100 if spelt.endswith("%") else 1)
        if 0 <= share < 1 or spelt == "100%":
            return f"{round(share, 9).normalize():f}"
    raise ValueError(f'discount is {quoted(value)}, not a share such as "15%" or 0.15')


def _model(name: str, settings: dict[str, Any], path: Path) -> OwnModel:
    folder = path.absolute().parent
    alias, tokenizer = _text(settings, "alias"), _text(settings, "tokenizer")
    if tokenizer and (tokenizer.startswith((".", "~")) or (folder / tokenizer).exists()):
        tokenizer = str(folder / Path(tokenizer).expanduser())
    window = _number(settings, "context-window", 1, 10**12)
    if window and window % 1:
        raise ValueError(f"context-window is {window}, not a whole number")
    return OwnModel(
        (alias or name).lower(), tokenizer, int(window) if window else None, _prices(settings)
    )


def _prices(settings: dict[str, Any]) -> list[Period] | None:
    given: dict[str, dict[str, Decimal]] = {}
    for key, (service, unit) in _PRICES.items():
        if (price := _number(settings, key, 0, _MAX_PRICE)) is not None:
            given.setdefault(service, {})[unit] = price
    for service in ("", *given) if given else ():
        if not {"prompt", "completion"} <= given.get(service, {}).keys():
            start = f"{service}-" if service else ""
            raise ValueError(f"its prices need both {start}input-price and {start}output-price")
    return [Period(flat_rates(prices), service) for service, prices in given.items()] or None


def _text(settings: dict[str, Any], key: str) -> str | None:
    if key in settings and not (isinstance(settings[key], str) and settings[key].strip()):
        raise ValueError(f"{key} must be a name in quotes, not {quoted(settings[key])}")
    return str(settings[key]).strip() if key in settings else None


def _number(settings: dict[str, Any], key: str, least: int, most: int) -> Decimal | None:
    if (value := settings.get(key)) is None:
        return None
    with contextlib.suppress(ValueError):
        value = float(value) if isinstance(value, str) else value
    if type(value) not in (int, float) or not least <= value <= most:
        unit = "dollars for a million tokens" if key in _PRICES else "tokens"
        raise ValueError(f"{key} is {quoted(value)}, not a number from {least} to {most:,} {unit}")
    return Decimal(str(value))


def _with_inheritance(models: dict[str, OwnModel]) -> dict[str, OwnModel]:
    whole: dict[str, OwnModel] = {}
    for name in models:
        chain: dict[str, None] = {}
        while name in models and name not in whole and name not in chain:
            chain[name], name = None, models[name].alias
        if name in chain and models[name].alias != name:
            raise ValueError(f"the aliases of {name} go round in a circle")
        parent = whole.get(name, OwnModel(name))
        for link in reversed(chain):
            own = models[link]
            whole[link] = parent = OwnModel(
                parent.alias,
                own.tokenizer or parent.tokenizer,
                own.context_window or parent.context_window,
                own.prices or parent.prices,
            )
    return whole
