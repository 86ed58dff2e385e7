"""This module reads LiteLLM's standard logging payload, and the SpendLogs table of its proxy."""

from collections.abc import Iterator
from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.exchanges import read_exported
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import (
    Object,
    dollars_in,
    first_of,
    identifier_in,
    is_true,
    number_in,
    object_in,
    parsed_if_json,
    parsed_or,
)
from tokmill.calls.shape import Shape
from tokmill.calls.usage.copies import read_copies
from tokmill.calls.usage.figures import ITERATIONS, billed_iterations

_COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
_COMMON_COLUMNS = (
    *("model", "custom_llm_provider", "api_base", "startTime", "status", "cache_hit", "metadata"),
    *("call_type", "messages", "response", *_COUNTS),
    *("team_id", "session_id", "user", "end_user", "hidden_params", "cost_breakdown"),
)
# A key's project is optional, and its team is the nearest thing to one.
_PROJECT_KEYS = (
    "user_api_key_project_alias",
    "user_api_key_project_id",
    "user_api_key_team_alias",
    "user_api_key_team_id",
)
# For these providers the URL says more: a region, or another server that speaks the same API.
_KNOWN_BY_URL = ("", "openai", "custom_openai", "text-completion-openai", "anthropic", "vertex_ai")

# The payload has some fields at its top that the table has in its metadata.
_FIELD = "{,metadata.}"
_HEADER = "hidden_params.additional_headers.{,llm_provider-}"
_ACCOUNTS = Accounts(
    charged=(
        "{prompt,completion,total}_tokens",
        "{metadata.usage_object,metadata.additional_usage_values,hidden_params.usage_object}.*",
    ),
    # A guardrail's cost and `additional_costs` are left out, since no usage shows those fees.
    repeats=(
        f"{_FIELD}cost_breakdown."
        "{input,output,cache_read,cache_creation,reasoning,tool_usage,original,total}_cost",
        "hidden_params.response_cost",
        "hidden_params.response_cost_details.upstream_inference{,_prompt,_completions}_cost",
        f"{_HEADER}x-litellm-response-cost"
        "{,-original,-input,-output,-reasoning,-cache-read,-cache-creation,-tool-usage}",
        f"{_HEADER}x-litellm-total-tokens",
        f"{_HEADER}x-amzn-bedrock-{{input,output,cache-*-input}}-token-count",
        f"{_HEADER}fireworks-{{,cached-}}prompt-tokens",
    ),
    responses=("response",),
    harmless=(
        # These are rates.
        f"{_FIELD}model_map_information.model_map_value.{{*_token_cost*,token_count_*framing}}",
        "metadata.mcp_tool_call_metadata.mcp_server_cost_info.*_per_query*",
        # These are what has been spent so far, and what the proxy adds or takes off.
        "metadata.{,requester_metadata.}user_api_key_{,user_,team_}spend",
        f"{_HEADER}x-litellm-key-spend",
        f"{_FIELD}cost_breakdown.{{discount,margin_fixed,margin_total,customer_margin}}_amount",
        f"{_HEADER}x-litellm-response-cost-{{discount,margin}}-amount",
        "metadata.compression_savings.tokens_{before,after}",
    ),
    said=(
        "{messages,model_parameters,proxy_server_request,metadata.proxy_server_request}",
        "metadata.mcp_tool_call_metadata.result",
        # These are what another model would have cost.
        f"{_FIELD}{{autorouter_savings_estimate,autorouter_baseline_observation}}",
        "metadata.vector_store_request_metadata.vector_store_search_response",
    ),
)


class LiteLlm(Shape):
    name = "litellm"
    identifying_columns = (
        ("response_cost", "call_type"),
        ("call_type", "model_parameters"),  # where it could not work out a cost
    )
    other_columns = (*_COMMON_COLUMNS, "id", "model_parameters")
    accounts = _ACCOUNTS + Accounts(charged=("response_cost",))

    def calls(self, row: Object) -> Iterator[Call]:
        request = None
        messages = parsed_if_json(row.get("messages"))
        if messages and isinstance(messages, list):
            request = object_in(row, "model_parameters") | {"messages": messages}
        return _calls(row, request, row.get("id"), row.get("response_cost"))


