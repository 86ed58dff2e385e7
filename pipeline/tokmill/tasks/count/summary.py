"""This is what `count` reports."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from tokmill.runner.totals.summary import Distribution, Group, Summary, Totals
from tokmill.tasks.row_warnings import WarningCounts
from tokmill.tasks.tokenizer_description import TokenizerDescription


class CountTotals(Totals, kw_only=True):
    tokens: int
    bytes: int


CountGroup = Group[CountTotals]


class InputPricing(msgspec.Struct, kw_only=True):
    """This says how a cost came about."""

    usd_per_million_tokens: Decimal
    long_context_rows: int  # that are so long that they have a higher rate
    window: int | None  # the most tokens that the model takes at once, if that is known
    too_long_rows: int | None  # that have more. They are in the cost all the same.
    doubts: list[str]  # why the price may not be the one that is billed
    source: str


class TokenizerCount(msgspec.Struct, kw_only=True):
    """This is what one of the run's tokenizers makes of all the text."""

    name: str
    totals: CountTotals
    bytes_per_token: float | None  # None if there is no token

    # If the tokenizer was named by a model:
    model: str | UnsetType = UNSET
    input_cost_usd: Decimal | UnsetType | None = UNSET  # None if the model has no price
    pricing: InputPricing | UnsetType = UNSET


class CountSummary(Summary, kw_only=True):
    """Every figure is the first tokenizer's, except in `tokenizers`."""

    totals: CountTotals
    groups: Sequence[CountGroup]
    notes: WarningCounts
    tokenizer: TokenizerDescription
    tokenizers: list[TokenizerCount]

    @property
    def tokens_per_row(self) -> Distribution:
        return self.distribution("tokens")

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        stored["notes"] = {}
        stored["tokenizers"] = []  # there was only one, so there is nothing to compare
