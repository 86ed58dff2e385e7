"""The prices that an output folder is charged at. They are stored there, and outlive upgrades."""

import datetime as dt
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

from tokmill.base.errors import UsageError, quoted
from tokmill.inputs.timestamps import SECOND, Clock
from tokmill.prices.models_file import OwnModel
from tokmill.prices.price_list import Period, packed, unpacked
from tokmill.prices.published import published_key, published_prices, published_source

_OWN = "own:"


class PriceBook:
    def __init__(self, own: Mapping[str, OwnModel], date: str | None, *, reprice: bool) -> None:
        self._own, self._reprice = own, reprice
        self._given_date = _day(date) if date else None
        self.open(None)

    def open(self, stored: Any) -> Any:
        """Take in the last run's notes, and give this run's."""
        today = dt.datetime.now(dt.UTC).date().isoformat()
        self.date: str = self._given_date or (stored["date"] if stored else today)
        self.source = published_source()
        self._entries = self._present()
        contents = json.dumps([self.date, self._entries], sort_keys=True)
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
                if not (key.startswith(_OWN) and _entry(stored["entries"], key[len(_OWN) :]))
            }
            self._entries = added | stored["entries"]
            self.source, self.edition = stored["source"], stored["edition"]
        notes = {"date": self.date, "source": self.source, "edition": self.edition}
        return notes | {"entries": self._entries}

    def midnight(self) -> int:
        return _seconds(self.date)

    def periods(self, model: str) -> tuple[str, list[Period]] | None:
        """Whose price it is, and the price."""
        found = _entry(self._entries, model)
        return (found[0], unpacked(found[1])) if found else None

    def outdated(self, models: Iterable[str]) -> list[str]:
        """Those of the models whose price --reprice would change."""
        present = self._present()
        return [name for name in models if _entry(present, name) != _entry(self._entries, name)]

    def _present(self) -> dict[str, Any]:
        entries: dict[str, Any] = dict(published_prices())
        for name, own in self._own.items():
            if own.prices:
                entries[_OWN + name] = [_OWN, packed(own.prices)]
            elif own.alias != name and (key := published_key(own.alias)):
                entries[_OWN + name] = [key, entries[key]]
        return entries


def _entry(entries: Mapping[str, Any], model: str) -> list[str] | None:
    if own := entries.get(_OWN + model.lower()):
        return list(own)
    key = published_key(model)
    return [key, entries[key]] if key and key in entries else None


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
