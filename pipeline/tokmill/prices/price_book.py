"""A price book has the prices that an output folder is charged at.

The book is stored in the folder, so that an upgrade or an edit of the models file changes no cost
until the user asks for that with --reprice. Its stored form is a JSON object with these keys:

    date       the day whose prices hold for a call that has no time
    source     the package and version that the published prices came from
    edition    a hash of the date, entries and discounts that the book began with
    entries    for each published key, its encoded periods. For a model of the user's, under
               `own:NAME`, a list of the key whose price it has and the encoded periods
    discounts  the share that is taken off, by name, under `models` and under `providers`
"""

import datetime as dt
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.prices import borrowing
from tokmill.prices.listings import FREE, Listing, listing, published_key
from tokmill.prices.models_file import ModelsFile
from tokmill.prices.price_list import OWN_PRICE, Price, decode_periods, encode_periods
from tokmill.prices.published import published_prices, published_source
from tokmill.prices.regions import regional_price

StoredBook = dict[str, Any]

_OWN = "own:"  # This starts the name of a user's model among the entries.
_NO_PERIODS = "[]"
_SNAPSHOT_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")

# The oldest stored books have no `discounts`, and have rates for only these units.
_UNITS_OF_OLDEST_BOOKS = {
    "prompt",
    "completion",
    "cache_read",
    "cache_write",
    "cache_write_1h",
    "input_audio",
    "output_audio",
    "web_searches",
    "requests",
}
_NO_DISCOUNTS: dict[str, Mapping[str, str]] = {"models": {}, "providers": {}}


class _Contents(NamedTuple):
    """These are the entries and the discounts of a book, in their stored form."""

    entries: dict[str, Any]
    discounts: dict[str, Mapping[str, str]]

    def price(self, model: str, host: str) -> Price | None:
        name = model.strip().lower()
        if own_entry := self.entries.get(_OWN + name):
            key, periods = own_entry
            listed = Listing(key, seller=key.partition("/")[0])
        else:
            found = listing(name, host)
            if found is None or (found.key not in self.entries and found.key != FREE):
                return None
            listed = found
            periods = self.entries.get(listed.key, _NO_PERIODS)
        share_paid = 1 - self._discount(name, listed)
        return Price(listed.key, decode_periods(periods), share_paid, is_assumed=listed.is_assumed)

    def _discount(self, name: str, listed: Listing) -> Fraction:
        """Return the share that is taken off a price.

        A model's discount holds for its snapshots too, and in place of its provider's.
        """
        by_model = self.discounts["models"]
        names_with_same_price = [other for other in by_model if published_key(other) == listed.key]
        for candidate in (name, _SNAPSHOT_SUFFIX.sub("", name), *names_with_same_price):
            if candidate in by_model:
                return Fraction(by_model[candidate])
        if listed.is_assumed:  # Some other provider sends the bill.
            return Fraction(0)
        return Fraction(self.discounts["providers"].get(listed.seller, 0))


