"""This module settles a span's usage, from the library's copy and the provider's own."""

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, first_of, object_in
from tokmill.calls.shapes.tools import langfuse
from tokmill.calls.shapes.tools.opentelemetry.copied_usage import (
    COMPACTION_WITHOUT_CACHE,
    read_copy,
    with_cache_beside,
)
from tokmill.calls.shapes.tools.opentelemetry.responses import VERCEL_METADATA, providers_usage
from tokmill.calls.usage.blocks import PROMPTS, Block
from tokmill.calls.usage.copies import read_both
from tokmill.calls.usage.figures import ITERATIONS

LANGFUSE_USAGE = "langfuse.observation.usage_details"

_PROVIDERS = ("ai.model.provider", "gen_ai.provider.name", "gen_ai.system")
_GEMINI_WITHOUT_THOUGHTS = ("gemini-1", "gemini-2.0")


def librarys_usage(call: Call, attributes: Object) -> Object:
    """Return the library's usage, under keys that say what this library means by its figures."""
    copy = read_copy(call, attributes)
    if details := object_in(attributes, LANGFUSE_USAGE):
        langfuse.read_usage_details(call, details)
        if copy:
            read_both(call, call.usage, copy)
        return object_in(call.usage)
    if not copy:
        return copy

    provider = str(first_of(attributes, *_PROVIDERS))
    model = str(first_of(attributes, "gen_ai.request.model", "ai.model.id"))
    is_openlits = attributes.get("telemetry.sdk.name") == "openlit"
    # Against the conventions, these two copy each provider's counts as they are.
    if is_openlits or _is_of_an_early_ai_sdk(attributes):
        if "anthropic" in provider or "bedrock" in provider:
            return with_cache_beside(copy)
        is_googles = provider.startswith(("google", "gemini", "vertex", "gcp"))
        if is_googles and "gemini" in model and "reasoning_tokens" in copy:
            copy["thoughts_tokens"] = copy.pop("reasoning_tokens")
    return _with_tool_prompt(copy, model)


def _is_of_an_early_ai_sdk(attributes: Object) -> bool:
    """Tell a span of the AI SDK before version 6. Only from version 5 on does it name itself."""
    if user_agent := attributes.get("ai.request.headers.user-agent"):
        return "ai/5." in str(user_agent)
    has_details = "ai.usage.inputTokenDetails.noCacheTokens" in attributes
    return VERCEL_METADATA in attributes and not has_details


def read_usage(call: Call, attributes: Object, copy: Object) -> bool:
    """Set the usage of one call, and say whether the span has all of the provider's own."""
    compactions = call.more_usage
    call.more_usage = ()
    own = object_in(providers_usage(call, attributes))
    if own.get(ITERATIONS):
        # The steps are billed apart, and the copy's total may have some of their tokens.
        copy.pop("total_tokens", None)
        call.reasons = tuple(filter(COMPACTION_WITHOUT_CACHE.__ne__, call.reasons))
    else:
        call.more_usage += compactions

    is_whole = bool(own) and not Block(own).by_meaning.keys().isdisjoint(PROMPTS)
    if is_whole:
        read_both(call, own, copy)
    else:  # it has at most a few figures that the copy lacks
        call.usage = copy | own or None
    if isinstance(call.usage, dict):
        call.usage = _with_tool_prompt(call.usage, str(call.model))
    return is_whole


def _with_tool_prompt(usage: Object, model: str) -> Object:
    """Add the results of Gemini's own tools, which some libraries have only in the total."""
    if "gemini" not in model:
        return usage
    sizes = Block(usage).by_meaning
    thinks = not any(name in model for name in _GEMINI_WITHOUT_THOUGHTS)
    if "tool_prompt" in sizes or (thinks and "thoughts" not in sizes):
        return usage  # without a count of thoughts, the rest of the total is taken for those
    parts = (sizes.get(meaning, 0) for meaning in ("prompt", "completion", "thoughts"))
    rest = sizes.get("total", 0) - sum(parts)
    if rest <= 0 or "prompt" not in sizes:
        return usage
    return usage | {"tool_use_prompt_token_count": rest}
