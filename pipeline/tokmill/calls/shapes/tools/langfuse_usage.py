"""This module turns Langfuse's flat details of usage back into a block with whole counts.

Langfuse means no figure to include another: `input` leaves out `input_cached_tokens`, for one. But
it takes out only the details that it knows, and keeps the others as they came. If it is given no
`total`, it adds up all the figures, even those that repeat each other.
"""

import functools
import re
from typing import NamedTuple

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, count_in, is_given, number_in
from tokmill.calls.reasons import AtLeast
from tokmill.calls.shapes.tools.langchain import SERVICE_TIERS
from tokmill.calls.usage.keys import key_of

_REASONING_MAY_BE_BESIDE = AtLeast("reasoning_tokens that may be beside the output")

_TOTALS = ("input", "output", "total")
_MODALITIES = {"1": "text", "2": "image", "3": "video", "4": "audio", "5": "document"}
_MODALITY = re.compile(r"(input|output|cached)_modality_(?:\w+\.)?(\w+)")
_BLOCKS_OF_MODALITIES = {
    "input": "input_tokens_details",
    "output": "output_tokens_details",
    "cached": "cache_tokens_details",
}
_LIFETIME = re.compile(
    r"(?:input_)?(?:cache_creation[_.])?(?:ephemeral_)?(5m|1h)(?:_input_tokens)?"
)
_RENAMED = {
    "input_cache_write": "cache_write_tokens",
    "input_cached_text_tokens": "cached_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_creation.input_tokens": "cache_write_tokens",
    "thoughts_tokens": "output_reasoning_tokens",  # Pydantic AI has them inside its output
    "reasoning.output_tokens": "output_reasoning_tokens",
}


class _Detail(NamedTuple):
    key: str  # as keys.toml knows it, if it does
    side: str | None  # "input" or "output" if it is beside that count, and None if it is inside


def usage_of_details(call: Call, details: Object, sent_input: float | None) -> Object:
    """Return the usage, and set the call's tier and reasons from it.

    `sent_input` is the count of input tokens that Langfuse was sent, if the record shows it.
    """
    details = {name: value for name, value in details.items() if is_given(value)}
    total = number_in(details.pop("total", None))
    is_total_sent = total != sum(map(number_in, details.values()))
    if "input" not in details and "output" not in details:  # it is a provider's own, as it came
        return details | {"total": total} if total and is_total_sent else details

    has_output = "output" in details
    prompt = count_in(details, "input")
    completion = count_in(details, "output")
    is_total_of_counts = total == prompt + completion
    of_tier = _take_tier(call, details)
    usage, beside = _read_details(details)

    # An older Langfuse took no details out.
    is_input_whole = (is_total_of_counts or sent_input == prompt) and beside["input"] <= prompt
    is_output_whole = is_total_of_counts and beside["output"] <= completion
    prompt = _whole(prompt, 0 if is_input_whole else beside["input"], of_tier.get("input"))
    completion = _whole(
        completion, 0 if is_output_whole else beside["output"], of_tier.get("output")
    )
    if total and is_total_sent and _has_writes_twice(details):
        prompt = total - completion  # Langfuse took them out twice

    # Under this key, a cache with Anthropic's names inside the input leaves a doubt.
    usage["input_tokens" if is_total_of_counts and is_input_whole else "prompt_tokens"] = prompt
    if has_output or completion:  # otherwise the reply is counted
        usage["completion_tokens"] = completion
        # A total of only the two counts may leave the details out.
        if total == prompt + completion or (is_total_sent and not is_total_of_counts):
            usage["total_tokens"] = total or None
    elif is_total_sent and total > prompt:
        usage["total_tokens"] = total
    reasoning = number_in(details.get("reasoning_tokens"))
    if 0 < reasoning <= completion and not is_total_sent and sent_input is None:
        call.reasons += (_REASONING_MAY_BE_BESIDE,)
    return usage


