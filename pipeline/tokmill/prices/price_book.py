"""The prices that an output folder is charged at. They are stored there, and outlive upgrades."""

import datetime as dt
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.prices import conditions
from tokmill.prices.listings import FREE, listing, published_key
from tokmill.prices.models_file import ModelsFile
from tokmill.prices.price_list import Price, packed, unpacked
from tokmill.prices.published import published_prices, published_source

_OWN = "own:"
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")
# A book with no `discounts` is from when these were all the units that were read.
_FIRST_UNITS = {
    *("prompt", "completion", "cache_read", "cache_write", "cache_write_1h"),
    *("input_audio", "output_audio", "web_searches", "requests"),
}
_NO_DISCOUNTS: dict[str, Mapping[str, str]] = {"models": {}, "providers": {}}


class PriceBook:
    def __init__(self, own: ModelsFile, date: str | None, *, reprice: bool) -> None:
        self._own, self._reprice = own.models, reprice
        self._present_discounts = {
            "models": own.model_discounts,
            "providers": own.provider_discounts,
        }
        self._given_date = _day(date) if date else None
        self.open(None)

    def open(self, stored: Any) -> Any:
        """Take in the last run's notes, and give this run's."""
        today = dt.datetime.now(dt.UTC).date().isoformat()
        self.date: str = self._given_date or (stored["date"] if stored else today)
        self.source = published_source()
        self._entries, self._discounts = self._present(), self._present_discounts
        contents = json.dumps([self.date, self._entries, self._discounts], sort_keys=True)
        self.edition = hashlib.sha256(contents.encode()).hexdigest()[:16]
        if stored and not self._reprice:
            if self.date != stored["date"]:
                raise UsageError(
                    f"--price-date is {self.date}, but the stored costs are as of "
                    f"{stored['date']}. Add --reprice to change them."
                )
            # A model that had no price may gain one. No other price changes.
            added = {
                key: entry
                for key, entry in self._entries.items()
                if not (
                    key.startswith(_OWN) and published_key(key[len(_OWN) :]) in stored["entries"]
                )
            }
            kept = stored["entries"]
            if "discounts" not in stored:
                kept = {key: _with_all_units(kept[key], self._entries.get(key)) for key in kept}
            self._entries, self._discounts = added | kept, stored.get("discounts", _NO_DISCOUNTS)
            self.source, self.edition = stored["source"], stored["edition"]
        notes = {"date": self.date, "source": self.source, "edition": self.edition}
        return notes | {"entries": self._entries, "discounts": self._discounts}

    def midnight(self) -> int:
        return _seconds(self.date)

    def price(self, model: str, host: str = "", inference_geo: str = "") -> Price | None:
        price = self._price(self._entries, self._discounts, model, host)
        return price and price._replace(
            surcharge=conditions.surcharge(price.key, host.lower(), inference_geo)
        )

    def outdated(self, models: Iterable[tuple[str, str]]) -> list[str]:
        """Those of the models, each at a host, whose price --reprice would change."""
        stored = functools.partial(self._price, self._entries, self._discounts)
        present = functools.partial(self._price, self._present(), self._present_discounts)
        return sorted({name for name, host in models if stored(name, host) != present(name, host)})

    @staticmethod
    def _price(
        entries: Mapping[str, Any], discounts: Mapping[str, Any], model: str, host: str
    ) -> Price | None:
        name = model.strip().lower()
        if own := entries.get(_OWN + name):
            (key, periods), seller, is_assumed = own, own[0].partition("/")[0], False
        elif (found := listing(name, host)) and (found.key in entries or found.key == FREE):
            (key, seller, is_assumed), periods = found, entries.get(found.key, "[]")
        else:
            return None
        # A model's discount holds for its snapshots, and in place of its provider's.
        by_model = discounts["models"]
        alike = (one for one in by_model if published_key(one) == key)
        names = (name, _SNAPSHOT.sub("", name), *alike)
        discount = next((by_model[one] for one in names if one in by_model), None)
        discount = discount or (not is_assumed and discounts["providers"].get(seller)) or 0
        return Price(key, unpacked(periods), 1 - Fraction(discount), is_assumed=is_assumed)

    def _present(self) -> dict[str, Any]:
        entries: dict[str, Any] = dict(published_prices())
        for name, own in self._own.items():
            if own.prices:
                entries[_OWN + name] = [_OWN, packed(own.prices)]
            elif own.alias != name and (key := published_key(own.alias)):
                entries[_OWN + name] = [key, entries.get(key, "[]")]
        return entries


def _with_all_units(stored: Any, present: Any) -> Any:
    """The present entry, if it only has rates for more units. Else the stored one."""
    if isinstance(stored, list):  # of the user's own model
        is_alike = present and present[0] == stored[0]
        return [stored[0], _with_all_units(stored[1], present[1])] if is_alike else stored
    periods = unpacked(present) if present and present != stored else []
    for period in periods:
        period.rates = {unit: steps for unit, steps in period.rates.items() if unit in _FIRST_UNITS}
    return present if periods == unpacked(stored) and periods else stored


def _seconds(text: str) -> int:
    return Clock().parse(text) // SECOND


def _day(text: str) -> str:
    try:
        seconds = _seconds(text)
        if not _seconds("2000-01-01") <= seconds < _seconds("3000-01-01"):  # as "2026" is not
            raise ValueError("is not a day from 2000 on; write it as 2026-01-31")
    except ValueError as error:
        raise UsageError(f"--price-date {quoted(text)} {error}.") from None
    return dt.datetime.fromtimestamp(seconds, dt.UTC).date().isoformat()
