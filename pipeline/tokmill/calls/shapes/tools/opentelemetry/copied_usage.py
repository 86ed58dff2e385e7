"""This module makes a usage block of the figures that a library has put into attributes."""

import ast
import contextlib
import functools
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import (
    Object,
    first_of,
    is_given,
    number_in,
    object_in,
    parsed_if_json,
)
from tokmill.calls.shapes.tools import langchain

COMPACTION_WITHOUT_CACHE = "compaction with no figure for the cache"

# Every attribute below one of these goes to the usage reader, whether its name is known or not.
NAMESPACES = (
    *("gen_ai.usage.partial", "gen_ai.usage", "gen_ai.aggregated_usage", "llm.token_count"),
    *("llm.usage", "ai.usage", "anthropic.usage", "mlflow.chat.tokenUsage"),
)
# Coding agents have their counts in attributes with no namespace.
BARE_COUNTS = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_creation_tokens"),
    *("cached_tokens", "total_tokens", "input_token_count", "output_token_count"),
    *("cached_token_count", "cached_content_token_count", "reasoning_token_count"),
    *("thoughts_token_count", "tool_token_count", "total_token_count"),
)

# This has, for keys of keys.toml, the names that attributes have for them after their namespace.
# The conventions have the cache inside the input, and reasoning inside the output.
_NAMES = {
    "prompt_tokens": "input_tokens prompt inputTokens promptTokens tokens input_token_count",
    "output_tokens": "completion completion_tokens outputTokens completionTokens",
    "total_tokens": "total totalTokens",
    "cache_read_tokens": (
        "cache_read.input_tokens input_tokens.cached prompt_details.cache_read prompt.cache_read "
        "cachedInputTokens inputTokenDetails.cacheReadTokens details.cached_content_tokens "
        "cached_token_count"
    ),
    "cache_write_tokens": (
        "cache_creation.input_tokens cache_write.input_tokens input_tokens.cache_write "
        "prompt_details.cache_write prompt.cache_write inputTokenDetails.cacheWriteTokens"
    ),
    "cache_write_1h_tokens": (
        "details.ephemeral_1h_input_tokens cache_creation_input_tokens_above_1hr"
    ),
    "reasoning_tokens": (
        "reasoning.output_tokens output_tokens.reasoning completion_details.reasoning "
        "experimental.reasoning_tokens details.thoughts_tokens reasoningTokens"
    ),
    "input_audio_tokens": "audio.input_tokens prompt_details.audio details.audio_prompt_tokens",
    "input_image_tokens": "image.input_tokens prompt_details.image details.image_prompt_tokens",
    "input_video_tokens": "video.input_tokens details.video_prompt_tokens",
    "in.document": "details.document_prompt_tokens",
    "input_cached_audio_tokens": "audio.cache_read.input_tokens details.audio_cache_tokens",
    "input_cached_image_tokens": "image.cache_read.input_tokens details.image_cache_tokens",
    "cache_tokens_details.video": "video.cache_read.input_tokens details.video_cache_tokens",
    "cache_tokens_details.document": "details.document_cache_tokens",
    "output_audio_tokens": (
        "audio.output_tokens completion_details.audio details.audio_candidates_tokens"
    ),
    "output_image_tokens": "image.output_tokens details.image_candidates_tokens",
    "web_search_requests": "prompt_details.web_search_requests",
    "tool_use_prompt_token_count": "tool_token_count",
}
_KEYS = {name: key for key, names in _NAMES.items() for name in names.split()}

# These are parts of other figures that have no rate of their own, or are read elsewhere.
_LEFT_OUT = frozenset(
    (
        *("cost", "total_cost", "input_cost", "output_cost", "raw", "token_type"),
        "prompt_details.cache_input",
        *("text.input_tokens", "text.output_tokens", "text.cache_read.input_tokens"),
        *("experimental.system_instruction_tokens", "experimental.reasoning_tokens_limit"),
        # Pydantic AI has added its compactions to the totals.
        *("details.compaction_input_tokens", "details.compaction_output_tokens"),
        "details.compaction_cache_read_input_tokens",
        "details.compaction_cache_creation_input_tokens",
        *("details.compaction_iterations", "details.message_iterations"),
        *("details.advisor_iterations", "details.tool_use_prompt_tokens"),
    )
)
# Pydantic AI names the audio of the output so, and that of the input too if there is no other.
_REPEATED_AUDIO = "audio_tokens"
_LANGCHAIN_DETAILS = ("input_token_details", "output_token_details")
_LONGEST_REPR = 100_000


