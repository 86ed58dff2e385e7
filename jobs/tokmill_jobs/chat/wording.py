"""The terminal and the report both use these sentences about a bill."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.option_values import GroupBy
from tokmill.tasks.chat.summary import ChatSummary, ChatTotals, ComparedTotals, ModelBill
from tokmill.traffic import reasons
from tokmill_jobs.spelling import counted, dollars, label_of, share

WITH_CONTROL_TOKEN = "with a control token's text in a message, counted as that token"
SHORT_MODEL_LABEL = 30

_NAMED_MODELS = 2
_LONGEST_REASON = 55
_REMEDIES = {
    reasons.TOKENS_OF_ANOTHER_MODEL: "To count the tokens anew for a model, use --compare.",
    reasons.REPLY_WITHOUT_USAGE: (
        "Log each response's usage. In OpenAI's streams, set include_usage."
    ),
    reasons.MAKERS_PRICE: "Give that host's prices in a --models file.",
    reasons.UNREADABLE_TIME: "If dates are written like 01/02/2026, give --date-order.",
    reasons.HOURLY_RATE_WITHOUT_TIME: "Name the column of times with --time-column.",
}


class ShownTokens(NamedTuple):
    prompt: int
    completion: int


class SharedPart(NamedTuple):
    """This is one part of a whole, such as the cost of the output."""

    name: str
    amount: Decimal | int
    share: str


def has_logged_tokens(totals: ChatTotals) -> bool:
    """Say whether to show the logged tokens, which are preferred to our own counts."""
    return totals.logged_prompt_tokens > 0


def shown_tokens(totals: ChatTotals, *, logged: bool) -> ShownTokens:
    if logged:
        return ShownTokens(totals.logged_prompt_tokens, totals.logged_completion_tokens)
    return ShownTokens(totals.prompt_tokens, totals.completion_tokens)


def cost_of(totals: ChatTotals, calls: int) -> str:
    """Spell the cost of so many calls, and say how sure it is."""
    if _are_all_unpriced(calls, totals.unpriced_rows):
        return "unknown"
    return hedged_cost(totals)


def hedged_cost(totals: ChatTotals) -> str:
    return _hedge(totals) + dollars(totals.cost_usd)


def _hedge(totals: ChatTotals) -> str:
    """Say which way a cost may err, if all its estimates err in one."""
    estimates = totals.estimated_cost_rows
    if totals.unpriced_rows:
        return "about " if totals.at_most_rows else "at least "
    if not estimates:
        return ""
    if totals.at_least_rows == estimates:
        return "at least "
    return "at most " if totals.at_most_rows == estimates else "about "


def compared_cost(totals: ComparedTotals) -> str:
    sums = ChatTotals(
        cost_usd=totals.cost_usd,
        unpriced_rows=totals.unpriced_rows,
        estimated_cost_rows=totals.estimated,
    )
    return cost_of(sums, totals.calls)


def _are_all_unpriced(calls: int, unpriced: int) -> bool:
    return calls > 0 and unpriced == calls


def answer(summary: ChatSummary) -> str:
    totals = summary.totals
    calls = summary.all_calls
    requests = counted(calls, "request")
    if _are_all_unpriced(calls, totals.unpriced_rows):
        opening = f"{requests} of no known price"
    else:
        opening = f"{requests} cost {cost_of(totals, calls)}"
    if totals.over_context:
        return f"{opening}; {totals.over_context:,} did not fit the context window."

    is_logged = has_logged_tokens(totals)
    tokens = shown_tokens(totals, logged=is_logged)
    if not tokens.prompt:
        return f"{opening}."
    unit = "tokens logged" if is_logged else "tokens"
    return f"{opening}, for {tokens.prompt:,} prompt and {tokens.completion:,} completion {unit}."


def main_costs(summary: ChatSummary) -> Iterator[str]:
    """Name the model that costs most, and the cheapest of those that were compared."""
    whole_cost = summary.totals.cost_usd
    if not whole_cost:
        return
    if len(summary.models) > 1:
        dearest = max(summary.models, key=lambda bill: bill.totals.cost_usd)
        part = share(dearest.totals.cost_usd / whole_cost)
        yield f"The largest part, {part}, goes to {label_of(dearest.model)}."
    fully_priced = [bill for bill in summary.compared if not bill.totals.unpriced_rows]
    if fully_priced:
        cheapest = min(fully_priced, key=lambda bill: bill.totals.cost_usd)
        cost = compared_cost(cheapest.totals)
        yield f"On {label_of(cheapest.model)}, the same calls would cost {cost}."


def advice(summary: ChatSummary) -> Iterator[str]:
    """Say what the answer lacks, and what the reader can do about it."""
    yield from _advice_on_cost(summary)
    yield from _advice_on_length(summary.totals)
    if not summary.groups or summary.days:
        return
    groups = [GroupBy.parse(label) for label in summary.common_options.group_by]
    if any(group.column == OWN_TIME for group in groups):
        yield "No call has a time. Name the column of times with --time-column."


def _advice_on_cost(summary: ChatSummary) -> Iterator[str]:
    totals = summary.totals
    if unpriced := unpriced_models(summary):
        calls = counted(totals.unpriced_rows, "call")
        if any(bill.model for bill in unpriced):
            yield f"The cost leaves out {calls} to {_names_of_most_unpriced(unpriced)}."
            yield "Give their prices in a --models file, or log their usage if it is missing."
        elif summary.unread_paths:
            path = label_of(summary.unread_paths[0], _LONGEST_REASON)
            yield f"The cost leaves out {calls} whose figures were not understood, such as {path}."
        else:
            yield f"The cost leaves out {calls} with no model. --model names one for all calls."
    if totals.prompt_only_rows:
        calls = counted(totals.prompt_only_rows, "call")
        yield f"Only the prompt is charged for {calls} with neither usage nor a reply."
    if totals.estimated_cost_rows and summary.cost_estimates:
        calls = counted(totals.estimated_cost_rows, "call")
        commonest = summary.cost_estimates[0].reason
        reason = label_of(commonest, _LONGEST_REASON)
        yield f"The cost of {calls} is an estimate. The main reason is: {reason}."
        if commonest in _REMEDIES:
            yield _REMEDIES[commonest]


def _advice_on_length(totals: ChatTotals) -> Iterator[str]:
    if totals.over_context:
        yield "With --out, the column drop_turns says how many old messages to remove to fit."
    if totals.whole_over_context > totals.over_context:
        conversations = counted(totals.whole_over_context, "conversation")
        yield (
            f"Counting the reply too, {conversations} did not fit. "
            "With --out, see the column whole_over_context."
        )


def unpriced_models(summary: ChatSummary) -> list[ModelBill]:
    """Return the models that have any unpriced call."""
    return [bill for bill in summary.models if bill.totals.unpriced_rows]


def _names_of_most_unpriced(bills: Sequence[ModelBill]) -> str:
    ranked = sorted(bills, key=lambda bill: bill.totals.unpriced_rows, reverse=True)
    return _first_names([bill.model for bill in ranked])


def _first_names(models: Sequence[str | None]) -> str:
    names = ", ".join(label_of(model, SHORT_MODEL_LABEL) for model in models[:_NAMED_MODELS])
    if len(models) > _NAMED_MODELS:
        return f"{names} and {len(models) - _NAMED_MODELS:,} more"
    return names


def outdated_prices(summary: ChatSummary) -> Iterator[str]:
    if summary.prices.outdated:
        models = _first_names(summary.prices.outdated)
        yield f"Stored calls to {models} have earlier prices than today's. --reprice changes them."


def caveats(totals: ChatTotals) -> dict[str, int]:
    """Count the calls that need a caveat, under words that can follow "calls"."""
    counts = {
        "with no known price, left out of the cost": totals.unpriced_rows,
        "with no public tokenizer or no request, left out of the counted tokens": (
            totals.uncounted_rows
        ),
        "not checked against a context window": totals.unchecked_rows,
        WITH_CONTROL_TOKEN: totals.control_token_rows,
        "with an estimated count or cost": totals.estimated,
        "with an estimated cost": totals.estimated_cost_rows,
        "with neither usage nor a reply, charged for the prompt alone": totals.prompt_only_rows,
        "that failed or came from a gateway's cache, which are free": totals.free_rows,
    }
    return {caveat: calls for caveat, calls in counts.items() if calls}


def parts_of(amounts: Mapping[str, Decimal | int]) -> list[SharedPart]:
    """Return the amounts that are above zero, from the largest down, each with its share."""
    whole = sum(amounts.values())
    parts = [
        SharedPart(name.replace("_", " "), amount, share(amount / whole))
        for name, amount in amounts.items()
        if amount > 0
    ]
    return sorted(parts, key=lambda part: part.amount, reverse=True)
