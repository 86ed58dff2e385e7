"""This module says what a span may have left out of a call's usage."""

import re
from collections.abc import Iterator

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, compact, first_of, number_in, object_in
from tokmill.calls.reasons import UNKNOWN_LIFETIME, AtLeast, AtMost
from tokmill.calls.shapes.tools.opentelemetry.records import Record
from tokmill.calls.usage.blocks import Block

NO_CACHE_FIGURE = "usage with no figure for the cache"

_Sizes = dict[str, float]  # by meaning

_SHORTEST_CACHED_PROMPT = 1024
# These writers leave out the cache only if none was used.
_WRITERS_THAT_OMIT_ZERO = re.compile(
    r"pydantic-ai|logfire|strands|gcp\.vertex\.agent|com\.anthropic\.|google_genai"
    r"|openinference\.instrumentation\.anthropic"
)
_MODELS_WITHOUT_CACHE = re.compile(r"embed|gpt-3\.5|gpt-35|gpt-4(-|$)|davinci|babbage")
_MODELS_THAT_BILL_WRITES = re.compile(r"claude|gpt-(5\.[6-9]|[6-9])")
_THINKING_GEMINI = re.compile(r"gemini-(2\.5|[3-9])(?!.*lite)")
_AUDIO_MODELS = re.compile(r"audio|realtime|transcribe|-tts|-live")

# These costs come from the whole response, so ours differs from them if the span leaves anything
# out. Other libraries work theirs out from the figures that they log.
_INFORMED_COSTS = ("operation.cost", "hidden_params", "litellm.cost.total")
_BARE_CACHE_COUNTS = ("cache_read_tokens", "cache_creation_tokens")
_REQUESTS = ("input.value", "request_data", "ai.prompt.messages", "gen_ai.input.messages")
_TOOLS = ("gen_ai.tool.definitions", "ai.prompt.tools", "llm.request.functions")
_REPLIES = ("gen_ai.output.messages", "ai.response.toolCalls")
# A provider's tool has its own type, or only a name. A user's tool of that name has a schema too.
_SEARCH_TOOL = re.compile(r'"type": ?"web_search|\{"name": ?"web_search"\}|\w\.web_search')
_SEARCH_CALL = re.compile(r'"(ws_[0-9a-f]{20}|web_search_call")|"srvtoolu_[^{}]*"web_search"')
_GEMINIS_TOOL = re.compile(r"google_?[sS]earch|url_?[cC]ontext|code_?[eE]xecution")
_ADVISOR_TOOL = re.compile(r'"type": ?"advisor_\d|\{"name": ?"advisor"\}')
_AUDIO_PART = re.compile(r'"(mime_?[tT]ype|mediaType|modality)": ?"audio')
_HOUR_CACHE = re.compile(r'"ttl": ?"1h"')


def mark_gaps(call: Call, span: Record, *, has_own_usage: bool) -> None:
    """Give the call a reason for each doubt. `has_own_usage` says that it has the provider's."""
    has_informed_cost = call.tool_cost and not span.attributes.keys().isdisjoint(_INFORMED_COSTS)
    if not call.usage or has_informed_cost:
        return
    model = str(call.answered_by or call.model).lower()
    sizes = Block(call.usage).by_meaning
    reasons = list(_unlogged_fees(call, span, sizes, model, has_own_usage=has_own_usage))
    if not has_own_usage:
        reasons += _unlogged_tokens(span, sizes, model)
    call.reasons = tuple(dict.fromkeys([*call.reasons, *reasons]))


def _unlogged_tokens(span: Record, sizes: _Sizes, model: str) -> Iterator[str]:
    has_audio_figure = "input_audio" in sizes or "output_audio" in sizes
    if not has_audio_figure and _may_have_audio(span, model):
        yield AtLeast("span with no figure for audio")
    has_bare_cache = any(map(number_in, map(span.attributes.get, _BARE_CACHE_COUNTS)))
    if has_bare_cache and "claude" in model:  # no convention says what such counts mean
        yield AtLeast("span whose input may leave out the cache")
    is_pydantics = "model_request_parameters" in span.attributes  # a lone span has no scope
    if is_pydantics or _WRITERS_THAT_OMIT_ZERO.search(span.scope):
        return

    if _THINKING_GEMINI.search(model) and sizes.keys() <= {"prompt", "completion"}:
        yield AtLeast("span with no figure for reasoning")
    uncached = sizes.get("prompt", sizes.get("input", 0)) - sizes.get("cache_read", 0)
    if uncached < _SHORTEST_CACHED_PROMPT or _MODELS_WITHOUT_CACHE.search(model):
        return
    if sizes.get("cache_write") and "claude" in model:
        return  # whoever logs Claude's writes also logs its reads, unless they are zero
    may_have_writes = "cache_write" not in sizes and bool(_MODELS_THAT_BILL_WRITES.search(model))
    if "cache_read" not in sizes:
        yield NO_CACHE_FIGURE if may_have_writes else AtMost(NO_CACHE_FIGURE)
    elif may_have_writes:
        yield AtLeast("span with no figure for cache writes")


def _may_have_audio(span: Record, model: str) -> bool:
    if _AUDIO_MODELS.search(model):
        return True
    return "gemini" in model and bool(_AUDIO_PART.search(_text(span.attributes, _REQUESTS)))


def _unlogged_fees(
    call: Call, span: Record, sizes: _Sizes, model: str, *, has_own_usage: bool
) -> Iterator[str]:
    attributes = span.attributes
    is_claude = "claude" in model
    if has_own_usage and (is_claude or "gemini" in model or "output.value" in attributes):
        return  # Claude's usage has its fees, and Gemini's comes with its searches.

    tools = _text(attributes, _TOOLS)
    has_searches = "web_searches" in sizes or "search" in compact(call.more_usage)
    has_used_search = _SEARCH_CALL.search(_text(attributes, _REPLIES))
    if not has_searches and (has_used_search or _SEARCH_TOOL.search(tools)):
        yield AtLeast("fee that the usage does not show: web search")
    if "gemini" in model and _GEMINIS_TOOL.search(tools):
        yield "span with no figures for Gemini's own tools"
    if not is_claude:
        return

    betas = str(attributes.get("anthropic.beta"))
    if "advisor" in betas or _ADVISOR_TOOL.search(tools):
        yield AtLeast("fee that the usage does not show: advisor")
    if "fast-mode" in betas and "speed" not in object_in(call.usage):
        yield AtLeast("span that does not say if fast mode was used")
    lacks_lifetime = sizes.get("cache_write") and "cache_write_1h" not in sizes
    if lacks_lifetime and _HOUR_CACHE.search(_text(attributes, _REQUESTS)):
        yield UNKNOWN_LIFETIME


def _text(attributes: Object, names: tuple[str, ...]) -> str:
    value = first_of(attributes, *names) or ""
    if isinstance(value, list):  # of objects, or of their JSON
        return "".join(item if isinstance(item, str) else compact(item) for item in value)
    return value if isinstance(value, str) else compact(value)
