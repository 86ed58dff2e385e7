"""A folder of format 1 or 2 has one book of prices for all its rows. This module opens that.

Its stored form is a JSON object with the `date` and the `source` of the book, and the `entries` and
`discounts` of `BookContents`. Later formats store each call's price with the call.
"""

from collections.abc import Mapping
from typing import Any

from tokmill.prices.listings import published_key
from tokmill.prices.price_book import OWN_ENTRY, BookContents, PriceBook
from tokmill.prices.price_list import decode_periods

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


def stored_book(stored: Mapping[str, Any], present: PriceBook) -> PriceBook:
    """Open a stored book. A model that had no price may gain one, but no price changes."""
    present_entries = present.contents.entries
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
    contents = BookContents(entries, stored.get("discounts", _NO_DISCOUNTS))
    return present.with_contents(contents, stored["date"], stored["source"])


def _overrides_stored_price(key: str, stored_entries: Mapping[str, Any]) -> bool:
    """Tell whether an entry is for a user's model whose name has a stored published price."""
    is_own = key.startswith(OWN_ENTRY)
    return is_own and published_key(key.removeprefix(OWN_ENTRY)) in stored_entries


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
