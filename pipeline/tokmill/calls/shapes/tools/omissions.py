"""A library's copy of a call's usage leaves out some of what decides the price.

This module looks at the rest of the record for signs that it did.
"""

from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import Object, first_of, object_in, objects_in
from tokmill.calls.reasons import AtLeast, AtMost
from tokmill.calls.shapes.apis.anthropic import Anthropic
from tokmill.calls.shapes.apis.gemini import Gemini
from tokmill.calls.shapes.apis.openai_responses import OpenAiResponses
from tokmill.calls.usage.blocks import Block

COUNTED_BY_THE_TOOL = "tokens that the logging tool counted itself"

_SEARCHES_IN_THE_REPLY = AtMost("web searches counted in the reply, of which some may be free")
_STEPS = AtLeast("compaction or advisor step that the usage does not show")
_UNCOUNTED_SEARCHES = hidden_fee("web search")
_NO_INPUT = AtLeast("usage with no input tokens")
_LIFETIME = AtLeast("cache write that may last an hour")
_MEDIA = AtLeast("audio or images that the usage does not tell from text")
_GATEWAY = "model of a gateway, whose own charge is not logged"

_BLOCKS_OF_STEPS = ("compaction", "advisor_tool_result")
_WORDS_OF_MEDIA_MODELS = ("-image", "-audio", "-tts", "realtime")
_MEDIA_MEANINGS = ("input_audio", "output_audio", "output_image")


def add_fees_in_reply(call: Call, message: Object) -> None:
    """Charge the provider's tools that a message shows, as its API's own response would be."""
    metadata = object_in(message, "response_metadata")
    blocks = objects_in(message, "content") + objects_in(
        message, "additional_kwargs", "tool_outputs"
    )
    found = Call()
    model = call.answered_by or call.model
    if any(str(block.get("type")).endswith("_call") for block in blocks):
        OpenAiResponses().describe(found, {"model": model, "output": blocks})
    if grounding := first_of(metadata, "grounding_metadata", "groundingMetadata"):
        Gemini().describe(found, {"model": model, "candidates": [{"groundingMetadata": grounding}]})
    if blocks and "claude" in str(model):
        Anthropic().describe(found, {"content": blocks, "container": metadata.get("container")})
        _add_anthropics_tools(call, blocks)
    call.more_usage += found.more_usage
    call.reasons += found.reasons


def _add_anthropics_tools(call: Call, blocks: list[Object]) -> None:
    usage = object_in(call.usage)
    results = [block for block in blocks if block.get("type") == "web_search_tool_result"]
    searches = max(sum(map(_is_web_search, blocks)), len(results))
    has_searched = searches or any(map(_cites_a_search, blocks))
    if has_searched and "web_searches" not in Block(usage).by_meaning:
        if searches:
            call.more_usage += ((None, {"web_search_requests": searches}),)
        call.reasons += (_SEARCHES_IN_THE_REPLY if searches else _UNCOUNTED_SEARCHES,)
    has_steps = any(block.get("type") in _BLOCKS_OF_STEPS for block in blocks)
    if has_steps and not usage.get("iterations"):
        call.reasons += (_STEPS,)


def _cites_a_search(block: Object) -> bool:
    kinds = (citation.get("type") for citation in _objects(block, "citations"))
    return "web_search_result_location" in kinds


def _is_web_search(block: Object) -> bool:
    is_server_tool = block.get("type") in ("server_tool_use", "server_tool_call")
    return is_server_tool and block.get("name") == "web_search"


def mark_missing_details(call: Call) -> None:
    """Mark a call whose request or model shows tokens with a rate that its usage does not."""
    model = f"{call.model} {call.answered_by}".lower()
    parts = list(_parts_of_request(call))
    asks_for_an_hour = any(map(_asks_for_an_hour, parts))
    has_media = any(word in model for word in _WORDS_OF_MEDIA_MODELS)
    has_media |= "gemini" in model and any(map(_has_sound, parts))
    has_zero_input = 0 in map(object_in(call.usage).get, ("input_tokens", "prompt_tokens"))
    if not (call.usage and (asks_for_an_hour or has_media or has_zero_input)):
        return
    usage = Block(call.usage)
    if has_zero_input and usage.completion and not usage.has_input:
        call.reasons += (_NO_INPUT,)  # a library has missed the first event of a stream
    if asks_for_an_hour and usage.cache_write and not usage.tells_lifetimes:
        call.reasons += (_LIFETIME,)
    if has_media and usage.by_meaning.keys().isdisjoint(_MEDIA_MEANINGS):
        call.reasons += (_MEDIA,)


def mark_unknown_seller(call: Call) -> None:
    """OpenAI's client names itself as the provider, even where a gateway such as OpenRouter is."""
    if call.host == "openai" and "/" in str(call.answered_by or call.model):
        call.reasons += (_GATEWAY,)


def _parts_of_request(call: Call) -> Iterator[Object]:
    """Yield the objects of a request that may hold a medium, or ask for the cache."""
    body = call.body or {}
    yield body
    yield from _objects(body, "system")
    yield from _objects(body, "tools")
    for message in _objects(body, "messages"):
        yield from _objects(message, "content")


def _objects(fields: Object, name: str) -> list[Object]:
    return objects_in(fields[name]) if type(fields.get(name)) is list else []


def _asks_for_an_hour(part: Object) -> bool:
    control = part.get("cache_control") or part.get("cachePoint")
    return isinstance(control, dict) and control.get("ttl") == "1h"


def _has_sound(part: Object) -> bool:
    kind = part.get("mime_type") or part.get("type")
    return isinstance(kind, str) and kind.startswith(("audio", "input_audio", "video"))
