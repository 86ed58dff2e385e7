"""From the totals of a run, or of a group, to the figures that are reported."""

import math
from typing import Any

from tokmill.logits.scoring import expected_tokens

_LONGEST_DRAFT = 16
_PERPLEXITIES = {"perplexity": "logprob", "against_perplexity": "against_logprob"}
_MEANS = {
    "top1_accuracy": "top1_hits",
    "top_k_accuracy": "top_k_hits",
    "top_k_mass": "top_k_mass",
    "mean_entropy": "entropy",
    "mean_kl": "kl",
    "top1_agreement": "top1_agree",
    "mean_accept_prob": "accept_prob",
}


def derived_from(part: dict[str, Any]) -> dict[str, Any]:
    """A figure is there if the run has its total. With no row scored, it is None."""
    totals, scored = part["totals"], part["rows"] - part["null_rows"] - part["rejected_rows"]
    figures: dict[str, Any] = {"scored_rows": scored}
    for name, total in _PERPLEXITIES.items():
        if total in totals:
            figures[name] = _exp(-totals[total] / scored) if scored else None
    for name, total in _MEANS.items():
        if total in totals:
            figures[name] = totals[total] / scored if scored else None
    if "accept_prob" in totals:
        figures["expected_tokens"] = [
            {"draft_length": n, "tokens": expected_tokens(figures["mean_accept_prob"], n)}
            for n in range(1, _LONGEST_DRAFT + 1)
            if scored
        ]
    return figures


def _exp(power: float) -> float:
    try:
        return math.exp(power)
    except OverflowError:
        return math.inf
