"""Logged usage, in OpenAI's shapes or Anthropic's, as the amounts that have a price each."""

from decimal import Decimal
from typing import Any, NamedTuple

from tokmill.calls.json_values import Object, parsed, present_fields, shown

# No request has this many, and below it every cost fits in 64 bits.
MAX_TOKENS = 10**9
_MAX_SEARCHES = 10**6


class Usage(NamedTuple):
    """-1 is a total that was not logged. Each total includes its kinds, which do not overlap."""

    prompt: int = -1
    completion: int = -1
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    input_audio: int = 0
    output_audio: int = 0
    web_searches: int = 0


def read_usage(value: Any) -> Usage:
    """ValueError names what is wrong."""
    usage = present_fields(parsed(value, "usage"), "usage")
    sent = _details(usage, "prompt_tokens_details", "input_tokens_details")
    written = _details(usage, "completion_tokens_details", "output_tokens_details")
    cache_read = _amount(usage, "cache_read_input_tokens")
    cache_write = _amount(usage, "cache_creation_input_tokens")
    if "prompt_tokens" in usage or "input_tokens" not in usage:
        prompt = _amount(usage, "prompt_tokens", -1)
    else:  # OpenAI's total includes the cached tokens; Anthropic's fields are beside its total
        prompt = _amount(usage, "input_tokens")
        prompt += 0 if _amount(sent, "cached_tokens") else cache_read + cache_write
    completion = _amount(usage, "completion_tokens", _amount(usage, "output_tokens", -1))
    if usage and prompt == completion == -1 and "total_tokens" not in usage:
        raise ValueError(f"usage has no prompt_tokens or input_tokens, only {shown(list(usage))}")
    # xAI logs reasoning beside the completion, where OpenAI logs it as a part of it.
    reasoning = _amount(written, "reasoning_tokens")
    if reasoning and _amount(usage, "total_tokens") == prompt + completion + reasoning:
        completion += reasoning
    if (total := _amount(usage, "total_tokens", -1)) >= max(prompt, completion) >= 0:
        prompt = total - completion if prompt == -1 else prompt
        completion = total - prompt if completion == -1 else completion

    cache_read = (
        _amount(sent, "cached_tokens") or _amount(usage, "prompt_cache_hit_tokens") or cache_read
    )
    cache_write = _amount(sent, "cache_write_tokens") or cache_write
    hour_long = _amount(_details(usage, "cache_creation"), "ephemeral_1h_input_tokens")
    if max(prompt, 0) < cache_read + cache_write or cache_write < hour_long:
        raise ValueError("usage has more cached tokens than the total that includes them")
    searches = _amount(_details(usage, "server_tool_use"), "web_search_requests")
    if max(prompt, completion) > MAX_TOKENS or searches > _MAX_SEARCHES:
        raise ValueError(f"usage is over {MAX_TOKENS:,} tokens or {_MAX_SEARCHES:,} searches")
    return Usage(
        prompt,
        completion,
        cache_read,
        cache_write - hour_long,
        hour_long,
        min(_amount(sent, "audio_tokens"), max(prompt, 0) - cache_read - cache_write),
        min(_amount(written, "audio_tokens"), max(completion, 0)),
        searches,
    )


def total_of(usage: Object) -> int:
    """Its `total_tokens`, or -1."""
    if (total := _amount(usage, "total_tokens", -1)) > MAX_TOKENS:
        raise ValueError(f"usage is over {MAX_TOKENS:,} tokens")
    return total


def _details(usage: Object, *names: str) -> Object:
    name = next((name for name in names if name in usage), None)
    return present_fields(usage[name], f"usage's {name}") if name else {}


def _amount(fields: Object, name: str, default: int = 0) -> int:
    value = fields.get(name)
    if value is None or value != value:  # pandas writes NaN for a missing number
        return default
    if isinstance(value, str) and value.strip().isdecimal():  # as protobuf's JSON has int64
        return int(value)
    if type(value) not in (int, float, Decimal) or value < 0 or value % 1 != 0:
        raise ValueError(f"usage's {name} is {shown(value)}, not a whole number from 0 up")
    return int(value)
