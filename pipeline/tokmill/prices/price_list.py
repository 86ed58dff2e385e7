"""Published prices and a user's own prices share this one form, which can be stored as JSON."""

from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

import msgspec

SCALE = 12  # Money is a whole number of 10**-12 dollars.
SECONDS_PER_DAY = 86_400
STANDARD = ""  # the name of the standard service tier
BATCH = "batch"  # the name of the service tier of Batch APIs
OWN_PRICE = "own:"  # the key of any price that the user gives
ANY_PROMPT = -1  # This threshold is below every prompt, so it starts each list of steps.

# A step is a threshold, and the price of one token or other unit. The thresholds rise. A request
# is charged wholly at the last step whose threshold its prompt is above.
Steps = list[tuple[int, int]]
# The keys are units, such as "prompt" or "web_searches".
Rates = dict[str, Steps]


class Period(msgspec.Struct, array_like=True, omit_defaults=True):
    """A period has the rates of one service tier, from some day on or for some hours of a day."""

    rates: Rates
    # A tier other than the standard one replaces only the rates that it lists.
    service: str = STANDARD
    start: int | None = None  # Unix seconds
    hours: tuple[int, int] | None = None  # seconds of the day in UTC, which may wrap past midnight

    def holds_at(self, time: int) -> bool:
        if self.hours:
            opens, closes = self.hours
            since_opening = (time - opens) % SECONDS_PER_DAY
            duration = (closes - opens) % SECONDS_PER_DAY
            return since_opening < duration
        return self.start is None or time >= self.start


class Price(NamedTuple):
    """A price has all that decides what one model costs at one host."""

    key: str  # the entry of the price table that it comes from
    periods: list[Period]
    share_paid: Fraction = Fraction(1)  # what a discount leaves to pay
    surcharge: Fraction = Fraction(1)  # what the rates for tokens are multiplied by
    is_assumed: bool = False  # the host's price is not known, and this is the maker's
    doubts: tuple[str, ...] = ()  # other reasons why it may not be the price that was billed


def price_of_one(dollars: Decimal, quantity: int) -> int:
    """Return the price of one unit, as whole money, where `quantity` of them cost `dollars`."""
    return round(dollars.scaleb(SCALE) / quantity)


def flat_rates(dollars_per_million: Mapping[str, Decimal]) -> Rates:
    """Return rates that do not depend on the length of the prompt."""
    return {
        unit: [(ANY_PROMPT, price_of_one(dollars, 10**6))]
        for unit, dollars in dollars_per_million.items()
    }


def encode_periods(periods: list[Period]) -> str:
    return msgspec.json.encode(periods).decode()


def decode_periods(text: str) -> list[Period]:
    return msgspec.json.decode(text, type=list[Period])
