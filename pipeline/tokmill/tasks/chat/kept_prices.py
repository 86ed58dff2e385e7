"""A stored call keeps its price when its file is computed again, as after a correction of ours."""

import collections
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Times
from tokmill.prices.price_book import PriceBook
from tokmill.runner.job import StoredRows
from tokmill.tasks.chat import details
from tokmill.tasks.chat.facts import CallFacts
from tokmill.traffic.billing.quotes import Quote, Quotes
from tokmill.traffic.billing.tariffs import Tariff

_CALLS_IN_A_ROW = 1 << 24  # no row of the allowed size has more


class _Stretch(NamedTuple):
    """A tariff had this quote for the calls from its last stretch's end up to this one's."""

    last_place: int
    quote: Quote


class _FilePrices:
    """These are the prices that one file's stored calls have."""

    def __init__(self) -> None:
        self.stretches: dict[Tariff, list[_Stretch]] = collections.defaultdict(list)
        self.last_older_row = -1  # The rows up to this one have the prices of the folder's book.

    def add(self, stored: StoredRows) -> None:
        """Take in the file's next rows."""
        if stored.details is None:
            self.last_older_row = int(stored.file_rows.max(initial=self.last_older_row))
            return
        places = _places(stored.file_rows, columns.to_numpy(stored.metrics["call"]))
        found: dict[Tariff, list[tuple[Quote, I64]]] = collections.defaultdict(list)
        for owners, quotes in details.all_quotes(stored.details, len(places)):
            for quote, blocks in quotes.groups():
                found[quote.tariff].append((quote, places[owners[blocks]]))
        for tariff, of_tariff in found.items():
            self.stretches[tariff] += _stretches_of(of_tariff)

    def give(self, quotes: Quotes, quote: Quote, blocks: I64, places: I64) -> None:
        """Replace this quote where its blocks were stored with a price. `places` go with those."""
        stretches = self.stretches.get(quote.tariff, [])
        numbers = np.searchsorted([stretch.last_place for stretch in stretches], places)
        for number in np.unique(numbers[numbers < len(stretches)]).tolist():
            kept = stretches[number].quote
            if kept.price:  # A model that had no price may gain one.
                quotes.give(kept._replace(day=kept.day or quote.day), blocks[numbers == number])


def _stretches_of(quoted: list[tuple[Quote, I64]]) -> list[_Stretch]:
    """`quoted` has quotes of one tariff, each with the places of its calls."""
    places = np.concatenate([of_quote for _, of_quote in quoted])
    codes = np.repeat(np.arange(len(quoted)), [len(of_quote) for _, of_quote in quoted])
    order = np.argsort(places, kind="stable")
    ends = order[np.diff(codes[order], append=-1) != 0]
    return [_Stretch(int(places[end]), quoted[codes[end]][0]) for end in ends]


def _places(file_rows: I64, numbers_in_row: I64) -> I64:
    """Number calls in the order of their file."""
    return np.asarray(file_rows * _CALLS_IN_A_ROW + numbers_in_row % _CALLS_IN_A_ROW)


class KeptPrices:
    """This has the prices of the files that a run computes again, by their names."""

    def __init__(self, older_book: PriceBook | None = None) -> None:
        """`older_book` is that of the rows which were stored without their prices."""
        self._older_book = older_book
        self._by_file: dict[str, _FilePrices] = {}

    def add(self, file_name: str, stored: StoredRows) -> None:
        self._by_file.setdefault(file_name, _FilePrices()).add(stored)

    def restore(self, facts: CallFacts, batch: Batch, sources: I64) -> None:
        """Give the calls of a batch their stored prices. `sources` has the input row of each."""
        if not self._by_file:
            return
        file_rows = batch.rows[sources]
        places = _places(file_rows, columns.to_numpy(facts.metrics["call"]))
        files = [self._by_file.get(origin.constants.get("_file") or "") for origin in batch.origins]
        for quotes, owners, times in _all_quotes(facts):
            for quote, all_blocks in list(quotes.groups()):
                origin_codes = batch.origin_codes[sources[owners[all_blocks]]]
                for code, blocks in _by_code(origin_codes, all_blocks):
                    if prices := files[code]:
                        prices.give(quotes, quote, blocks, places[owners[blocks]])
                        older = blocks[file_rows[owners[blocks]] <= prices.last_older_row]
                        self._give_older_prices(quotes, quote.tariff, older, times)

    def _give_older_prices(self, quotes: Quotes, tariff: Tariff, blocks: I64, times: Times) -> None:
        book = self._older_book
        if book and len(blocks) and tariff.price_in(book, book.midnight()):
            quotes.look_up(tariff, blocks, times, book, book.midnight())


def _all_quotes(facts: CallFacts) -> Iterable[tuple[Quotes, I64, Times]]:
    """Yield the calls' quotes on each model, with the call and the time of each block."""
    billable = facts.billable
    yield facts.quotes, billable.blocks.owners, billable.times_by_block
    for on_model in facts.compared.values():
        yield on_model.quotes, np.arange(billable.size), billable.times


def _by_code(codes: I64, values: I64) -> Iterable[tuple[int, I64]]:
    for indices in groups_of(codes, np.ones(len(codes), bool)):
        yield int(codes[indices[0]]), values[indices]
