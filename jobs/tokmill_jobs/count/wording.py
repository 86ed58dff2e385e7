"""The terminal and the report of `count` share these sentences and tables."""

from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

from tokmill.tasks.count.summary import CountGroup, CountSummary, InputPricing, TokenizerCount
from tokmill_jobs.spelling import counted, dollars, figure, label_of, times

COST_HEADER = "input cost"

_LEAST_SHOWN_COST = Decimal("0.000001")


def name_of(count: TokenizerCount) -> str:
    return label_of(count.model or count.name)


def tokenizer_table(counts: Sequence[TokenizerCount]) -> tuple[list[str], list[list[str]]]:
    """Return the headers and the rows of a table that compares tokenizers."""
    headers = ["tokenizer", "tokens", "bytes per token"]
    rows = [
        [name_of(count), figure(count.totals.tokens), times(count.bytes_per_token)]
        for count in counts
    ]
    return headers, rows


def costs(summary: CountSummary) -> Iterator[str]:
    """Say what the text costs as the input of each model that was named."""
    for count in summary.tokenizers:
        if isinstance(count.input_cost_usd, Decimal) and count.pricing:
            yield " ".join(_cost_sentences(summary, count, count.input_cost_usd, count.pricing))
        elif count.model:
            yield f"No price is known for {name_of(count)}."


def _cost_sentences(
    summary: CountSummary, count: TokenizerCount, cost: Decimal, pricing: InputPricing
) -> Iterator[str]:
    subject = "The sample" if summary.common_options.sample else "That"
    about = "about " if pricing.doubts else ""
    purpose = "to embed with" if "embedding" in name_of(count).lower() else "as input to"
    rate = f"{_rate(pricing.usd_per_million_tokens)} for a million tokens"
    if pricing.long_context_rows:
        rate += f", and more in {counted(pricing.long_context_rows, 'long row')}"
    yield f"{subject} costs {about}{_cost(cost)} {purpose} {name_of(count)}, at {rate}."

    if whole_cost := _cost_of_whole(summary, count, cost):
        yield f"The whole costs about {_cost(whole_cost)}."
    if pricing.doubts:
        yield f"In doubt: {'; '.join(pricing.doubts)}."
    if pricing.too_long_rows:
        yield (
            f"Over its limit of {figure(pricing.window)} tokens: "
            f"{counted(pricing.too_long_rows, 'row')}, which the cost includes. "
            "To cut them, use tokenize with --overflow split."
        )


def _cost_of_whole(summary: CountSummary, count: TokenizerCount, cost: Decimal) -> Decimal | None:
    """Scale the cost of a sample up to the whole input."""
    number = next(n for n, other in enumerate(summary.tokenizers, 1) if other is count)
    metric = "tokens" if number == 1 else f"tokens_{number}"
    estimate = (summary.estimated_totals or {}).get(metric)
    if not (estimate and estimate.value and count.totals.tokens):
        return None
    return cost * Decimal(estimate.value) / count.totals.tokens


def cost_column(summary: CountSummary) -> dict[str, Callable[[CountGroup], str]]:
    """Return the groups' costs with the first model, if all its tokens have the same price."""
    pricing = summary.tokenizers[0].pricing if summary.tokenizers else None
    if not pricing or pricing.long_context_rows:
        return {}
    rate = pricing.usd_per_million_tokens / 10**6
    return {COST_HEADER: lambda group: _cost(rate * group.totals.tokens)}


def _rate(rate: Decimal) -> str:
    """Spell a rate in cents, or with all its digits if it has more."""
    return f"${rate:.2f}" if rate == round(rate, 2) else f"${rate.normalize():f}"


def _cost(amount: Decimal) -> str:
    """Spell a cost, and never as nothing if it is something."""
    return f"${amount.normalize():f}" if 0 < amount < _LEAST_SHOWN_COST else dollars(amount)
