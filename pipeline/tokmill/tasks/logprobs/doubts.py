"""Warnings about figures that may not be what they seem. They follow from stored sums, so that a
run that reuses its results gives them too."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokmill.tasks.logprobs import LogprobsOptions

_LEAST_HITS = 10
_FLOORED_SHARE = 0.01  # of the KL: each nat below the floor would add the floored mass to it


def doubts(
    options: LogprobsOptions, summary: Mapping[str, Any], sums: Mapping[str, Any]
) -> Iterator[str]:
    totals, scored = summary["totals"], summary["scored_rows"]
    if 2 * (lists := sums.get("top_list_rows", 0)) > scored:
        yield (
            f"{lists:,} of {scored:,} rows look like lists of the top K, and were taken for a "
            "whole vocabulary: they are sorted, or are logprobs that add up to less than 1. If so, "
            "every figure is wrong: give all the logits, or the responses as they were "
            "logged. If not, say how large the vocabulary is with --vocab-size."
        )
    if sums.get("uneven_rows"):
        yield (
            "The rows differ in their number of logits, and each was taken for a whole vocabulary. "
            "Check that --column names the logits of one position, and not a reply's logprobs."
        )
    bar = 2 * totals.get("top1_hits", 0) + _LEAST_HITS
    if sums.get("hits_on_next", 0) > bar:
        yield (
            "The logits predict the next row's token far better than their own row's. "
            + (
                "Check the tokens."
                if options.shift
                else "If the tokens are the model's inputs or labels, give --shift."
            )
        )
    elif options.shift and sums.get("hits_on_previous", 0) > bar:
        yield "The tokens seem to have been shifted already. If so, leave --shift out."
    for total, figure in (
        ("floored_tokens", "perplexity"),
        ("against_floored_tokens", "against_perplexity"),
    ):
        if floored := totals.get(total):
            yield (
                f"{figure} is a lower bound: in {floored:,} rows the token lies below the floor of "
                "the .kld file. llama-perplexity prints the exact one as it writes the file."
            )
    if totals.get("floored_mass", 0) > max(_FLOORED_SHARE * totals.get("kl", 0), 1e-4 * scored):
        yield (
            f"The KL is a lower bound: {totals['floored_mass'] / scored:.2%} of the main model's "
            "probability lies below the floor of the other's .kld file. llama-perplexity "
            "--kl-divergence, which runs the other model, gives the exact one."
        )
    if unknown := totals.get("unknown_logprobs"):
        yield (
            f"The perplexity is too low: it leaves out {unknown:,} tokens that were so unlikely "
            "that the log has no logprob for them. In rows/, theirs is null."
        )
    if unlogged := sums.get("unlogged"):
        yield (
            f"The figures leave out {unlogged:,} generated tokens that llama.cpp did not log, as "
            "it does not those that end inside a character. For such text, use llama-perplexity."
        )
    if 0 <= (compared := totals.get("compared_tokens", -1)) < scored:
        yield (
            f"Only {compared:,} of {scored:,} tokens were compared: those up to where the two "
            "replies first differ. To compare all, have both models score one text, with echo."
        )
