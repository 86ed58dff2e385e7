"""A request and its response as a Call, by the API that they belong to."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, parsed, shown
from tokmill.calls.schemas import as_schema
from tokmill.calls.shape import Api, all_apis
from tokmill.calls.shapes.apis.openai_chat import OpenAiChat

_USUAL = OpenAiChat()


def read_exchange(request: Any, response: Any, url: str = "", status: Any = None) -> Call:
    """`request` is a body or a list of messages, and `response` a body or the reply's text.
    Either may be JSON text, or None. ValueError names what is wrong.
    """
    body = parsed(request, "the request")
    call = Call(host=url, is_conversation=isinstance(body, list))
    if call.is_conversation:
        call.body = {"messages": body}
    elif isinstance(body, dict):
        call.body, call.model, call.service = body, body.get("model"), body.get("service_tier")
    elif request is not None:
        raise ValueError(f"the request is not messages or a body but {shown(body)}")
    call.response = response_body(response)
    call.api = api = _api_of(call.body or {}, call.response)
    call.shape = api.name
    api.describe(call, call.response)
    return call


def response_body(value: Any) -> Object:
    """Text that is not the JSON of a body is the reply itself."""
    if not isinstance(value, str | bytes):
        return as_schema(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    try:
        if text.lstrip().startswith("{") or text == "null":
            return as_schema(parsed(value, "response"))
    except ValueError:
        pass
    return {"choices": [{"text": text}]} if text else {}


def _api_of(body: Object, response: Object) -> Api:
    answered = (api for api in all_apis() if api.sent(response))
    return next(answered, None) or next((api for api in all_apis() if api.takes(body)), _USUAL)
