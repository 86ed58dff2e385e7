"""Most of the job's figures are means over the scored rows. This module defines each of them."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tokmill.runner.metrics import MeanMetric, Metric

Sums = Mapping[str, Any]  # the totals of a run or of a group, and its counts of rows, by name


def scored_rows(sums: Sums) -> int:
    """Return the number of rows that were scored. In logged responses, each token is one."""
    if "tokens" in sums:
        return int(sums["tokens"])
    left_out = sum(sums.get(name, 0) for name in ("null_rows", "rejected_rows", "duplicate_rows"))
    return int(sums.get("rows", 0) - left_out)


class Mean(NamedTuple):
    """A mean is one of the totals, divided by the number of rows that went into it."""

    total: str
    # This total counts the rows for which a log does not tell. If there are any, there is no mean.
    unknown_if: str | None = None
    is_of_compared: bool = False  # in a log, it is over only the tokens that were compared
    is_perplexity: bool = False  # it is given as exp(-mean)

    def row_count(self, sums: Sums) -> int:
        if self.is_of_compared and "compared_tokens" in sums:
            return int(sums["compared_tokens"])
        if self.is_perplexity:
            return scored_rows(sums) - int(sums.get("unknown_logprobs", 0))
        return scored_rows(sums)

    def of(self, sums: Sums) -> float | None:
        """Return the figure, or None if it is over no row or is not known."""
        row_count = self.row_count(sums)
        if not row_count or (self.unknown_if and sums.get(self.unknown_if)):
            return None
        mean = float(sums[self.total] / row_count)
        return _exp(-mean) if self.is_perplexity else mean


# Each is a field of the summary and of its groups, in a run that has its total.
MEANS = {
    "perplexity": Mean("logprob", is_perplexity=True),
    "against_perplexity": Mean("against_logprob", "against_unknown", is_perplexity=True),
    "top1_accuracy": Mean("top1_hits", "top1_unknown"),
    "top_k_accuracy": Mean("top_k_hits", "top_k_unknown"),
    "top_k_mass": Mean("top_k_mass", "short_tops"),
    "mean_entropy": Mean("entropy"),
    "mean_entropy_at_least": Mean("entropy_at_least"),
    "mean_entropy_at_most": Mean("entropy_at_most"),
    "mean_tail_mass": Mean("tail_mass"),
    "mean_kl": Mean("kl"),
    "mean_kl_at_least": Mean("kl_at_least", is_of_compared=True),
    "top1_agreement": Mean("top1_agree", "top1_agree_unknown", is_of_compared=True),
    "mean_accept_prob": Mean("accept_prob"),
}


def for_budgets(metrics: Iterable[Metric]) -> list[MeanMetric]:
    """Declare the means that follow from these metrics, so that a budget can name them."""
    totals = {metric.name for metric in metrics if metric.summed}
    declared = []
    for name, mean in MEANS.items():
        if mean.total not in totals:
            continue
        budget_name = f"mean_{name}" if name == mean.total else name  # the total keeps its name
        unknown_if = ("unknown_logprobs",) if mean.is_perplexity else ()
        declared.append(MeanMetric(budget_name, mean.of, unknown_if))
    return declared


def _exp(power: float) -> float:
    try:
        return math.exp(power)
    except OverflowError:
        return math.inf