class LiteLlmSpendLogs(Shape):
    name = "litellm-spendlogs"
    identifying_columns = (
        ("spend", "request_id"),
        ("call_type", "request_id", "startTime"),
    )
    excluding_columns = ("usage", "input_tokens")
    other_columns = (*_COMMON_COLUMNS, "proxy_server_request")
    accounts = _ACCOUNTS + Accounts(charged=("spend",))

    def calls(self, row: Object) -> Iterator[Call]:
        request = object_in(row, "proxy_server_request") or row.get("messages")
        return _calls(row, request, row["request_id"], row.get("spend"))


def _calls(row: Object, request: Any, call_id: Any, cost: Any) -> Iterator[Call]:
    """Yield the row's call, unless there is nothing in it to charge or to count."""
    if not first_of(row, "model", "call_type", "startTime", "status"):
        raise ValueError(
            "expected a call of LiteLLM's, but the row has no model, call_type, startTime or "
            "status. If it is a row of totals, remove it"
        )
    call_type = str(row.get("call_type"))
    metadata = object_in(parsed_or(row.get("metadata"), "metadata", None))
    call = read_exported(None if "embedding" in call_type else request, row.get("response"))
    _read_model_and_host(call, row)
    _read_caller(call, row, metadata)
    call.time = row.get("startTime")
    _read_cost(
        call, cost, object_in(row, "cost_breakdown") or object_in(metadata, "cost_breakdown")
    )
    _read_usage(call, row, metadata)
    if call_id:  # it is the provider's, and some servers give every reply the same one
        call.identity = f"litellm {call_id} {call.time}"
    if "batch" in call_type:
        call.service = "batch"
        call.is_sum = True
    if "failure" in (row.get("status"), metadata.get("status")):
        call.outcome = "failed"
    elif is_true(row.get("cache_hit")):
        call.outcome = "cached"
    if call.usage or call.body or call.outcome != "ok" or number_in(cost):
        yield call


def _read_model_and_host(call: Call, row: Object) -> None:
    url = str(row.get("api_base") or "")
    provider = str(row.get("custom_llm_provider") or "")
    call.host = url if "://" in url and provider in _KNOWN_BY_URL else provider
    # The body names an alias of the proxy's, and so may the response. But at Azure the row names a
    # deployment, so only the response can tell the model.
    call.model = row.get("model")
    if not provider.startswith("azure"):
        call.answered_by = None


def _read_cost(call: Call, cost: Any, breakdown: Object) -> None:
    """A margin is what the proxy charges its own users, so it is no part of the provider's bill."""
    margin = number_in(breakdown.get("margin_total_amount"))
    call.tool_cost = dollars_in(cost) - margin if margin else cost
    call.service = breakdown.get("service_tier") or call.service


def _read_caller(call: Call, row: Object, metadata: Object) -> None:
    call.project = identifier_in(metadata, *_PROJECT_KEYS) or identifier_in(row, "team_id")
    call.session = identifier_in(row, "session_id") or call.session
    key_owner = identifier_in(row, "user") or identifier_in(metadata, "user_api_key_user_id")
    call.user = key_owner or identifier_in(row, "end_user") or call.user


def _read_usage(call: Call, row: Object, metadata: Object) -> None:
    """Read all the copies of the usage that have counts. LiteLLM fills the others with zeros."""
    counts = {name: first_of(row, name) for name in _COUNTS}
    blocks = (
        object_in(metadata, "usage_object"),
        object_in(call.usage),
        object_in(row, "hidden_params", "usage_object"),
        object_in(metadata, "additional_usage_values") | counts,
    )
    usages = [_without_own_working(call, block) for block in blocks if _has_amounts(block)]
    if len(usages) == 1 and _has_amounts(counts) and "metadata" not in row:
        call.reasons += ("export without metadata, which has the cached tokens",)
    read_copies(call, *usages)


def _has_amounts(usage: Object) -> bool:
    return any(map(number_in, usage.values()))


def _without_own_working(call: Call, usage: Object) -> Object:
    usage = dict(usage)
    if "prompt_tokens" in usage:  # LiteLLM has added the iterations in, whatever their models
        if any(iteration.model for iteration in billed_iterations(usage)):
            call.reasons += ("iterations of other models",)
        usage.pop(ITERATIONS, None)
    if call.host != "openrouter":  # elsewhere a cost is LiteLLM's own working
        usage.pop("cost", None)
    return usage
