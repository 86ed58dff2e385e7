"""Helicone's requests, from its export tool or a page of its API."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    identifier_in,
    number_in,
    object_in,
    objects_in,
)
from tokmill.calls.shape import Shape

_COUNTS = ("prompt_tokens", "completion_tokens", "reasoning_tokens")
_CACHE = ("prompt_cache_read_tokens", "prompt_cache_write_tokens")
_AUDIO = ("prompt_audio_tokens", "completion_audio_tokens")
_MODELS = ("model_override", "request_model", "model")


class Helicone(Shape):
    name = "helicone"
    identifying_columns = (
        ("request_created_at",),
        ("data.0.request_created_at",),
    )
    excluding_columns = ("usage", "input_tokens", "messages", "request", "response")
    other_columns = (
        *("request_id", "response_model", "response_status", "target_url", "provider", "data"),
        *("request_body", "response_body", "cache_reference_id", "cost", "costUSD"),
        *("request_user_id", "request_properties", "properties"),
        *(*_COUNTS, *_CACHE, *_AUDIO, *_MODELS),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        return map(_call, objects_in(row, "data") or [row])


def _call(row: Object) -> Call:
    url, status = str(row.get("target_url") or ""), row.get("response_status")
    call = read_exported(row.get("request_body"), row.get("response_body"), url, status)
    if "/model/" not in url:  # or else it has Bedrock's id
        call.model = first_of(row, *_MODELS) or call.model
        call.answered_by = first_of(row, "response_model") or call.answered_by
    if "://" not in url:
        call.host = str(row.get("provider") or "")
    call.time, call.tool_cost = row.get("request_created_at"), first_of(row, "cost", "costUSD")
    call.identity = f"helicone {row['request_id']}" if row.get("request_id") else None
    properties = object_in(first_of(row, "request_properties", "properties"))
    call.session = identifier_in(properties, "Helicone-Session-Id") or call.session
    call.user = identifier_in(row, "request_user_id") or call.user
    call.usage = call.usage or _usage(row, call)
    if str(row.get("cache_reference_id") or "").strip("0-"):  # all zeros stand for none
        call.outcome = "cached"
    elif number_in(status) < 0 and not call.usage:  # timed out, cancelled or blocked
        call.outcome = "failed"
    return call


def _usage(row: Object, call: Call) -> Object | None:
    """Its columns do not overlap. In its older rows of OpenAI's shape they did."""
    sent, written, reasoning, read, stored, heard, spoken = (
        count_in(row, name) for name in (*_COUNTS, *_CACHE, *_AUDIO)
    )
    if not (sent or written or read or stored):
        return None
    is_claude = "claude" in f"{call.model} {call.answered_by}".lower()
    if 0 < read + stored <= sent and not is_claude:
        call.reasons += ("prompt_tokens that may include the cache",)
    return {
        "prompt_tokens": sent + read + stored + heard,
        "completion_tokens": written + reasoning + spoken,
        "prompt_tokens_details": {
            "cached_tokens": read,
            "cache_write_tokens": stored,
            "audio_tokens": heard,
        },
        "completion_tokens_details": {"reasoning_tokens": reasoning, "audio_tokens": spoken},
    }
