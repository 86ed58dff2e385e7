"""This module makes the summary from the sums of a run."""

import functools
import math
from typing import Any

from tokmill.logits.scoring import expected_tokens
from tokmill.runner.totals import tally
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import Group, Percentiles, Summary
from tokmill.tasks.logprobs import means
from tokmill.tasks.logprobs.figure_warnings import warnings_about
from tokmill.tasks.logprobs.kl_percentiles import KlPercentiles
from tokmill.tasks.logprobs.means import MEANS, Mean, Sums
from tokmill.tasks.logprobs.scorer import INTERNAL_SUMS, KL_COUNTS, InternalSums
from tokmill.tasks.logprobs.summary import (
    ExpectedTokens,
    LogprobsGroup,
    LogprobsSummary,
    LogprobsTotals,
)

_LONGEST_DRAFT = 16


def summary_of(run: RunTotals, *, is_shifted: bool) -> LogprobsSummary:
    """Return the summary. It has a figure only if the run has the total that it is made from."""
    totals = run.whole(LogprobsTotals)
    sums = _sums_of(run.common, totals)
    internal_sums = _internal_sums(run)
    kl_percentiles = KlPercentiles(run.breakdowns.get(KL_COUNTS), run.group_labels)
    summary = LogprobsSummary(
        **run.common_fields(),
        **_means(sums),
        totals=totals,
        groups=run.groups(LogprobsTotals).map(functools.partial(_with_figures, kl_percentiles)),
        warnings=[],
    )
    if "logprob" in sums:
        summary.perplexity_error = _standard_error(
            MEANS["perplexity"], sums, internal_sums.logprob_squared, internal_sums.rows
        )
    if "kl" in sums:
        summary.mean_kl_error = _standard_error(
            MEANS["mean_kl"], sums, internal_sums.kl_squared, internal_sums.rows
        )
        summary.percentiles["kl"] = kl_percentiles.of_whole(summary.scored_rows)
        _set_kl_percentiles(summary, summary.percentiles["kl"])
    summary.warnings = warnings_about(summary, internal_sums, is_shifted=is_shifted)
    return summary


def _with_figures(kl_percentiles: KlPercentiles, plain: Group[LogprobsTotals]) -> LogprobsGroup:
    sums = _sums_of(plain, plain.totals)
    group = LogprobsGroup(**plain.common_fields(), **_means(sums), totals=plain.totals)
    if "kl" in sums:
        _set_kl_percentiles(group, kl_percentiles.of_group(group.key, group.scored_rows))
    return group


def _sums_of(part: Summary | Group[Any], totals: LogprobsTotals) -> Sums:
    return totals.by_name() | {
        "rows": part.rows,
        "null_rows": part.null_rows,
        "rejected_rows": part.rejected_rows,
        "duplicate_rows": part.duplicate_rows,
    }


def _internal_sums(run: RunTotals) -> InternalSums:
    if INTERNAL_SUMS not in run.breakdowns:
        return InternalSums()
    ((_, sums),) = tally.rows_of(tally.regrouped(run.breakdowns[INTERNAL_SUMS], keys=[]))
    return InternalSums(**sums)


def _means(sums: Sums) -> dict[str, Any]:
    """Return the fields of a summary or of a group that follow from its sums alone."""
    fields: dict[str, Any] = {"scored_rows": means.scored_rows(sums)}
    for name, mean in MEANS.items():
        if mean.total in sums:
            fields[name] = mean.of(sums)
    if "accept_prob" in sums:
        fields["expected_tokens"] = _expected_tokens(fields["mean_accept_prob"])
    return fields


def _expected_tokens(accept_prob: float | None) -> list[ExpectedTokens]:
    if accept_prob is None:
        return []
    return [
        ExpectedTokens(draft_length=length, tokens=expected_tokens(accept_prob, length))
        for length in range(1, _LONGEST_DRAFT + 1)
    ]


def _set_kl_percentiles(part: LogprobsSummary | LogprobsGroup, percentiles: Percentiles) -> None:
    part.median_kl = percentiles.p50
    part.p99_kl = percentiles.p99
    part.p999_kl = percentiles.p999


def _standard_error(
    mean: Mean, sums: Sums, sum_of_squares: float, rows_squared: int
) -> float | None:
    """Return a figure's standard error, taking the rows as independent as llama-perplexity does.

    There is none unless every scored row is among the `rows_squared`. An older version's are not.
    """
    figure = mean.of(sums)
    row_count = mean.row_count(sums)
    if figure is None or not figure < math.inf:
        return None
    if row_count < 2 or rows_squared != means.scored_rows(sums):
        return None
    average = sums[mean.total] / row_count
    variance = max(0, sum_of_squares / row_count - average * average)
    error = math.sqrt(variance / (row_count - 1))
    return figure * error if mean.is_perplexity else error  # by the derivative of exp
