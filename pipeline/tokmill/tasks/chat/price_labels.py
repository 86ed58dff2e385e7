"""The tallies count calls by a label of their price. So a run can tell which prices are old."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.timestamps import Times
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import Price, encode_periods
from tokmill.runner.totals import tally
from tokmill.traffic.billing.quotes import Quotes

LABEL = "#price"  # the key of those tallies
_SELLER = "#seller"  # in its place, for the calls that were stored without their prices


class _Label(NamedTuple):
    """Output folders store these fields, in this order, as a JSON list."""

    date: str  # of the book
    source: str
    model: str | None
    host: str
    region: str
    time: int  # in Unix seconds; the latest at which a call of its batch had this price
    fingerprint: str | None


def labels_of(quotes: Quotes, times: Times) -> pa.Array:
    """Label the price of each call's own block. `times` goes by call."""
    own = quotes.taken(np.arange(len(times.values)))
    latest_times = np.zeros(len(own.listed), np.int64)
    np.maximum.at(latest_times, own.codes, own.seconds(times))
    labels = []
    for quote, time in zip(own.listed, latest_times.tolist(), strict=True):
        model, _, region = quote.tariff
        label = _Label(
            *quote.looked_up, model.name, model.host, region, time, _fingerprint(quote.price)
        )
        labels.append(json.dumps(label, separators=(",", ":")))
    return columns.to_arrow_coded(own.codes, labels)


def _labels_in(tallies: Mapping[str, pa.Table]) -> Iterator[_Label]:
    for table in tallies.values():
        if tally.has_any_key(table, [LABEL]):
            for text in tally.key_of(table, LABEL).drop_null().unique().to_pylist():
                yield _Label(*json.loads(text))


def latest_book(tallies: Mapping[str, pa.Table]) -> tuple[str, str] | None:
    """Return the date and the source of the latest book that any call has its price from."""
    books = {(label.date, label.source) for label in _labels_in(tallies) if label.date}
    return max(books, default=None)


def _fingerprint(price: Price | None) -> str | None:
    if not price:
        return None
    text = f"{encode_periods(price.periods)} {price.share_paid} {price.surcharge}"
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def outdated_models(
    tallies: Mapping[str, pa.Table], book: PriceBook, older_book: PriceBook | None
) -> list[str]:
    """Name the models that have calls whose stored price is not the present one."""
    outdated = set()
    for label in _labels_in(tallies):
        if label.model:
            present = book.price(label.model, label.host, label.region, label.time)
            if present and _fingerprint(present) != label.fingerprint:
                outdated.add(label.model)
    if older_book:
        for table in tallies.values():
            outdated.update(_changed_since(older_book, table, book))
    return sorted(outdated)


def _changed_since(older_book: PriceBook, table: pa.Table, book: PriceBook) -> Iterator[str]:
    if not tally.has_any_key(table, [_SELLER]):
        return
    for key, _ in tally.rows_of(tally.regrouped(table, ["#model", _SELLER, LABEL], ["rows"])):
        if key["#model"] and not key[LABEL]:
            looked_up = (key["#model"], key[_SELLER] or "", "", book.midnight())
            if _fingerprint(older_book.price(*looked_up)) != _fingerprint(book.price(*looked_up)):
                yield key["#model"]


def labelled_calls(table: pa.Table) -> int:
    """Count the calls of a tally that have a label, and so can be priced again."""
    if not tally.has_any_key(table, [LABEL]):
        return 0
    return int(tally.numbers_of(table, "rows")[columns.present(tally.key_of(table, LABEL))].sum())
