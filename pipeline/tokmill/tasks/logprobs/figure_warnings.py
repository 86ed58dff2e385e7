"""This module warns of figures that may not be what they seem.

The warnings follow from stored sums alone, so a run that reuses its results gives them too.
"""

from collections.abc import Iterator

from msgspec import UNSET

from tokmill.tasks.logprobs.scorer import InternalSums
from tokmill.tasks.logprobs.summary import LogprobsSummary

_HITS_BY_CHANCE = 10  # on a neighbour's token, which any run may have
# Each nat by which the other model's tokens lie below its floor would add the floored mass to the
# KL. That mass gets a warning once it is over both of these limits.
_FLOORED_MASS_PER_KL = 0.01
_FLOORED_MASS_PER_ROW = 1e-4


def warnings_about(summary: LogprobsSummary, sums: InternalSums, *, is_shifted: bool) -> list[str]:
    return [
        *_of_partial_rows(summary, sums),
        *_of_misaligned_tokens(summary, sums, is_shifted=is_shifted),
        *_of_kld_floors(summary),
        *_of_gaps_in_logs(summary, sums),
    ]


def _of_partial_rows(summary: LogprobsSummary, sums: InternalSums) -> Iterator[str]:
    if sums.top_list_rows > summary.scored_rows / 2:
        yield (
            f"{sums.top_list_rows:,} of {summary.scored_rows:,} rows look like lists of the top K: "
            "they are sorted, or are logprobs whose probabilities add up to less than 1. Each was "
            "scored as a whole vocabulary. If they are such lists, every figure is wrong, so give "
            "all the logits, or the responses as they were logged. If they are whole, give their "
            "size with --vocab-size."
        )
    if sums.uneven_rows:
        yield (
            "The rows differ in their number of logits, and each was taken for a whole vocabulary. "
            "Check that --column names the logits of one position, and not a reply's logprobs."
        )


def _of_misaligned_tokens(
    summary: LogprobsSummary, sums: InternalSums, *, is_shifted: bool
) -> Iterator[str]:
    hits_on_own_token = summary.totals.top1_hits or 0
    most_innocent_hits = 2 * hits_on_own_token + _HITS_BY_CHANCE
    if sums.hits_on_next > most_innocent_hits:
        advice = "If the tokens are the model's inputs or labels, give --shift."
        if is_shifted:
            advice = "They are off by one even after --shift, so check the --token-column."
        yield f"The logits predict the next row's token far better than their own row's. {advice}"
    elif is_shifted and sums.hits_on_previous > most_innocent_hits:
        yield "The tokens seem to have been shifted already. If so, leave --shift out."


def _of_kld_floors(summary: LogprobsSummary) -> Iterator[str]:
    totals = summary.totals
    if totals.floored_tokens:
        yield _perplexity_is_a_bound("perplexity", totals.floored_tokens)
    if totals.against_floored_tokens:
        yield _perplexity_is_a_bound("against_perplexity", totals.against_floored_tokens)

    most_harmless_mass = max(
        _FLOORED_MASS_PER_KL * (totals.kl or 0), _FLOORED_MASS_PER_ROW * summary.scored_rows
    )
    if totals.floored_mass and totals.floored_mass > most_harmless_mass:
        share = totals.floored_mass / summary.scored_rows
        yield (
            f"The KL is a lower bound: {share:.2%} of the main model's probability is on tokens "
            "that are too unlikely for the other model's .kld file to store exactly. For the exact "
            "KL, run the other model with llama-perplexity --kl-divergence."
        )


def _perplexity_is_a_bound(name: str, floored_rows: int) -> str:
    return (
        f"{name} is a lower bound: in {floored_rows:,} rows, the token is too unlikely for the "
        ".kld file to store its logprob exactly. llama-perplexity prints the exact perplexity as "
        "it writes the file."
    )


def _of_gaps_in_logs(summary: LogprobsSummary, sums: InternalSums) -> Iterator[str]:
    totals = summary.totals
    if totals.unknown_logprobs:
        yield (
            f"The perplexity is too low: it leaves out {totals.unknown_logprobs:,} tokens that "
            "were so unlikely that the log has no logprob for them. "
            "Their logprob is null in rows/."
        )
    if sums.unlogged:
        yield (
            f"The figures leave out {sums.unlogged:,} generated tokens that llama.cpp did not log. "
            "It logs no token that ends inside a character, so for such text use llama-perplexity."
        )
    if totals.compared_tokens is not UNSET and totals.compared_tokens < summary.scored_rows:
        yield (
            f"Only {totals.compared_tokens:,} of {summary.scored_rows:,} tokens were compared, "
            "since two replies can be compared only up to the first token at which they differ. To "
            "compare all, have both models score one text, with the Completions API's echo."
        )
