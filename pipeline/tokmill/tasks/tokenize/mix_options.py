"""These options ask for a mix. This is imported for `--help`, so it imports nothing heavy."""

import collections
import decimal
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tokmill.base import options
from tokmill.base.errors import UsageError, quoted
from tokmill.runner.option_values import GroupBy

_MULTIPLIERS = {"k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_MOST_TOKENS = 10**18  # so that any sum of them fits in 64 bits
_ROUNDING = 1e-6  # The shares' sum may be this far from 1, as that of three times 0.3333333 is.


class Share(NamedTuple):
    """This part of a mix's tokens comes from the rows that have this value."""

    value: str
    part: float

    @classmethod
    def parse(cls, text: str) -> "Share":
        value, equals, number = text.rpartition("=")  # A value may have an equals sign too.
        part = _part_of_one(number.strip())
        if not (equals and 0 <= part <= 1):
            raise ValueError(
                "takes VALUE=SHARE with a share from 0 to 1, as in web=0.6, web=60% or web=3/5, "
                f"not {quoted(text)}"
            )
        return cls(value, part)

    def __str__(self) -> str:
        return f"{self.value}={self.part}"


def _part_of_one(text: str) -> float:
    """Read a number, a percentage or a fraction. Any other text gives NaN."""
    numerator, slash, denominator = text.partition("/")
    try:
        if slash:
            return float(numerator) / float(denominator)
        if text.endswith("%"):
            return float(decimal.Decimal(text.removesuffix("%")) / 100)  # exactly as 0.07 is read
        return float(text)
    except (ValueError, ArithmeticError):
        return math.nan


def _parse_tokens(text: str) -> int:
    fault = ValueError(
        f"takes a whole number of 1 or more, such as 20k, 500M, 10B or 1.5T, not {quoted(text)}"
    )
    digits = text.strip().lower()
    multiplier = _MULTIPLIERS.get(digits[-1:], 1)
    if multiplier > 1:
        digits = digits[:-1]
    try:
        tokens = decimal.Decimal(digits) * multiplier
    except ArithmeticError:
        raise fault from None
    if not tokens.is_finite() or tokens < 1 or tokens != tokens.to_integral_value():
        raise fault
    if tokens > _MOST_TOKENS:
        raise ValueError(f"is {quoted(text)}, which is more than any disk can hold")
    return int(tokens)


class _Shares(options.Option[Any, tuple[Share, ...]]):
    """Unlike other options, this one keeps a value that is given twice, so that it is refused."""

    def read(self, given: Any) -> Any:
        if not isinstance(given, list | tuple):
            return super().read(given)
        shares: list[Share] = []
        for item in given:
            shares += super().read(item)
        return tuple(shares)


class MixOptions(options.Options):
    """A mix is drawn from stored sequences, so none of these options decides stored results."""

    heading = "Mixes"

    mix: options.Option[options.TextLike | None, GroupBy | None] = options.text(
        "COL",
        "Draw the training sequences at random from the sources that this column names. It may be "
        "any that --group-by takes.",
        parse=GroupBy.parse,
        decides_results=False,
    )
    share: options.Option[Mapping[Any, Any] | str | list[str], tuple[Share, ...]] = _Shares(
        "The share of the mix's tokens that come from a source, such as web=0.6 or web=60%. With "
        "none, each source has its share of the input.",
        lambda given: Share.parse(options.as_text(given)),
        (),
        metavar="VALUE=SHARE",
        repeats=True,
        decides_results=False,
    )
    total_tokens: options.Option[int | float | str | None, int | None] = options.text(
        "N",
        "How many tokens the mix has, such as 500M or 10B. By default, the most for which no "
        "source repeats.",
        parse=_parse_tokens,
        decides_results=False,
    )

    def check(self) -> None:
        super().check()
        if not self.mix and (self.share or self.total_tokens):
            flag = "--share" if self.share else "--total-tokens"
            raise UsageError(f"{flag} is for a mix. Name the column of its sources with --mix.")
        if self.share:
            self._check_shares()

    def _check_shares(self) -> None:
        times_given = collections.Counter(share.value for share in self.share)
        ((value, times),) = times_given.most_common(1)
        if times > 1:
            raise UsageError(f"--share names {quoted(value)} more than once. Give it one share.")
        whole = math.fsum(share.part for share in self.share)
        if abs(whole - 1) <= _ROUNDING:
            return
        advice = "A share can be a fraction too, such as 1/3."
        if any("=" in share.value and "," in share.value for share in self.share):
            advice = "Give each source a --share of its own."
        raise UsageError(f"the shares of --share add up to {whole:.7g}, and not to 1. {advice}")