class PriceBook:
    """A book starts with the present prices. `open` replaces them with those of a stored book."""

    date: str
    source: str
    edition: str
    _contents: _Contents

    def __init__(self, models_file: ModelsFile, date: str | None, *, reprice: bool) -> None:
        self._models_file = models_file
        self._reprice = reprice
        self._given_date = _parse_price_date(date) if date else None
        self.open(None)

    def open(self, stored: StoredBook | None) -> StoredBook:
        """Take on the book that the last run stored, if any, and return the book to store now."""
        if self._given_date:
            self.date = self._given_date
        elif stored:
            self.date = stored["date"]
        else:
            self.date = dt.datetime.now(dt.UTC).date().isoformat()

        if stored and not self._reprice:
            self._keep_stored_prices(stored)
        else:
            self._use_present_prices()
        return {
            "date": self.date,
            "source": self.source,
            "edition": self.edition,
            "entries": self._contents.entries,
            "discounts": self._contents.discounts,
        }

    def midnight(self) -> int:
        """Return the start of the book's date, in Unix seconds."""
        return _unix_seconds(self.date)

    def price(self, model: str, host: str = "", inference_geo: str = "") -> Price | None:
        """Return a model's price at a host, with any discount, regional surcharge and doubts."""
        price = self._contents.price(model, host)
        if price is None or price.key in (OWN_PRICE, FREE):
            return price
        name = model.strip().lower()
        host = host.strip().lower()
        if own := self._models_file.models.get(name):
            name = own.alias.lower()

        listed = listing(name, host)
        doubts = []
        if listed and listed.key == price.key:
            doubts = borrowing.doubts_of(listed, name, host)
        else:  # An alias has chosen the entry, whatever the host.
            listed = Listing(price.key, seller=price.key.partition("/")[0])
        regional = regional_price(listed, name, host, inference_geo)
        if regional.doubt:
            doubts.append(regional.doubt)
        return price._replace(surcharge=regional.surcharge, doubts=tuple(doubts))

    def outdated(self, models: Iterable[tuple[str, str]]) -> list[str]:
        """Given pairs of a model and a host, name the models whose price --reprice would change."""
        present = self._present_contents()
        changed = {
            model
            for model, host in models
            if self._contents.price(model, host) != present.price(model, host)
        }
        return sorted(changed)

    def _use_present_prices(self) -> None:
        self._contents = self._present_contents()
        self.source = published_source()
        hashed = [self.date, self._contents.entries, self._contents.discounts]
        text = json.dumps(hashed, sort_keys=True)
        self.edition = hashlib.sha256(text.encode()).hexdigest()[:16]

    def _keep_stored_prices(self, stored: StoredBook) -> None:
        """Use the stored book. A model that had no price may gain one, but no price changes."""
        if self.date != stored["date"]:
            raise UsageError(
                f"--price-date is {self.date}, but the stored costs are as of "
                f"{stored['date']}. Add --reprice to change them."
            )
        present_entries = self._present_contents().entries
        stored_entries = stored["entries"]
        if "discounts" not in stored:
            stored_entries = {
                key: _upgraded_entry(entry, present_entries.get(key))
                for key, entry in stored_entries.items()
            }
        entries = {
            key: entry
            for key, entry in present_entries.items()
            if not _overrides_stored_price(key, stored_entries)
        }
        entries.update(stored_entries)
        self._contents = _Contents(entries, stored.get("discounts", _NO_DISCOUNTS))
        self.source = stored["source"]
        self.edition = stored["edition"]

    def _present_contents(self) -> _Contents:
        """Return the prices of the installed table and of the models file as it is now."""
        entries: dict[str, Any] = dict(published_prices())
        for name, model in self._models_file.models.items():
            if model.prices:
                entries[_OWN + name] = [OWN_PRICE, encode_periods(model.prices)]
            elif model.alias != name:
                key = published_key(model.alias)
                if key:
                    entries[_OWN + name] = [key, entries.get(key, _NO_PERIODS)]
        discounts = {
            "models": self._models_file.model_discounts,
            "providers": self._models_file.provider_discounts,
        }
        return _Contents(entries, discounts)


def is_users_price(price: Price) -> bool:
    """Tell whether a price is from the models file, or has a discount from there."""
    return price.key == OWN_PRICE or price.share_paid != 1


def _overrides_stored_price(key: str, stored_entries: Mapping[str, Any]) -> bool:
    """Tell whether an entry is for a user's model whose name has a stored published price."""
    return key.startswith(_OWN) and published_key(key.removeprefix(_OWN)) in stored_entries


def _upgraded_entry(stored: Any, present: Any) -> Any:
    """Add the rates for newer units to an entry of the oldest books, if no other rate changed."""
    if not present:
        return stored
    if not isinstance(stored, list):
        return _upgraded_periods(stored, present)
    # The entry is for a model of the user's.
    stored_key, stored_periods = stored
    present_key, present_periods = present
    if present_key != stored_key:
        return stored
    return [stored_key, _upgraded_periods(stored_periods, present_periods)]


def _upgraded_periods(stored: str, present: str) -> str:
    """Return the present periods if they only add rates for newer units, or else the stored."""
    if present == stored:
        return stored
    periods = decode_periods(present)
    for period in periods:
        period.rates = {
            unit: steps for unit, steps in period.rates.items() if unit in _UNITS_OF_OLDEST_BOOKS
        }
    return present if periods == decode_periods(stored) else stored


def _unix_seconds(text: str) -> int:
    return Clock().parse(text) // SECOND


def _parse_price_date(text: str) -> str:
    """Return the value of --price-date as an ISO date."""
    try:
        seconds = _unix_seconds(text)
        # A bare year such as "2026" is read as a time in 1970.
        if not _unix_seconds("2000-01-01") <= seconds < _unix_seconds("3000-01-01"):
            raise ValueError("is not a day from 2000 on; write it as 2026-01-31")
    except ValueError as error:
        raise UsageError(f"--price-date {quoted(text)} {error}.") from None
    return dt.datetime.fromtimestamp(seconds, dt.UTC).date().isoformat()
