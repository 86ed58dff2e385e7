"""This module decides which prices a run charges, in the light of what its folder has stored.

New calls get the present prices. Stored calls keep theirs, until `--reprice`.
"""

import logging
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tokmill.base.errors import some_of
from tokmill.prices.price_book import PriceBook
from tokmill.prices.stored_books import stored_book
from tokmill.runner.totals import tally
from tokmill.tasks.chat import ChatOptions, breakdowns, price_labels
from tokmill.tasks.chat.facts import CallFacts
from tokmill.tasks.chat.kept_prices import KeptPrices
from tokmill.tasks.chat.measures import PRICED_COLUMNS
from tokmill.tasks.chat.summary import PricesUsed

_log = logging.getLogger(__name__)


class RunPrices:
    def __init__(self, book: PriceBook, options: ChatOptions, saved_state: dict[str, Any]) -> None:
        """`saved_state` is the last run's, and is empty if there was none."""
        self._book = book
        self._reprices = options.reprice
        self._adds_calls = bool(options.out)
        self._given_day = book.midnight() if options.price_date else None
        self._saved = saved_state
        self._older_book = stored_book(self._saved, book) if "entries" in self._saved else None
        self.kept = KeptPrices(self._older_book)

    @property
    def terms(self) -> str | None:
        """With `--reprice`, this names the prices that all stored calls must have."""
        return f"{self._book.edition} {self._given_day}" if self._reprices else None

    def saved_state(self) -> dict[str, Any]:
        """The book of an older format stays, for the calls that have no prices of their own."""
        return self._saved | {"edition": self._book.edition}

    def of_stored_calls(self, facts: CallFacts) -> CallFacts:
        """Return stored calls as they are, or with `--reprice` at the present prices."""
        if not self._reprices:
            return facts
        billable = facts.billable
        compared = {
            model: on_model._replace(
                quotes=on_model.quotes.looked_up_again(billable.times, self._book, self._given_day)
            )
            for model, on_model in facts.compared.items()
        }
        return facts._replace(
            metrics={name: facts.metrics[name] for name in facts.metrics.keys() - PRICED_COLUMNS},
            quotes=facts.quotes.looked_up_again(
                billable.times_by_block, self._book, self._given_day
            ),
            compared=compared,
        )

    def described(self, tallies: Mapping[str, pa.Table]) -> PricesUsed:
        """Return the summary's `prices`, and warn of stored calls that have other ones."""
        outdated = price_labels.outdated_models(tallies, self._book, self._older_book)
        if self._reprices:
            _warn_of_calls_not_repriced(tallies)
        elif outdated and self._adds_calls and self._saved.get("edition") != self._book.edition:
            _log.warning(
                "The prices of %s have changed. New calls get the present ones, and stored calls "
                "keep their cost. To change those too, run once with --reprice.",
                some_of(outdated),
            )
        book = self._older_book or self._book
        date, source = price_labels.latest_book(tallies) or (book.date, book.source)
        return PricesUsed(source=source, date=date, outdated=outdated)


def _warn_of_calls_not_repriced(tallies: Mapping[str, pa.Table]) -> None:
    calls = tally.numbers_of(tallies[breakdowns.MODELS], "rows").sum()
    if breakdowns.SHAPES in tallies:
        calls -= price_labels.labelled_calls(tallies[breakdowns.SHAPES])
    if calls:
        _log.warning(
            "Calls that keep their cost, since an earlier release stored too little to price them "
            "again without their input: %s",
            f"{calls:,}",
        )
