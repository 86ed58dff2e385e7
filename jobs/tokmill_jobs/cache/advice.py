"""This module says what a user could do to have more tokens served from the cache."""

from collections.abc import Iterator, Sequence

from tokmill.serving.caches.analysis.figures import (
    BreakCause,
    Breaker,
    BreakpointAdvice,
    CapacityFigures,
    MissCause,
    SpanPart,
)
from tokmill.tasks.cache.summary import CacheSummary
from tokmill_jobs.cache import wording
from tokmill_jobs.spelling import counted, dollars, share

# A change is advised only if it bears on these shares of the prompts' tokens or cost.
_WORTH_ACTING = 0.01
_WORTH_A_BREAKPOINT = 0.05

_REMEDIES = {
    BreakCause.SYSTEM_TEXT: "Move what varies to the last message.",
    BreakCause.PROMPT_TEXT: "Move what varies to the end of the prompt.",
    BreakCause.TOOL_ORDER: "Send the tools, and their keys, in one order.",
    BreakCause.TOOL_DEFINITIONS: "Send the same tools with every request.",
    BreakCause.SETTINGS: "Keep the tool choice and the thinking setting for a whole conversation.",
    BreakCause.EDITED_TURN: "Only append to the history, and seldom shorten or rewrite it.",
    BreakCause.EDITED_REPLY: (
        "The chat template or the client rewrites replies: keep them as generated."
    ),
    BreakCause.LAST_MESSAGE: "Put what repeats before what varies.",
}
_SPLIT_THE_BLOCK = (
    "Start a new block before what varies, and end the block before it with a breakpoint."
)

_PART_NAMES = {
    SpanPart.PROMPT: "the shared start",
    SpanPart.SYSTEM: "the system text",
    SpanPart.TOOLS: "the tools",
    SpanPart.LAST_MESSAGE: "the last message",
}
_NAME_OF_OTHER_PARTS = "the latest turn"
_MOST_PARTS_NAMED = 2


def actions(summary: CacheSummary) -> Iterator[str]:
    """Yield a sentence or two on each change that is worth making."""
    prompt_tokens = summary.totals.prompt_tokens
    least_tokens = _WORTH_ACTING * prompt_tokens
    if summary.breakers and summary.breakers[0].lost_tokens >= least_tokens:
        yield _on_largest_break(summary.breakers[0])

    figures = summary.capacity_figures
    if figures and figures.unlimited_cached_tokens:
        yield _on_capacity(figures, summary.partitions)

    if summary.breakpoints:
        yield from _on_breakpoints(summary, summary.breakpoints)
    if summary.policy == "openai":
        if summary.misses[MissCause.NO_BREAKPOINT] > _WORTH_A_BREAKPOINT * prompt_tokens:
            yield "Put a prompt_cache_breakpoint after the part that requests share."
        if summary.misses[MissCause.EXPIRED] > least_tokens:
            yield (
                "Prefixes expire between requests. Ask for a longer retention, and use --ttl to "
                "see what that would gain."
            )


def _on_largest_break(breaker: Breaker) -> str:
    loss = counted(breaker.lost_tokens, "token")
    if breaker.lost_usd:
        loss += f" ({dollars(breaker.lost_usd)})"
    sentences = [
        f"The largest break is {wording.cause_of(breaker)}, at {wording.location_of(breaker)}.",
        f"It loses {loss}.",
    ]
    is_mostly_lost_before = 2 * breaker.lost_before_tokens > breaker.lost_tokens
    if is_mostly_lost_before:
        sentences.append(_SPLIT_THE_BLOCK)
    elif breaker.cause in _REMEDIES:
        sentences.append(_REMEDIES[breaker.cause])
    return " ".join(sentences)


def _on_capacity(figures: CapacityFigures, partitions: int) -> str:
    sufficient = figures.capacity_for
    capacity = f"A capacity of {counted(sufficient.for_90_percent, 'token')}"
    if partitions > 1:
        capacity += f" for each of {partitions:,} caches"
    return (
        f"{capacity} gives 90% of the hits of an unlimited cache, and "
        f"{sufficient.for_99_percent:,} gives 99%."
    )


def _on_breakpoints(summary: CacheSummary, choices: Sequence[BreakpointAdvice]) -> Iterator[str]:
    """Advise the best breakpoints, if they gain enough over those that were sent."""
    best = max(choices, key=lambda choice: (choice.saved_usd, choice.cached_tokens))
    totals = summary.totals
    priced = summary.priced_totals
    if not priced:
        if best.cached_tokens - totals.cached_tokens > _WORTH_ACTING * totals.prompt_tokens:
            yield f"{_breakpoints_would_serve(best, summary)}."
        return

    gain = best.saved_usd - float(priced.saved_usd)
    if gain <= _WORTH_ACTING * float(priced.no_cache_cost_usd):
        return
    if best.read_after:
        yield f"{_breakpoints_would_serve(best, summary)}, and save up to {dollars(gain)} more."
    else:
        yield (
            "No prefix would be read before it expires, so the prompts would cost "
            f"{dollars(gain)} less without breakpoints."
        )


def _breakpoints_would_serve(advice: BreakpointAdvice, summary: CacheSummary) -> str:
    names = [_PART_NAMES.get(part, _NAME_OF_OTHER_PARTS) for part in advice.read_after]
    distinct_names = list(dict.fromkeys(names))
    parts = " and ".join(distinct_names[:_MOST_PARTS_NAMED])
    hit_rate = summary.totals.share_of_prompts(advice.cached_tokens)
    return f"Breakpoints of {advice.ttl} after {parts} would serve {share(hit_rate)}"
