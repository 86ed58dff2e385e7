"""This module finds the token ids that a server logged for a call, which are those it used."""

from typing import Any

from tokmill.calls.call import Call
from tokmill.calls.json_values import Object

_REPLY_KEYS = ("token_ids", "tokens", "output_ids")


def served_ids(call: Call) -> tuple[Any, Any] | None:
    """Return the ids of the prompt and of the first reply, unchecked, if the log has both.

    vLLM and SGLang give them with `return_token_ids`. llama.cpp gives the reply's with
    `return_tokens`, and SGLang's own API as `output_ids`, for a prompt that was sent as ids.
    """
    response = call.response or {}
    body = call.body or {}
    choice = _first_choice(response)
    prompts = [
        response.get("prompt_token_ids"),
        choice.get("prompt_token_ids"),
        body.get("prompt"),
        body.get("input_ids"),
    ]
    prompt = _first_list_of_ids(prompts)
    reply = _first_list_of_ids([*map(response.get, _REPLY_KEYS), *map(choice.get, _REPLY_KEYS)])
    return (prompt, reply) if prompt and reply else None


def _first_list_of_ids(values: list[Any]) -> list[Any] | None:
    for value in values:
        if isinstance(value, list) and value and isinstance(value[0], int | float):
            return value
    return None


def _first_choice(response: Object) -> Object:
    choices = response.get("choices")
    if not isinstance(choices, list):
        return {}
    return next((choice for choice in choices if isinstance(choice, dict)), {})
