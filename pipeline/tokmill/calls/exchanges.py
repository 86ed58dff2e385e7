"""A request and its response as a Call, by the API that they belong to."""

import re
from typing import Any
from urllib.parse import unquote

from tokmill.calls.call import Call
from tokmill.calls.json_values import (
    Object,
    held_by,
    identifier_in,
    number_in,
    object_in,
    parsed,
    shown,
)
from tokmill.calls.shape import Api, all_apis
from tokmill.calls.shapes.apis.bedrock_converse import routed_model
from tokmill.calls.shapes.apis.openai_chat import OpenAiChat
from tokmill.calls.streams import BEDROCK_METRICS, events_of, latest

FAILED_WITH_USAGE = "failed call with usage"

_USUAL = OpenAiChat()
_BEDROCK_MODEL = re.compile(r"/model/(.+)/(?:converse|invoke)[a-z-]*(?:\?|$)")
_OTHER_MODEL = re.compile(r"/models/([^/:?]+):|/deployments/([^/?]+)/|/ai/run/([^?]+)")
_UNBILLED = re.compile(
    r"(?:count[_-]tokens|countTokens|/input_tokens|/moderations|/threads/[^/]+/messages)(?:\?|$)"
)
_FAILURES = ("error", "errored", "failed", "failure")


def read_exchange(
    request: Any, response: Any, url: str = "", status: Any = None, api: Api | None = None
) -> Call:
    """`request` is a body or a list of messages. `response` is a body, a stream or the reply's
    text. Either may be JSON text, or None. ValueError names what is wrong.
    """
    body = parsed(request, "the request")
    call = Call(host=url, is_conversation=isinstance(body, list))
    if call.is_conversation:
        call.body = {"messages": body}
    elif isinstance(body, dict):
        call.body, call.model, call.service = body, body.get("model"), body.get("service_tier")
        call.user = _user_of(body)
    elif body is not None:
        raise ValueError(f"the request is not messages or a body but {shown(body)}")
    call.response = answer = response_body(response)
    answering = api or next((api for api in all_apis() if answer and api.sent(answer)), None)
    call.api = api = answering or _api_taking(call.body, url)
    call.shape = api.name
    api.describe(call, answer)
    if url:
        _read_url(call, url)
    if answer.get("error") or answer.get("__type"):
        fail(call)
    if status is not None:
        read_status(call, status)
    return call


def only_messages(messages: list[Any], shape: str) -> Call:
    return Call(api=_USUAL, body={"messages": messages}, is_conversation=True, shape=shape)


def read_exported(request: Any, response: Any, url: str = "", status: Any = None) -> Call:
    """From a tool's record, where all messages are prompt and a body may be a mere placeholder."""
    request = held_by(request)
    body = {"messages": request} if isinstance(request, list) and request else object_in(request)
    call = read_exchange(body or None, response, url, status)
    call.is_exported = True
    return call


def response_body(value: Any) -> Object:
    """A stream becomes the body that it stands for. Text that is neither is the reply itself."""
    if value is None or type(value) is dict:
        return value or {}
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    if isinstance(held := held_by(value), dict):
        return held
    if events := events_of(held):
        whole, folded = latest(events), (api.folded(events) for api in all_apis())
        body = next(filter(None, folded), None)
        if BEDROCK_METRICS in whole and not (body and body.get("usage")):
            return (body or whole) | {"usage": whole[BEDROCK_METRICS]}
        # A reply may itself be the JSON of a list.
        if body or not isinstance(value, str) or whole.keys() & {"usage", "error"}:
            return body or whole
    is_reply = isinstance(value, str) and value not in ("", "null")
    return {"choices": [{"text": value}]} if is_reply else {}


def read_status(call: Call, status: Any) -> None:
    """An HTTP status, or a word."""
    if number_in(status) >= 400:
        call.outcome = "failed"
    elif isinstance(status, str) and status.strip().lower() in _FAILURES:
        fail(call)


def fail(call: Call) -> None:
    """An error that came after the model had run, in mid-stream say, may well be billed."""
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


def _api_taking(body: Object | None, url: str) -> Api:
    path = url.partition("?")[0]
    for api in all_apis() if url else ():
        if path.endswith(api.endpoints):
            return api
    return next((api for api in all_apis() if body and api.takes(body)), _USUAL)


def _read_url(call: Call, url: str) -> None:
    if found := _BEDROCK_MODEL.search(url):  # the id decides the price, and the reply lacks it
        call.model, call.answered_by = unquote(found[1]), routed_model(call.response)
    elif not call.model and (found := _OTHER_MODEL.search(url)):
        call.model = unquote(found[found.lastindex or 0])
    if _UNBILLED.search(url):
        call.outcome = "unbilled"
