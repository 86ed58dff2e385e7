"""This module says what it costs to send plain text to a model, by the published prices."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.prices import borrowing, pricing
from tokmill.prices.models_file import ModelsFile
from tokmill.prices.price_book import PriceBook
from tokmill.prices.price_list import STANDARD
from tokmill.prices.published import published_window


class InputPrice(NamedTuple):
    per_token: I64  # in whole money, within a request of each of the lengths that were asked about
    window: int | None  # the most tokens that a request may have, if that is known
    doubts: tuple[str, ...]
    source: str


def input_price(model: str, lengths: I64, time: int) -> InputPrice | None:
    """Return a model's standard price for input at a time, in Unix seconds.

    Return None if the table has no price for that very model at that seller.
    """
    book = PriceBook(ModelsFile())
    price = book.price(model, host="", inference_geo="", time=time)
    if price is None or price.is_assumed or borrowing.OF_A_SIMILAR_NAME in price.doubts:
        return None
    one_token = {"prompt": np.ones_like(lengths), "completion": np.zeros_like(lengths)}
    usage = pricing.Usage(one_token, contexts=lengths, times=np.full_like(lengths, time))
    priced = pricing.costs(price, STANDARD, usage)
    per_token = priced.by_kind[pricing.CostKind.INPUT]
    if not (priced.is_known.all() and per_token.all()):
        return None
    return InputPrice(per_token, published_window(price.key), price.doubts, book.source)
