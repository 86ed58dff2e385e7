"""This is what `tokenize` reports."""

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET, Struct, UnsetType, structs

from tokmill.runner.totals.summary import Distribution, Group, Summary, Totals
from tokmill.tasks.row_warnings import WarningCounts
from tokmill.tasks.tokenize.quotations import without_quotations
from tokmill.tasks.tokenizer_description import TokenizerDescription

# These bound the `example` of the JSON.
_STORED_RUNS = 8
_STORED_CHARACTERS_AT_EACH_END = 80
_ELLIPSIS = " ... "


class TokenizeTotals(Totals, kw_only=True):
    tokens: int  # those that are kept, with their start and end tokens

    # With --overflow split:
    split_rows: int | UnsetType = UNSET
    pieces: int | UnsetType = UNSET  # a document that is not split is one, if it has ids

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
    text: str | UnsetType = UNSET


class MixedSource(Struct, kw_only=True):
    """This is what one source gave to a mix."""

    value: str | None  # of the --mix column, as text
    tokens: int
    epochs: float  # those tokens, divided by all that the source has to train on


class LeftOutSource(Struct, kw_only=True):
    value: str | None
    tokens: int


class MixLeftOut(Struct, kw_only=True):
    """These tokens could be trained on, but their sources have no --share."""

    tokens: int
    sources: list[LeftOutSource]  # the largest ones, from the largest down


class TokenizeFigures(Struct, kw_only=True):
    """The reduce stage gives these, if it writes token files."""

    token_files: list[TokenFile] | UnsetType = UNSET
    mix: list[MixedSource] | UnsetType = UNSET
    mix_left_out: MixLeftOut | UnsetType = UNSET


class _StoredTokenizeOptions(Struct, kw_only=True):
    format: str


class TokenizeSummary(Summary, kw_only=True):
    totals: TokenizeTotals
    groups: Sequence[TokenizeGroup]
    # This is unset if the ids are only in `rows/`, and in a summary of format 1.
    token_files: list[TokenFile] | UnsetType = UNSET
    mix: list[MixedSource] | UnsetType = UNSET
    mix_left_out: MixLeftOut | UnsetType = UNSET
    # This is the first sequence of the token files. The JSON has only its `shareable_example`.
    example: list[LabelRun] | UnsetType = UNSET
    has_excerpts: bool | UnsetType = UNSET  # True with --excerpts
    tokenizer: TokenizerDescription
    dtype: str  # of an id
    notes: WarningCounts
    reasoning_flags: list[str] | UnsetType = UNSET  # any of which would keep `reasoning_left_out`
    # With --labels, this has the number of rows in which each column has text that is left out.
    unread_columns: dict[str, int] | UnsetType = UNSET

    @property
    def tokens_per_sequence(self) -> Distribution:
        return self.distribution("tokens")

    @property
    def file_format(self) -> str:
        """Return the run's --format."""
        return self.options_as(_StoredTokenizeOptions).format

    @property
    def has_conversations(self) -> bool:
        return self.totals.label_tokens is not UNSET

    @property
    def may_quote_rows(self) -> bool:
        return self.has_excerpts is True or not self.has_conversations

    def shareable_example(self) -> list[LabelRun]:
        """Return the example's first runs. Only with --excerpts do they have the ends of texts."""
        runs = []
        for run in (self.example or [])[:_STORED_RUNS]:
            text = _shortened(run.text or "") if self.may_quote_rows else UNSET
            runs.append(structs.replace(run, text=text))
        return runs

    def shareable_reason(self, reason: str) -> str:
        return reason if self.may_quote_rows else without_quotations(reason)

    def json_members(self) -> dict[str, Any]:
        members = super().json_members()
        if self.example:
            members["example"] = self.shareable_example()
        return members

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        stored["notes"] = {}


def _shortened(text: str) -> str:
    end_length = _STORED_CHARACTERS_AT_EACH_END
    if len(text) <= 2 * end_length + len(_ELLIPSIS):
        return text
    return text[:end_length] + _ELLIPSIS + text[-end_length:]
