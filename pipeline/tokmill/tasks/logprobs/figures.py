"""From the sums of a run, or of a group, to the figures that are reported."""

import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.logits.scoring import expected_tokens
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import ROW_COUNTS

_LONGEST_DRAFT = 16
_PERCENTILES = {"min": 0, "p50": 0.5, "p90": 0.9, "p99": 0.99, "p99.9": 0.999, "max": 1}
KL_FIGURES = {"median_kl": "p50", "p99_kl": "p99", "p999_kl": "p99.9"}

Sums = Mapping[str, Any]
Percentiles = dict[str, float | None]


def scored_rows(sums: Sums) -> int:
    """Of logged responses, the tokens."""
    rows, *others = (sums.get(name, 0) for name in ROW_COUNTS)
    return int(sums.get("tokens", rows - sum(others)))


class Mean(NamedTuple):
    total: str
    unknown: str = ""  # counts the rows that leave it open. With any, there is no mean
    is_compared: bool = False  # whether it is over only those tokens of a log that have a match
    is_perplexity: bool = False

    def rows(self, sums: Sums) -> int:
        if self.is_compared and "compared_tokens" in sums:
            return int(sums["compared_tokens"])
        return scored_rows(sums) - int(sums.get("unknown_logprobs", 0) if self.is_perplexity else 0)

    def of(self, sums: Sums) -> float | None:
        if not (rows := self.rows(sums)) or sums.get(self.unknown):
            return None
        mean = float(sums[self.total] / rows)
        return _exp(-mean) if self.is_perplexity else mean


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
    "mean_kl_at_least": Mean("kl_at_least", is_compared=True),
    "top1_agreement": Mean("top1_agree", "top1_agree_unknown", is_compared=True),
    "mean_accept_prob": Mean("accept_prob"),
}


def for_budgets(totals: Collection[str]) -> dict[str, Mean]:
    """The means that these totals give. A total keeps its name, where a mean shares it."""
    return {
        f"mean_{name}" if name == mean.total else name: mean
        for name, mean in MEANS.items()
        if mean.total in totals
    }


def derived_from(part: Mapping[str, Any]) -> dict[str, Any]:
    """A figure is there if the run has its total. With no row scored, it is None."""
    sums = _sums_of(part)
    figures: dict[str, Any] = {"scored_rows": scored_rows(sums)}
    figures |= {name: mean.of(sums) for name, mean in MEANS.items() if mean.total in sums}
    if "accept_prob" in sums:
        figures["expected_tokens"] = [
            {"draft_length": n, "tokens": expected_tokens(figures["mean_accept_prob"], n)}
            for n in range(1, _LONGEST_DRAFT + 1)
            if figures["scored_rows"]
        ]
    return figures


def standard_errors(summary: Mapping[str, Any], squares: Sums) -> dict[str, float | None]:
    """With the rows taken as independent, as `llama-perplexity` takes them."""
    sums, errors = _sums_of(summary), dict[str, float | None]()
    for name in ("perplexity", "mean_kl"):
        if (mean := MEANS[name]).total in sums:
            rows, errors[f"{name}_error"] = mean.rows(sums), None
            if rows > 1 and squares.get("rows") == scored_rows(sums) and summary[name] < math.inf:
                average = sums[mean.total] / rows
                variance = max(0, squares[f"{mean.total}_squared"] / rows - average * average)
                scale = summary[name] if mean.is_perplexity else 1
                errors[f"{name}_error"] = scale * math.sqrt(variance / (rows - 1))
    return errors


class KlPercentiles:
    """Of the run and of each group, from the number of rows that have each value."""

    def __init__(self, counts: pa.Table | None, labels: list[str]) -> None:
        self._labels, self._spans = labels, dict[str, slice]()
        self._values, self._rows = np.zeros(0), np.zeros(0, np.int64)
        if counts is not None and len(counts):
            table = tally.regrouped(counts, [*labels, "#kl"])
            self._values = columns.to_numpy(tally.key_of(table, "#kl")).astype(float)
            self._rows, first = tally.numbers_of(table, "rows"), 0
            ones = columns.to_arrow(np.ones(len(table), np.int64))
            sizes = tally.regrouped(table.append_column("values", ones), labels)
            for key, sums in tally.each_row(sizes):
                self._spans[repr(key)] = slice(first, first := first + sums["values"])

    def of(self, part: Mapping[str, Any]) -> Percentiles:
        """Between the two nearest rows. None if some stored rows are older than the counts."""
        span = self._spans.get(repr(part["key"]), slice(0)) if "key" in part else slice(None)
        order = np.argsort(self._values[span], kind="stable")
        values, through = self._values[span][order], np.cumsum(self._rows[span][order])
        if not len(values) or through[-1] != part["scored_rows"]:
            return dict.fromkeys(_PERCENTILES)
        found: Percentiles = {}
        for name, share in _PERCENTILES.items():
            place = share * (int(through[-1]) - 1)
            nearest = np.searchsorted(through, [math.floor(place), math.ceil(place)], "right")
            low, high = values[nearest].tolist()
            found[name] = low if low == high else low + place % 1 * (high - low)
        return found


def kl_figures(percentiles: Percentiles) -> Percentiles:
    return {name: percentiles[mark] for name, mark in KL_FIGURES.items()}


def _sums_of(part: Mapping[str, Any]) -> Sums:
    return {**part["totals"], **{name: part[name] for name in ROW_COUNTS}}


def _exp(power: float) -> float:
    try:
        return math.exp(power)
    except OverflowError:
        return math.inf
