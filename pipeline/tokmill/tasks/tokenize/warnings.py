"""This module says what a summary's figures call for a warning about, beside its `notes`."""

from collections.abc import Iterator

from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.summary import TokenizeSummary
from tokmill.training import splits


def warnings_about(summary: TokenizeSummary, options: TokenizeOptions) -> Iterator[str]:
    totals = summary.totals
    if summary.reasoning_flags:
        yield f"To keep the reasoning, give {' or '.join(summary.reasoning_flags)}."
    if totals.unlabelled_rows:
        within_limit = " within --max-tokens" if options.overflow == "truncate" else ""
        yield (
            "Conversations that were dropped since no token had a label: "
            f"{totals.unlabelled_rows:,}. Either they have no reply of the assistant's to learn "
            f"from{within_limit}, or a mask such as weight 0 or label false says not to learn it. "
            "If such a key is no mask, name it with --ignore-key."
        )
    if totals.too_long_rows:
        yield (
            f"Sequences that were dropped for their length: {totals.too_long_rows:,}. To keep "
            "them, raise --max-tokens or choose another --overflow."
        )
    if options.validation:
        yield from _about_sides(summary, options.validation)
    if left_out := summary.mix_left_out:
        yield (
            "Tokens that are not in the mix, since their source has no --share: "
            f"{left_out.tokens:,}."
        )


def _about_sides(summary: TokenizeSummary, share: float) -> Iterator[str]:
    held_out = summary.totals.validation_rows or 0
    sequences = sum(histogram_bin.rows for histogram_bin in summary.tokens_per_sequence.bins)
    if splits.is_lopsided(held_out, sequences, share):
        cause = "Equal documents share a side, and so do the pieces of one."
        if summary.has_conversations:
            cause = "Conversations that open alike share a side."
        yield (
            f"The validation side has {held_out:,} of the {sequences:,} sequences, which is far "
            f"from {100 * share:g}%. {cause}"
        )
    elif not held_out:
        yield "The validation side has no documents. Give --validation a larger share."
