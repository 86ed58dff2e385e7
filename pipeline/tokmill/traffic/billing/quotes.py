"""A quote is the price that a block of usage is charged at, with what it was looked up for.

An output folder stores each call's quotes. So the call keeps its cost when prices change, and can
be given a new one.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.inputs.timestamps import SECOND, Times
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import Price
from tokmill.traffic.billing.billed_models import BilledModel
from tokmill.traffic.billing.tariffs import Tariff


class Quote(NamedTuple):
    tariff: Tariff
    price: Price | None = None
    day: int | None = None  # in Unix seconds; a call that has no time is priced as of this
    looked_up: tuple[str, str] = ("", "")  # the date and the source of its book


NO_QUOTE = Quote(Tariff(BilledModel()))  # of a block that is not charged


class Quotes:
    """This has the quote of each block of usage. There are many blocks, and few quotes."""

    def __init__(self, codes: I64, listed: Sequence[Quote]) -> None:
        self.codes = codes  # by block; an index into `listed`
        self.listed = list(listed)
        # This has the codes that `give` has added, so that no quote is listed again and again.
        self._given: dict[tuple[Tariff, int | None], list[int]] = {}

    @classmethod
    def none(cls, blocks: int) -> "Quotes":
        return cls(np.zeros(blocks, np.int64), [NO_QUOTE])

    def give(self, quote: Quote, blocks: I64) -> None:
        alike = self._given.setdefault((quote.tariff, quote.day), [])
        code = next((code for code in alike if self.listed[code] == quote), None)
        if code is None:
            code = len(self.listed)
            alike.append(code)
            self.listed.append(quote)
        self.codes[blocks] = code

    def look_up(self, tariff: Tariff, blocks: I64, times: Times, book: PriceBook, day: int) -> None:
        """Give these blocks their tariff's price in a book. `times` goes by block."""
        looked_up = (book.date, book.source)
        is_dated = times.is_known[blocks]
        undated = blocks[~is_dated]
        if len(undated):
            self.give(Quote(tariff, tariff.price_in(book, day), day, looked_up), undated)
        dated = blocks[is_dated]
        for price, among_dated in tariff.prices_in(book, times.values[dated] // SECOND):
            self.give(Quote(tariff, price, None, looked_up), dated[among_dated])

    def looked_up_again(self, times: Times, book: PriceBook, day: int | None) -> "Quotes":
        """Return these tariffs' quotes in a book. Without `day`, each keeps its own.

        A block keeps its quote if the book has no price for it, since no cost should be lost.
        """
        again = Quotes.none(len(self.codes))
        for quote, blocks in self.groups():
            again.look_up(quote.tariff, blocks, times, book, day or quote.day or book.midnight())
        lacks_price = again.per_block(lambda quote: not quote.price)
        for quote, blocks in self.groups(lacks_price):
            again.give(quote, blocks)
        return again

    def groups(self, only: np.ndarray | bool = True) -> Iterator[tuple[Quote, I64]]:
        """Yield each quote with those of its blocks that `only` marks.

        `only` goes by block, or by call if only the calls' own blocks are wanted.
        """
        is_quoted = self.per_block(lambda quote: quote != NO_QUOTE)
        if isinstance(only, np.ndarray):
            is_quoted = is_quoted[: len(only)]
        for blocks in groups_of(self.codes, is_quoted & only):
            yield self.listed[self.codes[blocks[0]]], blocks

    def per_block(self, of_quote: Callable[[Quote], Any]) -> np.ndarray:
        """Work out a value once for each quote, and give it to each of its blocks."""
        values = np.array([of_quote(quote) for quote in self.listed])
        return np.asarray(values[self.codes])

    def seconds(self, times: Times) -> I64:
        """Return the time as of which each block is priced, in Unix seconds."""
        days = self.per_block(lambda quote: quote.day or 0)
        return np.where(days == 0, times.values // SECOND, days)

    def taken(self, blocks: I64) -> "Quotes":
        return Quotes(self.codes[blocks], self.listed)
