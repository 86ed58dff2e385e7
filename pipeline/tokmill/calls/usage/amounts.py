"""This module works out which figure of a usage block includes which, as APIs differ in that.

A figure is *inside* another if that one includes it, and *beside* it if the two must be added.
"""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.calls.usage.figures import Figures
from tokmill.calls.usage.meanings import UNKNOWN, ByMeaning

EXCESS_CACHE = "usage has more cached tokens than the total that includes them"
_TOTAL_WITHOUT_CACHE = AtLeast("total_tokens that has the cache inside the input, unlike its keys")
_TOTAL_WITH_CACHE = AtMost("total_tokens that has the cache beside the input, unlike its keys")
_TOTAL_BELOW_PARTS = AtMost("total_tokens below its parts")

_TICKS_IN_A_DOLLAR = 10**10
_MEDIA = ("audio", "image", "video")
_LONG_CACHE_WRITES = ("cache_write_1h", "cache_write_12h")
_COUNTED_BY_THE_PIECE = ("web_searches", "file_searches", "pages", "characters", "reranks")


_Doubts = dict[str, np.ndarray]  # for each reason, whether it applies to each block


class _Totals(NamedTuple):
    prompt: I64
    completion: I64
    reasoning: I64
    is_unexplained: np.ndarray
    doubts: _Doubts


class Usages:
    """This has the amounts of many usage blocks, as arrays with an entry for each block.

    `prompt` and `completion` are UNKNOWN if they were not logged. They include their `parts`,
    which do not overlap; the rest of them is plain text. A block in `faults` has arbitrary amounts.
    """

    def __init__(self, figures: Figures) -> None:
        logged = ByMeaning(figures)
        self.figures = figures
        self.faults = logged.faults
        self.unread = logged.unread

        self.cache_read = _cache_read(logged)
        self.cache_write = _cache_write(logged)
        cached = self.cache_read + self.cache_write
        totals = _reconciled_totals(logged, cached)
        self.completion = totals.completion
        self.reasoning = totals.reasoning
        self.unexplained = totals.is_unexplained  # the other figures do not add up to the total
        # These are reasons for an estimate, each with the indices of its blocks.
        self.doubts = [(reason, np.flatnonzero(mask)) for reason, mask in totals.doubts.items()]

        # Some providers say that the cache is inside a prompt that is too short to hold it.
        self.has_excess_cache = np.maximum(totals.prompt, 0) < cached
        for index in np.flatnonzero(self.has_excess_cache & (totals.prompt == UNKNOWN)).tolist():
            self.faults.setdefault(index, EXCESS_CACHE)
        self.prompt = np.where(self.has_excess_cache, totals.prompt + cached, totals.prompt)

        # Where only the total was logged, its split is up to whoever can count the prompt.
        is_unsplit = (self.prompt == UNKNOWN) & (self.completion == UNKNOWN)
        self.lone_totals = np.where(is_unsplit, logged.first_logged("total"), UNKNOWN)
        self.requests = logged.count("requests")  # how many calls a sum has; 0 if it does not say
        self.stated_cost = _stated_cost(logged, figures)  # the provider's own, in dollars, or NaN
        self.parts = self._token_parts(logged) | _other_parts(logged)

    def _token_parts(self, logged: ByMeaning) -> dict[str, I64]:
        cached_media = {}
        for medium in _MEDIA:
            cached_media[f"cache_read_{medium}"] = logged.count(f"cache_read_{medium}")
        cached_media = _shares(self.cache_read, cached_media)

        fresh_media = {}
        output_parts = {"reasoning": self.reasoning, "citations": logged.count("citations")}
        for medium in _MEDIA:
            with_cached = logged.count(f"input_{medium}")
            fresh_media[f"input_{medium}"] = with_cached - cached_media[f"cache_read_{medium}"]
            output_parts[f"output_{medium}"] = logged.count(f"output_{medium}")

        long_writes = {name: logged.count(name) for name in _LONG_CACHE_WRITES}
        return {
            "cache_read": self.cache_read - sum(cached_media.values()),
            "cache_write": self.cache_write - sum(long_writes.values()),
            **cached_media,
            **long_writes,
            **_shares(self.prompt - self.cache_read - self.cache_write, fresh_media),
            **_shares(self.completion, output_parts),
        }


def _cache_read(logged: ByMeaning) -> I64:
    """Cohere logs the units that it bills, and its cached tokens are no part of those."""
    has_billed_units = logged.is_logged("billed_input") | logged.is_logged("billed_output")
    return np.where(has_billed_units, 0, logged.count("cache_read"))


def _cache_write(logged: ByMeaning) -> I64:
    """A block may have the sum of its writes, or those of each lifetime, or both."""
    by_lifetime = logged.count("cache_write_short") + sum(map(logged.count, _LONG_CACHE_WRITES))
    writes: I64 = np.maximum(logged.count("cache_write"), by_lifetime)
    return writes


def _whole_prompt(logged: ByMeaning, completion: I64, cached: I64) -> tuple[I64, _Doubts]:
    """Return the logged prompt with all that is logged beside it, or UNKNOWN."""
    prompt = logged.first_logged("billed_input", "prompt", "input", "unbilled_input")
    output = np.maximum(completion, 0) + logged.count("thoughts")
    rest_of_total = logged.count("total") - prompt - output

    is_cache_beside, doubts = _cache_position(logged, prompt, cached, rest_of_total)

    audio = logged.count("input_audio")
    is_audio_beside = (audio > prompt) & (rest_of_total == audio)  # as Mistral has it

    whole = prompt + logged.count("tool_prompt")
    whole += np.where(is_cache_beside, cached, 0)
    whole += np.where(is_audio_beside, audio, 0)

    # A total may leave out the cache and the thoughts, but not the input or the output.
    total = logged.count("total")
    least_total = np.maximum(prompt, 0) + np.maximum(completion, 0)
    doubts[_TOTAL_BELOW_PARTS] = (total > 0) & (total < least_total)
    return np.where(prompt == UNKNOWN, UNKNOWN, whole), doubts


