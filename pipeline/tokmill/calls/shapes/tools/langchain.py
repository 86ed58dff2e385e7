"""This module reads LangChain's messages, as `model_dump` or `dumpd` gives them.

A reply carries its usage. LangSmith's and Langfuse's records hold such messages too.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, first_of, number_in, object_in, objects_in
from tokmill.calls.shape import Shape
from tokmill.calls.shapes.apis.gemini import Gemini
from tokmill.calls.shapes.tools import omissions
from tokmill.calls.usage.copies import read_copies

SERVICE_TIERS = ("priority", "flex")

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_MODELS = ("model_name", "model", "model_id")
_COSTS = ("total_cost", "input_cost", "output_cost", "input_cost_details", "output_cost_details")
# Each integration has its own key for the provider's usage. The last one is a copy of it.
_PROVIDERS_USAGE = ("token_usage", "usage", "usage_metadata", "tokenUsage")
_ANY_USAGE = "{" + ",".join(_PROVIDERS_USAGE) + "}.*"


def figures_of_message(prefix: str) -> tuple[str, ...]:
    """Return the patterns of the figures of a reply whose paths start so."""
    prefix += "{,kwargs.,data.}"
    metadata = f"{prefix}response_metadata."
    return (
        f"{prefix}{{usage_metadata,additional_kwargs.usage,response_metadata.metadata.usage}}.*",
        f"{metadata}{_ANY_USAGE}",
        # These repeat the message's own usage.
        f"{metadata}{{prompt_eval_count,eval_count,cost}}",
        f"{metadata}estimatedTokenUsage.{{prompt,completion,total}}Tokens",
        f"{metadata}token_count.{{input,output}}_tokens",
        f"{metadata}amazon-bedrock-invocationMetrics."
        "{input,output,cacheReadInput,cacheWriteInput}TokenCount",
        f"{metadata}*headers.x-amzn-bedrock-{{input,output,cache-*-input}}-token-count",
    )


def figures_of_result(prefix: str) -> tuple[str, ...]:
    """Do likewise for an `LLMResult`, which has a model's replies as its `generations`."""
    return (
        f"{prefix}llm{{_,}}output.{_ANY_USAGE}",
        f"{prefix}llmOutput.estimatedTokenUsage.{{prompt,completion,total}}Tokens",
        f"{prefix}generations.generation{{_,}}info.usage_metadata.*",
        f"{prefix}generations.generation{{_,}}info.{{prompt_eval_count,eval_count}}",
        *figures_of_message(f"{prefix}generations.message."),
    )


class LangChain(Shape):
    name = "langchain"
    identifying_columns = (
        ("response_metadata", "type"),
        ("usage_metadata.input_tokens",),
        ("lc", "kwargs"),  # from `dumpd`
        ("data.response_metadata", "type"),  # from `messages_to_dict`
        ("generations", "llm_output"),  # the result that a callback is given
    )
    other_columns = (
        *("content", "tool_calls", "usage_metadata", "additional_kwargs", "data", "id", "model"),
    )
    accounts = Accounts(
        charged=(*figures_of_message(""), *figures_of_result("")),
        said=("{,kwargs.,data.}artifact", "generations.text"),
    )

    def calls(self, row: Object) -> Iterator[Call]:
        replies = replies_of(row)
        message = replies[0] if replies else fields_of(row)
        call = read_exported(None, response_of(message))
        call.model = row.get("model") or first_of(object_in(row, "llm_output"), *_MODELS)
        describe(call, message, usages_of_result(row))
        omissions.mark_missing_details(call)
        if call.usage or call.answered_by:
            yield call


def fields_of(message: Object) -> Object:
    """Return a message's fields, without the wrapper that `dumpd` or `messages_to_dict` adds."""
    return object_in(message, "kwargs") or object_in(message, "data") or message


def _generations(result: Object) -> list[Object]:
    """There may be a list of generations for each prompt."""
    generations = result.get("generations")
    if not isinstance(generations, list):
        return []
    lists = (item if isinstance(item, list) else [item] for item in generations)
    return [generation for items in lists for generation in objects_in(items)]


def replies_of(result: Object) -> list[Object]:
    """Return the fields of each message in an `LLMResult`."""
    return [fields_of(object_in(generation, "message")) for generation in _generations(result)]


def usages_of_result(result: Object) -> list[Any]:
    """Return the usage that an `LLMResult` has beside its messages, and that of each of those."""
    output = object_in(first_of(result, "llm_output", "llmOutput"))
    usages = [output.get(name) for name in _PROVIDERS_USAGE]
    for generation in _generations(result):
        info = object_in(first_of(generation, "generation_info", "generationInfo"))
        usages.append(_as_geminis_usage(info.get("usage_metadata")))
    for reply in replies_of(result)[1:]:  # each choice has the usage of the whole call
        usages += _providers_usages(reply)
        usages.append(read_usage(Call(), object_in(reply, "usage_metadata")))
    return usages