def read_copy(call: Call, attributes: Object) -> Object:
    """Return the usage that the attributes have. Add to the call what is billed beside it."""
    usage: Object = {}
    details: Object = {}
    for attribute, value in attributes.items():
        name = _name_in_usage(attribute)
        if name is None or not is_given(value):
            continue
        for inner_name, figure in ({name: value} if name else object_in(value)).items():
            if inner_name not in _LEFT_OUT:
                _put(details if inner_name.startswith("details.") else usage, inner_name, figure)

    _fill_from_details(usage, details)
    if "compaction.input_tokens" in usage:
        compaction = {
            "input_tokens": usage.pop("compaction.input_tokens"),
            "output_tokens": usage.pop("compaction.output_tokens", None),
        }
        call.more_usage += ((None, compaction),)
        call.reasons += (COMPACTION_WITHOUT_CACHE,)
    for name in filter(usage.__contains__, _LANGCHAIN_DETAILS):
        usage[name] = _expect_object(usage[name], name)
        usage |= langchain.read_usage(call, {name: usage[name]})
    return usage


def with_cache_beside(usage: Object) -> Object:
    """Return the usage under Anthropic's names, which say that the input leaves out the cache."""
    names = {
        "prompt_tokens": "input_tokens",
        "cache_read_tokens": "cache_read_input_tokens",
        "cache_write_tokens": "cache_creation_input_tokens",
        "cache_creation_tokens": "cache_creation_input_tokens",
    }
    # Such a writer's total leaves out the cache too.
    return {names.get(key, key): value for key, value in usage.items() if key != "total_tokens"}


def object_or_repr(value: Any) -> Object:
    """Return an object that may be written as JSON or as Python's repr, or else an empty one."""
    value = parsed_if_json(value)
    if isinstance(value, str) and value.startswith("{") and len(value) <= _LONGEST_REPR:
        with contextlib.suppress(ValueError, SyntaxError, TypeError, MemoryError):
            value = ast.literal_eval(value)
    if not isinstance(value, dict):
        return {}
    return {str(name): inner for name, inner in value.items()}


@functools.lru_cache(maxsize=4096)
def _name_in_usage(attribute: str) -> str | None:
    """Return what follows the attribute's namespace, or None if it is no part of the usage.

    That is empty for an attribute that holds the whole block.
    """
    if attribute in BARE_COUNTS:
        return attribute
    for namespace in NAMESPACES:
        if attribute == namespace or attribute.startswith(f"{namespace}."):
            return attribute[len(namespace) + 1 :]
    return None


def _put(usage: Object, name: str, figure: Any) -> None:
    """A span may have one figure under several names. If they differ, the largest counts."""
    key = _KEYS.get(name) or name.removeprefix("details.")
    if key not in usage or isinstance(figure, dict | list):
        usage[key] = figure
    elif not isinstance(usage[key], dict | list):
        usage[key] = max(usage[key], figure, key=number_in)


def _fill_from_details(usage: Object, details: Object) -> None:
    """Add Pydantic AI's details. They are the provider's figures, before it has added any up."""
    if "input_tokens" in details:
        details["prompt_tokens"] = details.pop("input_tokens")
    if hour_writes := details.pop("compaction_ephemeral_1h_input_tokens", None):
        other_hour_writes = number_in(details.get("cache_write_1h_tokens"))
        details["cache_write_1h_tokens"] = other_hour_writes + number_in(hour_writes)
    audio = ("input_audio_tokens", "output_audio_tokens")
    if any(details.get(_REPEATED_AUDIO) == first_of(details, name) for name in audio):
        details.pop(_REPEATED_AUDIO, None)
    for key, figure in details.items():
        usage.setdefault(key, figure)


def _expect_object(value: Any, name: str) -> Object:
    details = object_or_repr(value)
    if not details and value not in ({}, "{}"):
        raise ValueError(f"the span's {name} is neither JSON nor the repr of a dict")
    return details
