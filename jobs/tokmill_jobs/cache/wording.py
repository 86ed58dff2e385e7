"""The terminal and the report both say these sentences about a replay."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import UNSET

from tokmill.serving.caches.analysis.figures import (
    OTHER_PROVIDER,
    Agreement,
    Breaker,
    InputRow,
    MissCause,
)
from tokmill.tasks.cache.summary import CacheSummary, CacheTotals, HostedTotals
from tokmill_jobs.spelling import counted, dollars, figure, label_of, share

_POLICY_NAMES = {"vllm": "vLLM", "sglang": "SGLang", "openai": "OpenAI", "anthropic": "Anthropic"}
_MAIN_MISSES = 4

_LONGEST_FILE_NAME = 30
_SHARED_CHARACTERS = 30  # An excerpt shows so many before the break.
_EXCERPT_CHARACTERS = 84
_LONGEST_ESCAPED_EXCERPT = 400


class MissWording(NamedTuple):
    label: str
    meaning: str


_MISS_WORDINGS = {
    MissCause.BROKEN: MissWording(
        "behind a break",
        "They repeat an earlier request, but a change near them keeps them out of the cache",
    ),
    MissCause.NEW: MissWording("new", "No earlier request has them"),
    MissCause.EVICTED: MissWording("evicted", "The cache had them, but was too small to keep them"),
    MissCause.EXPIRED: MissWording("expired", "The cache had them, but their time had run out"),
    MissCause.REPLY: MissWording(
        "earlier replies", "A provider caches a reply only after it is sent back in a prompt"
    ),
    MissCause.NO_CACHE: MissWording("on models with no cache", "The model has no prompt cache"),
    MissCause.TOO_SHORT: MissWording(
        "too short", "The shared prefix is below the model's minimum for caching"
    ),
    MissCause.NO_BREAKPOINT: MissWording(
        "without a breakpoint", "This request or the earlier one has no breakpoint after them"
    ),
    MissCause.ROUNDED: MissWording("rounded off", "They do not fill the cache's last block"),
}


class Miss(NamedTuple):
    wording: MissWording
    tokens: int
    share: float | None  # of all prompt tokens


def answer(summary: CacheSummary) -> str:
    totals = summary.totals
    if not totals.prompt_tokens:
        nothing = "No request has its prompt in the input, so there is nothing to replay."
        return " ".join([*_logged_hit_rate(totals), nothing])

    hit_rate = share(summary.hit_rate)
    if totals.estimated:
        hit_rate = f"about {hit_rate}"
    prompt_tokens = counted(totals.prompt_tokens, "prompt token")
    return (
        f"{_POLICY_NAMES[summary.policy]} would serve {hit_rate} of {prompt_tokens} from "
        f"{_which_cache(summary)}; {share(summary.reusable_share)} repeat an earlier prefix."
    )


def _which_cache(summary: CacheSummary) -> str:
    if figures := summary.capacity_figures:
        if figures.capacity is None:
            return "a cache with no limit on its size"
        return f"a cache with room for {counted(figures.capacity, 'token')}"
    if priced := summary.priced_totals:
        return f"its cache, which {_saving(priced)}"
    return "its cache"


def _saving(totals: HostedTotals) -> str:
    without_cache = dollars(totals.no_cache_cost_usd)
    if totals.saved_usd >= 0:
        return f"saves {dollars(totals.saved_usd)} of {without_cache}"
    return f"adds {dollars(-totals.saved_usd)} to {without_cache}"


def _logged_hit_rate(totals: CacheTotals) -> Iterator[str]:
    """Yield a sentence with the hit rate that the log itself has, if it has any usage."""
    if totals.logged_prompt_tokens:
        hit_rate = share(totals.logged_cached_tokens / totals.logged_prompt_tokens)
        prompt_tokens = counted(totals.logged_prompt_tokens, "prompt token")
        yield f"By the logged usage, {hit_rate} of {prompt_tokens} came from a cache."


def misses(summary: CacheSummary) -> list[Miss]:
    """Return the causes by which some tokens miss, the largest first."""
    found = [
        Miss(_MISS_WORDINGS[cause], tokens, summary.totals.share_of_prompts(tokens))
        for cause, tokens in summary.misses.items()
        if tokens
    ]
    return sorted(found, key=lambda miss: miss.tokens, reverse=True)


def main_misses(summary: CacheSummary) -> Iterator[str]:
    """Yield a sentence with the largest causes of misses, if any token misses."""
    largest = misses(summary)[:_MAIN_MISSES]
    if largest:
        causes = ", ".join(f"{share(miss.share)} {miss.wording.label}" for miss in largest)
        yield f"Not served: {causes}."


def notices(summary: CacheSummary) -> Iterator[str]:
    """Yield what was left out or guessed, with how to avoid that."""
    yield from _notices_of_unread_rows(summary)

    for reason, requests in summary.estimate_reasons.items():
        notice = f"Estimated for {counted(requests, 'request')}: {reason}."
        if reason == OTHER_PROVIDER:
            notice += (
                f" Leave them out with --where maker={summary.policy}, or replay all requests as "
                "one model with --model."
            )
        yield notice

    hosted = summary.hosted_totals
    if hosted and hosted.unpriced_rows:
        unpriced = counted(hosted.unpriced_rows, "request")
        yield (
            f"No price is known for {unpriced}, which the costs leave out. Name a known model "
            "with --model, or give your own prices with --models."
        )
    if summary.unordered_requests:
        yield (
            f"The input has {counted(summary.unordered_requests, 'request')} out of time order. "
            "To replay all in the order of their times, add --time-column _time."
        )
    if summary.is_hosted and summary.untimed_requests:
        untimed = counted(summary.untimed_requests, "request")
        yield (
            f"No time is known for {untimed}, so prefixes may expire later here than they would. "
            "Name the column of times with --time-column."
        )

    figures = summary.capacity_figures
    if figures and figures.capacity is not None and figures.capacity < figures.longest_request:
        yield (
            f"The longest request has {figures.longest_request:,} tokens, and would not run at "
            "this capacity."
        )


def _notices_of_unread_rows(summary: CacheSummary) -> Iterator[str]:
    totals = summary.totals
    if totals.promptless_rows and not totals.requests:
        yield "A replay needs whole requests, with their system text and tools, as gateways log."
    elif totals.promptless_rows:
        calls = counted(totals.promptless_rows, "call")
        left_out = f"Left out: {calls} whose whole prompt is not logged."
        yield " ".join([left_out, *_logged_hit_rate(totals)])
    elif summary.null_rows and not totals.requests:
        yield "If the prompts are text or ids in a column, name it with --prompt-column."


def method(summary: CacheSummary) -> str:
    """Say how the replay differs from a real cache."""
    if summary.is_hosted:
        return (
            "This is an upper bound: requests are replayed one at a time, and a provider can miss "
            "where its rules allow a hit."
        )
    return "Requests are replayed one at a time. A busy server also needs room for running ones."


def against_the_log(agreement: Agreement) -> str:
    tokens = (
        f"{figure(agreement.predicted_tokens)} cached tokens predicted and "
        f"{figure(agreement.logged_tokens)} logged"
    )
    predicted_cost = agreement.predicted_cost_usd
    logged_cost = agreement.logged_cost_usd
    if predicted_cost is not UNSET and logged_cost is not UNSET:
        tokens += f" ({dollars(predicted_cost)} and {dollars(logged_cost)})"

    hits = (
        f"{agreement.both_miss:,} miss in both, {agreement.both_hit:,} hit in both "
        f"({agreement.close_hits:,} within 5%), {agreement.only_predicted:,} hit only in the "
        f"prediction and {agreement.only_logged:,} only in the log"
    )
    if agreement.unseen_hits:
        hits += f" ({agreement.unseen_hits:,} on a prefix that no earlier row has)"
    return f"Against the log: {tokens}. Of {counted(agreement.requests, 'request')}, {hits}."


def cause_of(breaker: Breaker) -> str:
    if breaker.looks_like:
        return f"{breaker.cause} ({breaker.looks_like})"
    return str(breaker.cause)


def location_of(breaker: Breaker) -> str:
    token = f"token {breaker.token:,}"
    return token if breaker.message is None else f"message {breaker.message + 1}, {token}"


def example_lines(breaker: Breaker) -> list[str]:
    """Name two rows that show a break, and quote them if the run had --excerpts."""
    request = _row_label(breaker.example)
    earlier = _row_label(breaker.earlier_example)
    heading = f"{breaker.cause}: {request} parts from {earlier}"
    excerpt = breaker.excerpt
    if excerpt is UNSET:
        return [heading]
    return [
        f"{heading} at »",
        _quoted(excerpt.shared, excerpt.then),
        _quoted(excerpt.shared, excerpt.earlier),
    ]


def _row_label(row: InputRow) -> str:
    return f"{label_of(row.file, _LONGEST_FILE_NAME)} row {row.row}"


def _quoted(before: str, after: str) -> str:
    text = f"{before[-_SHARED_CHARACTERS:]}»{after}"[:_EXCERPT_CHARACTERS]
    return "  " + label_of(text, _LONGEST_ESCAPED_EXCERPT)
