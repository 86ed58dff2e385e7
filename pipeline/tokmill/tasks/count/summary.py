"""This is what `count` reports."""

from collections.abc import Sequence
from typing import Any

import msgspec

from tokmill.runner.totals.summary import Distribution, Group, Summary, Totals
from tokmill.tasks.row_warnings import WarningCounts
from tokmill.tasks.tokenizer_description import TokenizerDescription


class CountTotals(Totals, kw_only=True):
    tokens: int
    bytes: int


CountGroup = Group[CountTotals]


class TokenizerCount(msgspec.Struct, kw_only=True):
    """This is what one of the run's tokenizers makes of all the text."""

    name: str
    totals: CountTotals
    bytes_per_token: float | None  # None if there is no token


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
