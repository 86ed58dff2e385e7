"""Published prices, and a user's own, in one form that can be stored."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import msgspec

SCALE = 12  # money is a whole number of 10**-12 dollars

# The price of one. A step holds for the whole of a request whose prompt is above its threshold.
Steps = list[tuple[int, int]]
Rates = dict[str, Steps]


class Period(msgspec.Struct, array_like=True, omit_defaults=True):
    rates: Rates
    service: str = ""  # such as "batch"; its rates replace only those that they name
    start: int | None = None  # Unix seconds
    hours: tuple[int, int] | None = None  # seconds of the day in UTC, which may wrap past midnight

    def holds_at(self, time: int) -> bool:
        if self.hours:
            first, last = self.hours
            return (time - first) % 86400 < (last - first) % 86400
        return self.start is None or time >= self.start


class Price(NamedTuple):
    key: str  # whose it is
    periods: list[Period]
    discounted: Fraction = Fraction(1)  # the share of it that is paid
    surcharge: Fraction = Fraction(1)  # what the rates for tokens are multiplied by
    is_assumed: bool = False  # it is the maker's, at a host whose own is not known


def price_of_one(dollars: Decimal, per: int) -> int:
    return round(dollars.scaleb(SCALE) / per)


def flat_rates(per_million: Mapping[str, Decimal]) -> Rates:
    return {unit: [(-1, price_of_one(price, 10**6))] for unit, price in per_million.items()}


def packed(periods: list[Period]) -> str:
    return msgspec.json.encode(periods).decode()


def unpacked(text: str) -> list[Period]:
    return msgspec.json.decode(text, type=list[Period])
