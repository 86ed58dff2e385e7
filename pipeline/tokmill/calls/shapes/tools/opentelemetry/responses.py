"""This module finds the provider's own usage in a span, where the library has kept it."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.json_values import Object, first_of, object_in, value_in
from tokmill.calls.shapes.tools import langchain
from tokmill.calls.shapes.tools.opentelemetry.copied_usage import object_or_repr
from tokmill.calls.usage.figures import ITERATIONS

# Each of these holds a usage block: Logfire's, LiteLLM's and the AI SDK's.
BLOCKS = ("gen_ai.usage.raw", "metadata.usage_object", "litellm.metadata.usage_object")
LANGSMITH_BLOCKS = ("langsmith.metadata.usage_metadata", "langsmith.usage_metadata")
# Each of these may hold a whole response, or LangChain's result.
OUTPUTS = (
    *("output.value", "mlflow.spanOutputs", "gcp.vertex.agent.llm_response"),
    *("gen_ai.completion", "langfuse.observation.output"),
)
VERCEL_METADATA = "ai.response.providerMetadata"
# The AI SDK keeps these figures for a provider, and each has this key in a usage block.
VERCEL_FIGURES = {
    "cachedPromptTokens": "prompt_tokens_details.cached_tokens",
    "cacheReadInputTokens": "cache_read_input_tokens",
    "cacheCreationInputTokens": "cache_creation_input_tokens",
    "promptCacheHitTokens": "prompt_cache_hit_tokens",
    "reasoningTokens": "completion_tokens_details.reasoning_tokens",
}
_USAGE_FIELDS = ("usage", "usageMetadata", "usage_metadata")


def providers_usage(call: Call, attributes: Object) -> Any:
    """Return the provider's usage, or None. Add to the call what else its response says."""
    of_output = _read_output(call, first_of(attributes, *OUTPUTS))
    if block := object_or_repr(first_of(attributes, *BLOCKS)):
        return block
    if metadata := object_in(attributes, VERCEL_METADATA):
        return _read_vercel_metadata(call, metadata)
    if not of_output and (block := object_or_repr(first_of(attributes, *LANGSMITH_BLOCKS))):
        return langchain.read_usage(call, block)
    return _with_steps(of_output, attributes)


def usage_block(attributes: Object) -> Object:
    """Return the block that one attribute holds whole, or an empty one."""
    return object_or_repr(first_of(attributes, *BLOCKS, *LANGSMITH_BLOCKS))


def _read_output(call: Call, output: Any) -> Any:
    # Most outputs are a reply's text, and some are long.
    if isinstance(output, str) and "usage" not in output:
        return None
    response = object_in(output)
    if replies := langchain.replies_of(response):
        described = Call(model=call.model, host=call.host)
        langchain.describe(described, replies[0], langchain.usages_of_result(response))
    elif any(object_in(response, name) for name in _USAGE_FIELDS):
        described = read_exported(None, response)
    else:
        return None
    _take_from(described, call)
    return described.usage


def _take_from(described: Call, call: Call) -> None:
    """Take all that bears on the bill, but the usage itself."""
    call.answered_by = call.answered_by or described.answered_by
    call.host = call.host or described.host
    call.service = described.service or call.service
    call.tool_cost = call.tool_cost or described.tool_cost
    call.more_usage += described.more_usage
    call.reasons += described.reasons
    call.outcome = described.outcome


def _with_steps(usage: Any, attributes: Object) -> Any:
    """OpenInference keeps Anthropic's steps and searches in the metadata too."""
    metadata = object_in(attributes, "metadata")
    kept = {
        ITERATIONS: metadata.get("usage_iterations"),
        "server_tool_use": metadata.get("server_tool_use"),
    }
    kept = {name: value for name, value in kept.items() if value}
    return object_in(usage) | kept if kept else usage


def _read_vercel_metadata(call: Call, metadata: Object) -> Object:
    usage: Object = {}
    for fields in map(object_in, metadata.values()):  # by provider, of which there may be several
        call.service = fields.get("serviceTier") or call.service
        if "groundingMetadata" in fields:
            response = {"candidates": [fields], "modelVersion": call.answered_by or call.model}
            _take_from(read_exported(None, response), call)
        for name, key in VERCEL_FIGURES.items():
            if fields.get(name) is not None:
                usage.setdefault(key, fields[name])
        usage |= object_in(first_of(fields, *_USAGE_FIELDS))
        if ITERATIONS in fields and ITERATIONS not in usage:
            usage[ITERATIONS] = fields[ITERATIONS]
    if charge := value_in(metadata, "gateway", "cost"):  # what Vercel's gateway has billed
        usage["cost"] = charge
    return usage
