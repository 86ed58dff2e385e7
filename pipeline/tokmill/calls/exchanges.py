"""This module makes a Call of a request and its response, by the API that they belong to."""

import re
from typing import Any
from urllib.parse import unquote

from tokmill.calls.call import Call
from tokmill.calls.fees import hidden_fee
from tokmill.calls.json_values import (
    Object,
    identifier_in,
    number_in,
    object_in,
    parsed_cell,
    parsed_if_cell,
    parsed_if_json,
    shown,
)
from tokmill.calls.reasons import Unfinished
from tokmill.calls.shape import Api, all_apis
from tokmill.calls.shapes.apis.bedrock_converse import routed_model
from tokmill.calls.shapes.apis.openai_chat import OpenAiChat
from tokmill.calls.streams import BEDROCK_METRICS, events_of, latest

FAILED_WITH_USAGE = "failed call with usage"
CUT_SHORT = Unfinished("stream that is cut short")

_DEFAULT_API = OpenAiChat()
_IS_CUT_SHORT = "_is_cut_short"  # the response of a stream may have this key
_BEDROCK_GUARDRAIL = "amazon-bedrock-guardrailAction"  # in any vendor's response
_BEDROCK_MODEL = re.compile(r"/model/(.+)/(?:converse|invoke)[a-z-]*(?:\?|$)")
# Google, Azure and Cloudflare name the model in the URL too. Each has one group here.
_OTHER_MODEL = re.compile(r"/models/([^/:?]+):|/deployments/([^/?]+)/|/ai/run/([^?]+)")
_UNBILLED_ENDPOINT = re.compile(
    r"(?:count[_-]tokens|countTokens|/input_tokens|/moderations|/threads/[^/]+/messages)(?:\?|$)"
)
# pandas writes a body into a CSV file as Python prints it. Any other such text may be a reply.
_PRINTED_BODY = re.compile(r"\{(?=').*?'(?:choices|candidates|usage|usageMetadata)': ", re.DOTALL)
_LOWEST_ERROR_STATUS = 400
_ERROR_WORDS = ("error", "errored", "failed", "failure")


def read_exchange(
    request: Any, response: Any, url: str = "", status: Any = None, api: Api | None = None
) -> Call:
    """Return the call of a request and its response, or raise a ValueError that names the fault.

    `request` is a body or a list of messages. `response` is a body, a stream or the reply's text.
    Either may be JSON text, or None.
    """
    body = parsed_cell(request, "the request")
    call = Call(host=url, is_conversation=isinstance(body, list))
    if call.is_conversation:
        call.body = {"messages": body}
    elif isinstance(body, dict):
        call.body = body
        call.model = body.get("model")
        call.service = body.get("service_tier")
        call.user = _user_of(body)
    elif body is not None:
        raise ValueError(f"the request is not an object or a list of messages but {shown(body)}")

    response = response_body(response)
    api = api or _api_of(call.body, response, url)
    call.response = response
    call.api = api
    call.shape = api.name
    api.describe(call, response)
    if response.get(_IS_CUT_SHORT):
        call.reasons += (CUT_SHORT,)
    if _BEDROCK_GUARDRAIL in response:
        call.reasons += (hidden_fee("guardrail"),)
    if url:
        _read_url(call, url)
    if response.get("error") or response.get("__type"):  # the second is how AWS names an error
        fail(call)
    if status is not None:
        read_status(call, status)
    return call


def only_messages(messages: list[Any], shape: str) -> Call:
    """Return the call of a conversation about which nothing else is known."""
    return Call(api=_DEFAULT_API, body={"messages": messages}, is_conversation=True, shape=shape)


def read_exported(request: Any, response: Any, url: str = "", status: Any = None) -> Call:
    """Do as `read_exchange` does, for the bodies in a tool's record.

    There all messages belong to the prompt, and a body may be a mere placeholder.
    """
    request = parsed_if_json(request)
    has_messages = isinstance(request, list) and request
    body = {"messages": request} if has_messages else object_in(request)
    call = read_exchange(body or None, response, url, status)
    call.is_exported = True
    return call


def response_body(value: Any) -> Object:
    """Return a logged response as a body, which is empty if there is none.

    A stream becomes the body that it adds up to. Text that is neither is the reply itself.
    """
    if value is None or type(value) is dict:
        return value or {}
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    content = parsed_if_json(value)
    if isinstance(content, str) and _PRINTED_BODY.match(content):
        content = parsed_if_cell(content)
    if isinstance(content, dict):
        return content
    if events := events_of(content):
        body = _body_of_events(events, may_be_reply=isinstance(value, str))
        if body is not None:
            return body
    if isinstance(value, str) and value not in ("", "null"):
        return {"choices": [{"text": value}]}
    return {}


def _body_of_events(events: list[Object], *, may_be_reply: bool) -> Object | None:
    """Return None for a reply that only looks like events, as the JSON of a list does."""
    merged = latest(events)
    bodies = (_response_of_stream(api, events) for api in all_apis())
    body = next(filter(None, bodies), {})
    if BEDROCK_METRICS in merged and not body.get("usage"):
        return (body or merged) | {"usage": merged[BEDROCK_METRICS]}
    if body:
        return body
    if may_be_reply and "usage" not in merged and "error" not in merged:
        return None
    return merged


def _response_of_stream(api: Api, events: list[Object]) -> Object | None:
    body = api.response_of_stream(events)
    if not body:
        return None
    has_steps = False
    for step in filter(None, map(api.step_of, reversed(events))):
        if step.is_final():
            return body
        has_steps = True
    return body | {_IS_CUT_SHORT: has_steps}


def read_status(call: Call, status: Any) -> None:
    """Mark the call as failed if its status says so. That is an HTTP status, or a word."""
    if number_in(status) >= _LOWEST_ERROR_STATUS:
        call.outcome = "failed"
    elif isinstance(status, str) and status.strip().lower() in _ERROR_WORDS:
        fail(call)


def fail(call: Call) -> None:
    """Mark a call as failed, or only as an estimate if it has usage.

    An error that came after the model had run, in mid-stream say, may well be billed.
    """
    if not call.usage:
        call.outcome = "failed"
    elif FAILED_WITH_USAGE not in call.reasons:
        call.reasons += (FAILED_WITH_USAGE,)


def _user_of(body: Object) -> str | None:
    """Return the end user that a request names, in OpenAI's way or in Anthropic's."""
    user = identifier_in(body, "user", "safety_identifier")
    if user or "metadata" not in body:
        return user
    return identifier_in(object_in(body, "metadata"), "user_id")


def _api_of(body: Object | None, response: Object, url: str) -> Api:
    """Find the API by the response, or else by the URL, or else by the request."""
    if response:
        for api in all_apis():
            if api.recognises_response(response):
                return api
    if url:
        path = url.partition("?")[0]
        for api in all_apis():
            if path.endswith(api.endpoints):
                return api
    if body:
        for api in all_apis():
            if api.recognises_request(body):
                return api
    return _DEFAULT_API


def _read_url(call: Call, url: str) -> None:
    if match := _BEDROCK_MODEL.search(url):
        # Bedrock's id decides the price, and the model that the response names is not that id.
        call.model = unquote(match[1])
        call.answered_by = routed_model(call.response)
    elif not call.model and (match := _OTHER_MODEL.search(url)):
        call.model = unquote(match[match.lastindex or 0])
    if _UNBILLED_ENDPOINT.search(url):
        call.outcome = "unbilled"
