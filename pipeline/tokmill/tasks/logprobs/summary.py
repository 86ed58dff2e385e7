"""This is what `logprobs` reports. Which figures a run has depends on its inputs and options."""

import enum
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from tokmill.runner.totals.summary import (
    FlatRow,
    Group,
    Percentiles,
    Summary,
    Totals,
    present_fields,
)
from tokmill.tasks.tokenizer_description import TokenizerDescription

# A figure is unset in a run that does not have it. It is None if it is not known or is over no
# row, and also, once it has been stored, if it is infinite.
Figure = float | UnsetType | None
Count = int | UnsetType

_NOT_SINGLE_VALUES = ("totals", "expected_tokens")


class InputKind(enum.StrEnum):
    LOGITS = "logits"
    KLD = "kld"  # the files of llama-perplexity
    RESPONSES = "responses"


class LogprobsTotals(Totals, kw_only=True):
    """Each is a sum over the scored rows."""

    # These are of the main model.
    entropy: Figure = UNSET
    top_k_mass: Figure = UNSET
    tokens: Count = UNSET  # in logged responses
    unknown_logprobs: Count = UNSET  # tokens that were too unlikely for the log to give a logprob
    logprob: Figure = UNSET
    masked_tokens: Count = UNSET  # tokens whose logit is -inf
    top1_hits: Count = UNSET
    top1_unknown: Count = UNSET  # tokens with no top list
    top_k_hits: Count = UNSET
    top_k_unknown: Count = UNSET  # tokens that are missing from a list shorter than --top-k
    short_tops: Count = UNSET  # lists that are shorter than --top-k
    floored_tokens: Count = UNSET  # tokens at the floor of a .kld file
    tail_mass: Figure = UNSET
    entropy_at_least: Figure = UNSET
    entropy_at_most: Figure = UNSET

    # These need --against.
    compared_tokens: Count = UNSET
    kl: Figure = UNSET
    kl_at_least: Figure = UNSET
    infinite_kl_rows: Count = UNSET
    top1_agree: Count = UNSET
    top1_agree_unknown: Count = UNSET  # compared tokens for which a model has no top list
    accept_prob: Figure = UNSET
    against_logprob: Figure = UNSET
    against_unknown: Count = UNSET  # tokens for which only the main model has a logprob
    against_floored_tokens: Count = UNSET
    floored_mass: Figure = UNSET  # the main model's probability of the other's floored tokens

    def by_name(self) -> dict[str, Any]:
        """Return the totals. For logged responses, `top_k_mass` comes just before `short_tops`."""
        totals = super().by_name()
        if self.short_tops is UNSET:
            return totals
        names = [name for name in totals if name != "top_k_mass"]
        names.insert(names.index("short_tops"), "top_k_mass")
        return {name: totals[name] for name in names}


class ExpectedTokens(msgspec.Struct, kw_only=True):
    """On average, a step of speculative sampling with a draft of this length gives so many."""

    draft_length: int
    tokens: float


class LogprobsGroup(Group[LogprobsTotals], kw_only=True):
    """A group has the figures that the summary has, except for the standard errors.

    They are listed in both classes, since a struct can inherit fields from only one base.
    """

    scored_rows: int
    perplexity: Figure = UNSET
    against_perplexity: Figure = UNSET
    top1_accuracy: Figure = UNSET
    top_k_accuracy: Figure = UNSET
    top_k_mass: Figure = UNSET
    mean_entropy: Figure = UNSET
    mean_entropy_at_least: Figure = UNSET
    mean_entropy_at_most: Figure = UNSET
    mean_tail_mass: Figure = UNSET
    mean_kl: Figure = UNSET
    mean_kl_at_least: Figure = UNSET
    top1_agreement: Figure = UNSET
    mean_accept_prob: Figure = UNSET
    expected_tokens: list[ExpectedTokens] | UnsetType = UNSET
    median_kl: Figure = UNSET
    p99_kl: Figure = UNSET
    p999_kl: Figure = UNSET


class StoredLogprobsOptions(msgspec.Struct, kw_only=True):
    """These are the stored options that the views need."""

    reads: InputKind = InputKind.LOGITS
    token_column: str | None
    against: str | None
    top_k: int
    tokenizer: str | None

    @property
    def reads_responses(self) -> bool:
        return self.reads is InputKind.RESPONSES

    @property
    def has_tokens(self) -> bool:
        """Say whether the rows have tokens to score. Only plain logits can lack them."""
        return self.reads is not InputKind.LOGITS or bool(self.token_column)

    @property
    def has_token_text(self) -> bool:
        return self.reads_responses or (self.has_tokens and bool(self.tokenizer))


class LogprobsSummary(Summary, kw_only=True):
    """means.py defines the means. Those named `at_least` and `at_most` are a log's bounds."""

    totals: LogprobsTotals
    groups: Sequence[LogprobsGroup]
    scored_rows: int  # in logged responses, each token is a row
    perplexity: Figure = UNSET
    against_perplexity: Figure = UNSET
    top1_accuracy: Figure = UNSET
    top_k_accuracy: Figure = UNSET
    top_k_mass: Figure = UNSET
    mean_entropy: Figure = UNSET
    mean_entropy_at_least: Figure = UNSET
    mean_entropy_at_most: Figure = UNSET
    mean_tail_mass: Figure = UNSET
    mean_kl: Figure = UNSET
    mean_kl_at_least: Figure = UNSET
    top1_agreement: Figure = UNSET
    mean_accept_prob: Figure = UNSET
    expected_tokens: list[ExpectedTokens] | UnsetType = UNSET
    median_kl: Figure = UNSET
    p99_kl: Figure = UNSET
    p999_kl: Figure = UNSET
    perplexity_error: Figure = UNSET  # the standard error
    mean_kl_error: Figure = UNSET
    warnings: list[str]
    tokenizer: TokenizerDescription | UnsetType = UNSET

    @property
    def job_options(self) -> StoredLogprobsOptions:
        return self.options_as(StoredLogprobsOptions)

    @property
    def kl_percentiles(self) -> Percentiles | None:
        """Return the percentiles of the KL, which only a comparison of logits has."""
        return self.percentiles.get("kl")

    def main_table(self) -> Iterable[FlatRow]:
        """Return the groups, or without `--group-by`, one row with the figures of the whole."""
        if self.common_options.group_by:
            return self.group_rows()
        row = self.totals.by_name()
        fields = present_fields(self)
        for name in LogprobsGroup.__struct_fields__:
            if name in fields and name not in _NOT_SINGLE_VALUES:
                row[name] = fields[name]
        return [row]

    @classmethod
    def upgrade_format_1(cls, stored: dict[str, Any]) -> None:
        super().upgrade_format_1(stored)
        stored["warnings"] = []