def _whole(count: float, beside: float, of_tier: float | None) -> float:
    return count + beside if of_tier is None else max(count, of_tier)


def _take_tier(call: Call, details: Object) -> dict[str, float]:
    """Return the whole counts that LangChain's figures for a service tier add up to.

    Whether Langfuse took those out of `input` and `output` differs by tier and by version.
    """
    wholes = {}
    for tier in SERVICE_TIERS:
        for side, other_part in (("input", "cache_read"), ("output", "reasoning")):
            if f"{side}_{tier}" in details:
                call.service = tier
                wholes[side] = count_in(details, f"{side}_{tier}")
                wholes[side] += count_in(details, f"{side}_{tier}_{other_part}")
                del details[f"{side}_{tier}"]
    return wholes


def _read_details(details: Object) -> tuple[Object, dict[str, float]]:
    """Return the details under known keys, and how many tokens they add to each count."""
    usage: Object = {}
    beside = {"input": 0.0, "output": 0.0}
    by_meaning: dict[str, float] = {}
    is_sum_of_writes_given = _has_writes_twice(details)
    for name, value in details.items():
        if name in _TOTALS:
            continue
        key, side = _detail(name)
        meaning = key_of(key).meaning or key
        if meaning in ("prompt", "input", "completion") and number_in(value) <= _most(details):
            continue  # it is the provider's own count, which an instrumentation added
        usage[key] = value
        if side and not ("ephemeral" in name and is_sum_of_writes_given):
            # The keys of one meaning repeat each other.
            beside[side] += max(number_in(value) - by_meaning.get(meaning, 0), 0)
            by_meaning[meaning] = max(number_in(value), by_meaning.get(meaning, 0))

    # Here the count of writes with no lifetime is only the rest of them.
    writes = sum(
        count for meaning, count in by_meaning.items() if meaning.startswith("cache_write")
    )
    if writes:
        usage["cache_write_tokens"] = writes
    return usage, beside


def _most(details: Object) -> float:
    """Return the most tokens that a count may have, if it repeats the details."""
    counts = (value for name, value in details.items() if name in _TOTALS or _detail(name).side)
    return sum(map(number_in, counts))


def _has_writes_twice(details: Object) -> bool:
    has_sum = details.get("cache_creation_input_tokens") or details.get("input_cache_creation")
    return bool(has_sum) and any("ephemeral" in name and details[name] for name in details)


@functools.lru_cache(maxsize=1024)
def _detail(name: str) -> _Detail:
    if match := _MODALITY.fullmatch(name):
        medium = _MODALITIES.get(match[2], match[2].lower())
        side = "output" if match[1] == "output" else "input"
        return _Detail(f"{_BLOCKS_OF_MODALITIES[match[1]]}.{medium}", side)
    if match := _LIFETIME.fullmatch(name):
        return _Detail(f"cache_write_{match[1]}_tokens", "input")

    key = _RENAMED.get(name) or _known_key(name)
    known = key_of(key)
    meaning = known.meaning or ""
    if meaning in ("prompt", "input", "completion", "total"):
        return _Detail(key, None)
    if name.startswith(("input_", "output_")):
        return _Detail(key, name.partition("_")[0])
    if meaning == "thoughts":
        return _Detail("output_reasoning_tokens", "output")
    if meaning in ("cache_read", "cache_write") and known.cache_is != "inside" and key == name:
        return _Detail(key, "input")
    return _Detail(key, None)


def _known_key(name: str) -> str:
    """Undo Langfuse's flattening of a path. A name that still means nothing stays as it is."""
    candidates = (
        name,
        name.replace("_details.", "_tokens_details.", 1),
        name.replace("_details.", "_tokens_details.", 1) + "_tokens",
        name.replace("input_", "input_tokens_details.", 1),
        name.replace("output_", "output_tokens_details.", 1),
        f"details.{name}",
    )
    for candidate in candidates:
        key = key_of(candidate)
        if key.meaning or key.is_harmless:
            return candidate
    return name