def describe(
    call: Call, message: Object, providers: Iterable[Any] = (), copies: Iterable[Object] = ()
) -> None:
    """Fill in what a reply says of its call.

    The record may have further usage: the provider's own, and copies under LangChain's keys.
    """
    metadata = object_in(message, "response_metadata")
    call.answered_by = _said_once(first_of(metadata, *_MODELS)) or call.answered_by
    call.host = call.host or str(metadata.get("model_provider") or "")
    call.time = metadata.get("created_at") or call.time
    tier = metadata.get("service_tier") or object_in(metadata, "serviceTier").get("type")
    call.service = _said_once(tier) or call.service
    if object_in(metadata, "performanceConfig").get("latency") == "optimized":
        call.service = "optimized"

    copies = [read_usage(call, copy) for copy in (object_in(message, "usage_metadata"), *copies)]
    read_copies(call, call.usage, *_providers_usages(message), *providers, *copies)
    call.tool_cost = call.tool_cost or metadata.get("cost")
    omissions.add_fees_in_reply(call, message)
    omissions.mark_unknown_seller(call)


def _said_once(text: Any) -> Any:
    """LangChain joins the texts of a stream's chunks, even a name that several of them have."""
    if not (text and isinstance(text, str)):
        return text
    return text[: (text + text).index(text, 1)]


def _providers_usages(message: Object) -> list[Any]:
    metadata = object_in(message, "response_metadata")
    return [
        metadata.get("token_usage"),
        metadata.get("usage"),
        _as_geminis_usage(metadata.get("usage_metadata")),
        object_in(metadata, "metadata").get("usage"),
        object_in(message, "additional_kwargs").get("usage"),
        metadata.get("tokenUsage"),
    ]


def _as_geminis_usage(usage: Any) -> Any:
    """Vertex's integration keeps the provider's usage, whose enums are numbers."""
    if not usage:
        return None
    call = Call()
    Gemini().describe(call, {"usage_metadata": usage})
    return call.usage


def read_usage(call: Call, usage: Object) -> Object:
    """Return LangChain's usage, and set what it says of the call's tier, cost and outcome.

    Its `input_tokens` includes the cache, even for Claude.
    """
    usage = without_cost(call, usage)
    for name in ("input_token_details", "output_token_details"):
        if details := object_in(usage, name):
            usage[name] = _without_tier(call, details)
    counts = [number_in(usage.get(name)) for name in ("input_tokens", "output_tokens")]
    # This is a doubt even for Gemini, since LangChain can miscount the total of a stream.
    if "input_token_details" in usage and number_in(usage.get("total_tokens")) > sum(counts):
        call.reasons += ("total_tokens above its parts, taken for reasoning",)
    return usage


def without_cost(call: Call, usage: Object) -> Object:
    """Return a copy of the usage without its costs, which are the traced code's own working.

    A lone cost of 0 is how LangChain tells of a reply from its own cache.
    """
    costs = {name: usage[name] for name in _COSTS if usage.get(name) is not None}
    if costs == {"total_cost": 0}:
        call.outcome = "cached"
    call.tool_cost = call.tool_cost or costs.get("total_cost")
    return {name: value for name, value in usage.items() if name not in costs}


def _without_tier(call: Call, counts: Object) -> Object:
    """LangChain tells of a service tier by a count of that name, which repeats the others."""
    call.service = next(filter(counts.__contains__, SERVICE_TIERS), call.service)
    return {name: count for name, count in counts.items() if name not in SERVICE_TIERS}


def messages_of(value: Any) -> list[Object]:
    """Return a list of LangChain's or OpenAI's messages in OpenAI's form."""
    is_batch_of_one = isinstance(value, list) and len(value) == 1 and isinstance(value[0], list)
    items = objects_in(value[0] if is_batch_of_one else value)
    return [item if "role" in item else _as_openai_message(fields_of(item)) for item in items]


def response_of(message: Object) -> Object | None:
    """Return a reply as a response of Chat Completions, or None if it has no content."""
    if "content" not in message:
        return None
    return {"choices": [{"message": _as_openai_message(message)}]}


def _as_openai_message(fields: Object) -> Object:
    kind = str(fields.get("type"))
    message = {name: fields.get(name) for name in ("content", "name", "tool_call_id")}
    message["role"] = _ROLES.get(kind, kind)
    if calls := objects_in(fields, "tool_calls"):
        message["tool_calls"] = [_as_openai_tool_call(call) for call in calls]
    return message


def _as_openai_tool_call(call: Object) -> Object:
    function = {"name": call.get("name"), "arguments": call.get("args", {})}
    return {"id": call.get("id"), "type": "function", "function": function}
