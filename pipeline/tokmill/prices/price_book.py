"""A price book has the present prices: those of the installed table, and of the models file."""

import copy
import datetime as dt
import functools
import hashlib
import json
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.prices import borrowing
from tokmill.prices.listings import FREE, Listing, listing, published_key
from tokmill.prices.models_file import ModelsFile
from tokmill.prices.price_list import OWN_PRICE, Period, Price, decode_periods, encode_periods
from tokmill.prices.published import published_prices, published_source
from tokmill.prices.regions import regional_price

OWN_ENTRY = "own:"  # This starts the name of a user's model among the entries.

_NO_PERIODS = "[]"
_SNAPSHOT_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d{4}|latest)$")


class BookContents(NamedTuple):
    """These are a book's prices and discounts, as JSON."""

    # Each published key has its encoded periods. A model of the user's has a list of the key
    # whose price it has and the encoded periods.
    entries: dict[str, Any]
    discounts: dict[str, Mapping[str, str]]  # by name, under `models` and under `providers`
    # For a model of the user's, each price from a day on: its start and its encoded periods.
    dated: Mapping[str, list[tuple[int, str]]] = {}

    def price(self, name: str, host: str, time: int) -> Price | None:
        begun = [periods for start, periods in self.dated_prices_of(name) if start <= time]
        own_entry = (OWN_PRICE, begun[-1]) if begun else self.entries.get(OWN_ENTRY + name)
        if own_entry:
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

    def dated_prices_of(self, name: str) -> list[tuple[int, str]]:
        """A model's dated prices hold for those of its snapshots that have its published price."""
        if name in self.dated or OWN_ENTRY + name in self.entries:
            return self.dated.get(name, [])
        model = _SNAPSHOT_SUFFIX.sub("", name)
        is_snapshot = model in self.dated and published_key(model) == published_key(name)
        return self.dated[model] if is_snapshot else []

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
    def __init__(self, models_file: ModelsFile, date: str | None = None) -> None:
        """`date` is the day whose prices hold for a call that has no time. By default, today."""
        self._models_file = models_file
        self.contents = _present_contents(models_file)
        self.source = published_source()
        self.date = _parse_price_date(date) if date else dt.datetime.now(dt.UTC).date().isoformat()

    def with_contents(self, contents: BookContents, date: str, source: str) -> "PriceBook":
        """Return a book that has other prices, for the same models file."""
        other = copy.copy(self)
        other.contents = contents
        other.date = date
        other.source = source
        vars(other).pop("edition", None)
        return other

    @functools.cached_property
    def edition(self) -> str:
        """This is a hash that changes with any price or discount, and not with the date."""
        text = json.dumps(self.contents, sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    def midnight(self) -> int:
        """Return the start of the book's date, in Unix seconds."""
        return _unix_seconds(self.date)

    def changes_of(self, model: str) -> list[int]:
        """Return the rising times from which a model has another price of the user's."""
        return [start for start, _ in self.contents.dated_prices_of(model.strip().lower())]

    def price(self, model: str, host: str, inference_geo: str, time: int) -> Price | None:
        """Return a model's price at a host, with any discount, regional surcharge and doubts.

        It is the same for all times, in Unix seconds, between two of the model's changes.
        """
        name = model.strip().lower()
        price = self.contents.price(name, host, time)
        if price is None or price.key in (OWN_PRICE, FREE):
            return price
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


def _present_contents(models_file: ModelsFile) -> BookContents:
    entries: dict[str, Any] = dict(published_prices())
    dated = {}
    for name, model in models_file.models.items():
        if model.prices:
            entries[OWN_ENTRY + name] = [OWN_PRICE, encode_periods(model.prices)]
        elif model.alias != name:
            key = published_key(model.alias)
            if key:
                entries[OWN_ENTRY + name] = [key, entries.get(key, _NO_PERIODS)]
        if model.dated_prices:
            dated[name] = [_encoded_change(*change) for change in model.dated_prices]
    discounts = {
        "models": models_file.model_discounts,
        "providers": models_file.provider_discounts,
    }
    return BookContents(entries, discounts, dated)


def _encoded_change(start: int, periods: list[Period]) -> tuple[int, str]:
    return start, encode_periods(periods)


def is_users_price(price: Price) -> bool:
    """Tell whether a price is from the models file, or has a discount from there."""
    return price.key == OWN_PRICE or price.share_paid != 1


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