def _cache_position(
    logged: ByMeaning, prompt: I64, cached: I64, rest_of_total: I64
) -> tuple[np.ndarray, _Doubts]:
    """Say for each block whether the cache is beside its input, and where that is in doubt.

    OpenAI's `input_tokens` includes the cache, and Anthropic's does not. Under other names, the
    cache is inside the input unless it cannot be. A total outweighs the names, but tools get both
    wrong, so a total that contradicts them leaves a doubt.
    """
    is_named_inside = logged.count("inside") > 0
    is_named_beside = logged.count("beside") + logged.count("always beside") > 0
    is_named_beside &= ~logged.is_logged("prompt") & ~is_named_inside
    fits_inside = cached <= prompt
    has_both = (cached > 0) & (logged.count("total") > 0) & (prompt != UNKNOWN)

    is_total_inside = has_both & (rest_of_total == 0) & fits_inside
    is_total_inside &= logged.count("always beside") == 0
    has_room = rest_of_total == cached
    has_room |= rest_of_total == cached + logged.count("loose_reasoning")
    # The rest of the total may be another figure, which happens to be as large as the cache.
    is_other_figure = rest_of_total == logged.count("reasoning") + logged.count("tool_prompt")
    is_total_beside = has_both & has_room & ~(is_named_inside & is_other_figure)

    is_beside_by_name = is_named_beside | (~fits_inside & ~is_named_inside)
    doubts: _Doubts = {
        _TOTAL_WITHOUT_CACHE: is_total_inside & is_named_beside,
        _TOTAL_WITH_CACHE: is_total_beside & is_named_inside & fits_inside,
    }
    return is_total_beside | (is_beside_by_name & ~is_total_inside), doubts


def _reconciled_totals(logged: ByMeaning, cached: I64) -> _Totals:
    """Complete the prompt and the completion from the total, and from what is logged beside."""
    completion = logged.first_logged("billed_output", "completion", "unbilled_output")
    prompt, doubts = _whole_prompt(logged, completion, cached)
    has_completion = completion != UNKNOWN
    written = np.maximum(completion, 0)
    total = logged.count("total")
    thoughts = logged.count("thoughts")
    citations = logged.count("citations")
    loose_reasoning = logged.count("loose_reasoning")
    reasoning = np.maximum(np.maximum(logged.count("reasoning"), loose_reasoning), thoughts)

    # A total gives a prompt that is missing. Otherwise, what is left of it is more output.
    has_total = logged.is_logged("total") & (total >= np.maximum(prompt, written))
    is_prompt_derived = has_total & (prompt == UNKNOWN) & has_completion
    prompt = np.where(is_prompt_derived, total - written - thoughts, prompt)
    has_total &= prompt >= 0
    rest_of_total = np.where(has_total, np.maximum(total - prompt - written, 0), 0)

    # Without a total to go by, reasoning is beside the completion if it cannot be inside.
    reasoning_beside = np.maximum(thoughts, np.where(reasoning > written, reasoning, 0))
    beside = np.where(has_total, rest_of_total, reasoning_beside)
    # Perplexity's research is in neither the completion nor the total.
    is_research = (citations > 0) | (loose_reasoning > written + beside)
    added = np.maximum(beside, np.where(is_research, loose_reasoning, 0)) + citations
    is_completion_known = has_completion | has_total | (added > 0)
    completion = np.where(is_completion_known, written + added, UNKNOWN)

    is_unexplained = has_completion & (rest_of_total > 0) & (rest_of_total != reasoning)
    reasoning = np.where(is_unexplained, np.maximum(reasoning, rest_of_total), reasoning)
    reasoning = np.minimum(reasoning, np.maximum(completion, 0))
    return _Totals(prompt, completion, reasoning, is_unexplained, doubts)


def _other_parts(logged: ByMeaning) -> dict[str, I64]:
    """Return the amounts that are not tokens."""
    parts = {name: logged.count(name) for name in _COUNTED_BY_THE_PIECE}
    parts["audio_ms"] = np.rint(logged.number("seconds") * 1000).astype(np.int64)
    return parts


def _stated_cost(logged: ByMeaning, figures: Figures) -> np.ndarray:
    """A cost of zero is a field that nobody filled in, unless `is_byok` stands beside it.

    That is OpenRouter's label for a call that was made with the user's own key.
    """
    cost = logged.number("cost")
    ticks = logged.number("cost_ticks")
    upstream = logged.number("upstream_cost")
    of_ticks = np.where(ticks > 0, ticks / _TICKS_IN_A_DOLLAR, np.nan)
    stated = np.where(cost > 0, cost, of_ticks)
    for is_byok, blocks in figures.labels("is_byok").items():
        if is_byok == "true":  # the provider bills its part directly
            stated[blocks] = np.where(upstream[blocks] > 0, cost[blocks] + upstream[blocks], np.nan)
        else:
            stated[blocks] = np.where(logged.is_logged("cost")[blocks], cost[blocks], np.nan)
    for currency, blocks in figures.labels("cost.currency").items():
        if currency != "usd":
            stated[blocks] = np.nan
    return stated


def _shares(whole: I64, wanted: dict[str, I64]) -> dict[str, I64]:
    """Give each part in turn what it wants of the whole, as far as any is left."""
    left = np.maximum(whole, 0)
    shares = dict(wanted)
    for name, amount in wanted.items():
        if amount.any():
            shares[name] = np.clip(amount, 0, left)
            left = left - shares[name]
    return shares
