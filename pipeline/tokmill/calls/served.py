"""What a server says of the tokens that it really used: their ids, and their logprobs."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object


def served_ids(call: Call) -> tuple[Any, Any] | None:
    """Those of the prompt and of the first reply, unchecked, if the log has both.

    vLLM and SGLang give them with `return_token_ids`. llama.cpp gives the reply's with
    `return_tokens`, and SGLang's own API as `output_ids`, for a prompt that was sent as ids.
    """
    response, body = call.response or {}, call.body or {}
    places = [response, *_choices(response)[:1]]
    prompts = [place.get("prompt_token_ids") for place in places]
    prompts += [body.get("prompt"), body.get("input_ids")]
    replies = [
        place.get(name) for place in places for name in ("token_ids", "tokens", "output_ids")
    ]
    prompt, reply = (next(filter(_looks_like_ids, lists), None) for lists in (prompts, replies))
    return (prompt, reply) if prompt and reply else None


def _looks_like_ids(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], int | float)


def _choices(response: Object) -> list[Object]:
    choices = response.get("choices")
    return [one for one in choices if isinstance(one, dict)] if isinstance(choices, list) else []
