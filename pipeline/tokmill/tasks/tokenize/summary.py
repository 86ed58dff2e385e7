"""This is what `tokenize` reports."""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from tokmill.runner.totals.summary import Distribution, Group, Summary, Totals
from tokmill.tasks.row_warnings import WarningCounts
from tokmill.tasks.tokenizer_description import TokenizerDescription


class TokenizeTotals(Totals, kw_only=True):
    tokens: int  # those that are kept, with their start and end tokens

    # With --overflow split:
    split_rows: int | UnsetType = UNSET

    # With --labels:
    label_tokens: int | UnsetType = UNSET
    unlabelled_rows: int | UnsetType = UNSET

    # With --labels or --max-tokens:
    dropped_rows: int | UnsetType = UNSET  # includes `unlabelled_rows`
    truncated_rows: int | UnsetType = UNSET
    dropped_tokens: int | UnsetType = UNSET  # of both dropped and truncated rows

    # With --validation:
    validation_rows: int | UnsetType = UNSET
    validation_tokens: int | UnsetType = UNSET

    @property
    def too_long_rows(self) -> int:
        """Count the rows that were dropped for their length."""
        return (self.dropped_rows or 0) - (self.unlabelled_rows or 0)


TokenizeGroup = Group[TokenizeTotals]


class TokenFile(Struct, kw_only=True):
    """A token file is one that a trainer reads. Megatron's pair is listed once, as its .bin."""

    name: str
    sequences: int
    tokens: int
    split: str


class LabelRun(Struct, kw_only=True):
    """A run is some consecutive tokens of a sequence, of which all have a label or none has."""

    labelled: bool
    tokens: int
    text: str  # a long one lacks its middle


class TokenizeFigures(Struct, kw_only=True):
    """The reduce stage gives these, if it writes token files."""

    token_files: list[TokenFile] | UnsetType = UNSET
    example: list[LabelRun] | UnsetType = UNSET


class _StoredTokenizeOptions(Struct, kw_only=True):
    format: str


class TokenizeSummary(Summary, kw_only=True):
    totals: TokenizeTotals
    groups: Sequence[TokenizeGroup]
    # This is unset if the ids are only in `rows/`, and in a summary of format 1.
    token_files: list[TokenFile] | UnsetType = UNSET
    example: list[LabelRun] | UnsetType = UNSET  # the first runs of the first conversation
    tokenizer: TokenizerDescription
    dtype: str  # of an id
    notes: WarningCounts

    @property
    def tokens_per_sequence(self) -> Distribution:
        return self.distribution("tokens")

    @property
    def file_format(self) -> str:
        """Return the run's --format."""
        return self.options_as(_StoredTokenizeOptions).format

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        stored["notes"] = {}
