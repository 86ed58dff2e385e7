"""This module writes quotes and reasons as JSON, which is how an output folder stores them."""

import functools
import json
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.by_column.groups import groups_of
from tokmill.calls.reasons import AtLeast, AtMost, MayRepeat, Unfinished
from tokmill.prices.price_list import Price, decode_periods, encode_periods
from tokmill.traffic.billing.billed_models import BilledModel
from tokmill.traffic.billing.quotes import Quote
from tokmill.traffic.billing.tariffs import Tariff
from tokmill.traffic.reasons import Reasons

_KINDS_OF_REASON: dict[str, type[str]] = {
    "": str,
    "at least": AtLeast,
    "at most": AtMost,
    "unfinished": Unfinished,
    "may repeat": MayRepeat,
}
_NAMES_OF_KINDS = {kind: name for name, kind in _KINDS_OF_REASON.items()}


def quote_as_text(quote: Quote) -> str:
    tariff, price, day, looked_up = quote
    model = tariff.model
    stored = {
        "model": model.name,
        "host": model.host,
        "is_replaced": model.is_replaced,
        "doubts": _stored_reasons(model.doubts),
        "service": tariff.service,
        "region": tariff.region,
        "price": price and _stored_price(price),
        "day": day,
        "looked_up": looked_up,
    }
    return json.dumps(stored)


@functools.lru_cache(maxsize=4096)
def quote_of_text(text: str) -> Quote:
    stored = json.loads(text)
    doubts = _reasons_of(stored["doubts"])
    model = BilledModel(stored["model"], stored["host"], stored["is_replaced"], doubts)
    tariff = Tariff(model, stored["service"], stored["region"])
    price = stored["price"] and _price_of(stored["price"])
    date, source = stored["looked_up"]
    return Quote(tariff, price, stored["day"], (date, source))


def _stored_price(price: Price) -> dict[str, Any]:
    return {
        "key": price.key,
        "periods": encode_periods(price.periods),
        "share_paid": str(price.share_paid),
        "surcharge": str(price.surcharge),
        "is_assumed": price.is_assumed,
        "doubts": _stored_reasons(price.doubts),
    }


def _price_of(stored: dict[str, Any]) -> Price:
    return Price(
        key=stored["key"],
        periods=decode_periods(stored["periods"]),
        share_paid=Fraction(stored["share_paid"]),
        surcharge=Fraction(stored["surcharge"]),
        is_assumed=stored["is_assumed"],
        doubts=_reasons_of(stored["doubts"]),
    )


def reasons_as_texts(reasons: Reasons, calls: int) -> tuple[I64, list[str]]:
    """Return each call's index into a list of texts, each of which has a set of reasons."""
    codes = np.zeros(calls, np.int64)
    sets: list[tuple[str, ...]] = [()]
    for reason, indices in reasons:
        earlier_codes, new_codes = np.unique_inverse(codes[indices])
        codes[indices] = len(sets) + new_codes
        sets += [(*sets[code], reason) for code in earlier_codes.tolist()]
    # Most of those sets were only steps to a larger one.
    used_codes, codes = np.unique_inverse(codes)
    return codes, [json.dumps(_stored_reasons(sets[code])) for code in used_codes.tolist()]


def reasons_of_texts(codes: I64, texts: Sequence[str]) -> Reasons:
    """Undo `reasons_as_texts`. A call whose code is negative has no reason."""
    reasons = Reasons()
    for indices in groups_of(codes, codes >= 0):
        for reason in _reasons_of(json.loads(texts[codes[indices[0]]])):
            reasons.add(reason, indices)
    return reasons


def _stored_reasons(reasons: Iterable[str]) -> list[tuple[str, str]]:
    return [(_NAMES_OF_KINDS[type(reason)], reason) for reason in reasons]


def _reasons_of(stored: Iterable[Sequence[str]]) -> tuple[str, ...]:
    return tuple(_KINDS_OF_REASON[kind](text) for kind, text in stored)
