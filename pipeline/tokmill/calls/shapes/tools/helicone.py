"""This module reads Helicone's requests, from its export tool or from a page of its API."""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    count_in,
    first_of,
    identifier_in,
    number_in,
    object_in,
    objects_in,
)
from tokmill.calls.reasons import AtMost
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.tools import omissions
from tokmill.calls.usage.copies import read_copies

_MODELS = ("model_override", "request_model", "model")


class Helicone(Shape):
    name = "helicone"
    identifying_columns = (
        ("request_created_at",),
        ("data.0.request_created_at",),  # a page of the API
    )
    excluding_columns = ("usage", "input_tokens", "messages", "request", "response")
    other_columns = (
        *("request_id", "response_model", "response_status", "target_url", "provider", "data"),
        *("request_body", "response_body", "cache_reference_id", "cost", "costUSD"),
        *("request_user_id", "request_properties", "properties"),
        *("prompt_tokens", "completion_tokens", "reasoning_tokens"),
        *("prompt_cache_read_tokens", "prompt_cache_write_tokens"),
        *("prompt_audio_tokens", "completion_audio_tokens", *_MODELS),
    )
    accounts = Accounts(
        charged=(
            "{,data.}{cost,costUSD}",
            "{,data.}{prompt,completion,reasoning}_tokens",
            "{,data.}{prompt_cache_read,prompt_cache_write,prompt_audio,completion_audio}_tokens",
        ),
        repeats=("{,data.}total_tokens",),
        responses=("{,data.}response_body",),
        said=("{,data.}{request_body,llmSchema,scores}",),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        return map(_call, objects_in(row, "data") or [row])


def _call(row: Object) -> Call:
    url = str(row.get("target_url") or "")
    status = row.get("response_status")
    call = read_exported(row.get("request_body"), row.get("response_body"), url, status)
    if "/model/" not in url:  # otherwise the call has Bedrock's id, from the URL
        call.model = first_of(row, *_MODELS) or call.model
        call.answered_by = first_of(row, "response_model") or call.answered_by
    if "://" not in url:
        call.host = str(row.get("provider") or "")
    call.time = row.get("request_created_at")
    call.tool_cost = first_of(row, "cost", "costUSD")
    if row.get("request_id"):
        call.identity = f"helicone {row['request_id']}"
    properties = object_in(first_of(row, "request_properties", "properties"))
    call.session = identifier_in(properties, "Helicone-Session-Id") or call.session
    call.user = identifier_in(row, "request_user_id") or call.user
    if call.usage:
        read_copies(call, call.usage, _columns_as_logged(row))
    else:
        call.usage = _usage_in_columns(call, row)
        omissions.mark_missing_details(call)
    if str(row.get("cache_reference_id") or "").strip("0-"):  # a UUID of zeros stands for none
        call.outcome = "cached"
    elif number_in(status) < 0 and not call.usage:  # it timed out, or was cancelled or blocked
        call.outcome = "failed"
    return call


def _columns_as_logged(row: Object) -> Object:
    """Return the columns under keys that leave open which includes which."""
    return {
        "input_tokens": row.get("prompt_tokens"),
        "output_tokens": row.get("completion_tokens"),
        "cache_read_tokens": row.get("prompt_cache_read_tokens"),
        "cache_write_tokens": row.get("prompt_cache_write_tokens"),
        "reasoning_tokens": row.get("reasoning_tokens"),
    }


def _usage_in_columns(call: Call, row: Object) -> Object | None:
    """Add up the columns, which do not overlap. In older rows of OpenAI's shape they did."""
    prompt = count_in(row, "prompt_tokens")
    completion = count_in(row, "completion_tokens")
    reasoning = count_in(row, "reasoning_tokens")
    cache_read = count_in(row, "prompt_cache_read_tokens")
    cache_write = count_in(row, "prompt_cache_write_tokens")
    prompt_audio = count_in(row, "prompt_audio_tokens")
    completion_audio = count_in(row, "completion_audio_tokens")
    if not (prompt or completion or cache_read or cache_write):
        return None
    is_claude = "claude" in f"{call.model} {call.answered_by}".lower()
    if 0 < cache_read + cache_write <= prompt and not is_claude:
        call.reasons += (AtMost("prompt_tokens that may include the cache"),)
    return {
        "prompt_tokens": prompt + cache_read + cache_write + prompt_audio,
        "completion_tokens": completion + reasoning + completion_audio,
        "prompt_tokens_details": {
            "cached_tokens": cache_read,
            "cache_write_tokens": cache_write,
            "audio_tokens": prompt_audio,
        },
        "completion_tokens_details": {
            "reasoning_tokens": reasoning,
            "audio_tokens": completion_audio,
        },
    }
