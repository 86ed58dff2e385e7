"""This module reads a `chosen` and a `rejected` reply to one prompt, as two conversations."""

import re
from typing import Any

from tokmill.calls.content.conversations import read_messages
from tokmill.calls.content.requests import SETTINGS, SYSTEM_ROLES
from tokmill.calls.json_values import Object, expect, is_given, is_list, parsed_cell, parsed_if_cell
from tokmill.calls.shape import COLUMN, Dataset
from tokmill.calls.shapes.datasets import (
    CHOSEN,
    QUESTIONS,
    REJECTED,
    SIGNS_OF_A_PAIR,
    TEXT_COLUMNS,
    not_trained_on,
    take_instruction,
    take_prompt,
)
from tokmill.calls.text_columns.beside import MESSAGE_LISTS
from tokmill.calls.text_columns.cells import messages_in, turns
from tokmill.calls.text_columns.replies import reply_column, take_reply

_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")  # in the transcripts of Anthropic's HH-RLHF


class Preference(Dataset):
    name = "preference"
    identifying_columns = tuple((name,) for name in SIGNS_OF_A_PAIR)
    other_columns = (*TEXT_COLUMNS, *MESSAGE_LISTS, "rejected_tools")
    named_by = (
        *("chosen", "rejected", "chosen_response", "rejected_response"),
        *("preferred_output", "non_preferred_output"),
    )

    def recognises(self, row: Object) -> bool:
        sign = _first_of(row, SIGNS_OF_A_PAIR)
        if not isinstance(row[sign], str | list | dict):
            return False
        if row.get(COLUMN) == "input" and _openai_request(row):
            return True  # That column has only the prompt.
        column = _list_column(row)
        if COLUMN in row or not column:
            return self.is_meant(row)
        if sign not in CHOSEN:  # In ms-swift's layout, the messages end with the chosen reply.
            return _has_rejected(row)
        try:
            messages = messages_in(row[column], column)
        except ValueError:  # the fault is reported when they are read as a conversation
            return False
        if not messages:
            return False
        # Messages that end with a reply are what the set offers for plain fine-tuning.
        return bool(messages[-1]["role"] != "assistant")

    def take_conversations(self, row: Object) -> list[list[Object]]:
        if request := _openai_request(row):
            del row["input"]
            row |= {name: request[name] for name in SETTINGS if request.get(name) is not None}
            row["messages"] = request["messages"]
        if not _first_of(row, CHOSEN):
            _take_unnamed_chosen(row)
        names = [_first_of(row, CHOSEN)]
        if _has_rejected(row) or "rejected" in row:
            names.append(_first_of(row, REJECTED))
        if row.get(COLUMN) in self.named_by:
            names = [name for name in names if name == row[COLUMN]]
        sides = {name: _side(row.pop(name), name) for name in names}

        bare_replies = [name for name, side in sides.items() if not _has_prompt(side)]
        prompt = _take_prompt(row, bare_replies[0]) if bare_replies else []
        conversations = []
        for name, side in sides.items():
            messages = not_trained_on(prompt) + side if name in bare_replies else _last_turn(side)
            if name in REJECTED and "rejected_tools" in row:
                messages[0] = messages[0] | {"tools": row["rejected_tools"]}
            conversations.append(messages)
        return conversations


def _first_of(row: Object, names: tuple[str, ...]) -> str:
    return next((name for name in names if name in row), "")


def _openai_request(row: Object) -> Object:
    """Return the messages and tools that OpenAI's pairs have in `input`, or else nothing."""
    request = parsed_if_cell(row.get("input"))
    return request if isinstance(request, dict) and request.get("messages") else {}


def _list_column(row: Object) -> str:
    """Return the name of the column that has a list of messages, or "" if there is none."""
    if name := _first_of(row, ("messages", "conversations")):
        return name
    return next((name for name in MESSAGE_LISTS if is_list(row.get(name))), "")


def _has_rejected(row: Object) -> bool:
    """A set that mixes pairs with other rows has an empty cell in those."""
    name = _first_of(row, REJECTED)
    return bool(name) and is_given(row[name]) and row[name] not in ([], "[]")


def _take_unnamed_chosen(row: Object) -> None:
    """Rewrite a row of ms-swift's, in which only the rejected reply is named as such."""
    if column := _list_column(row):
        items = expect(parsed_cell(row.pop(column), column), list, column)
        row["chosen"] = read_messages(items)
        if "rejected_messages" not in row:
            start = _start_of_reply(items)
            row["prompt"] = read_messages(items[:start])
            row["chosen"] = read_messages(items[start:])
    elif column := reply_column(row):
        row["chosen"] = take_reply(row, column)
    if not row.get("chosen"):
        raise ValueError("there is a rejected reply but no chosen one. Name its column chosen")


def _start_of_reply(items: list[Any]) -> int:
    """Find where ms-swift puts the rejected reply: after the last `user` or `tool` message.

    Its own `tool_response` does not count there, so the roles are those that the file has.
    """
    for index in reversed(range(len(items))):
        item = expect(parsed_cell(items[index], "a message"), dict, "a message")
        if item.get("role", item.get("from")) in ("user", "human", "tool"):
            return index + 1
    raise ValueError("there is a rejected reply, but the messages have no turn of the user's")


def _side(value: Any, column: str) -> list[Object]:
    messages = _transcript(value) or turns(value, column, "assistant")
    if not messages:
        raise ValueError(f"{column} has no messages")
    return messages


def _has_prompt(side: list[Object]) -> bool:
    return side[0]["role"] in ("user", *SYSTEM_ROLES)


def _last_turn(side: list[Object]) -> list[Object]:
    """Leave only what follows the user's last turn to be learned, since the rest is the prompt."""
    user_turns = [index for index, message in enumerate(side) if message["role"] == "user"]
    last_question = max(user_turns, default=0)
    return not_trained_on(side[:last_question]) + side[last_question:]


def _take_prompt(row: Object, reply_column: str) -> list[Object]:
    if "instruction" in row and "prompt" not in row:
        return take_instruction(row)
    for column in ("prompt", _list_column(row), *QUESTIONS):
        if not row.get(column):
            continue
        if transcript := _transcript(row[column]):
            del row[column]
            return transcript
        return take_prompt(row, column)
    raise ValueError(
        f"{reply_column} is a reply with no prompt. Put the prompt in a column named prompt"
    )


def _transcript(value: object) -> list[Object]:
    """Return the messages of an HH-RLHF transcript, or none if the value is no such text."""
    if not (isinstance(value, str) and value.startswith("\n\nHuman:")):
        return []
    # A prompt ends by asking for the assistant's turn, which is not a message yet.
    transcript = value.rstrip(" ").removesuffix("\n\nAssistant:")
    _, *pieces = _SPEAKER.split(transcript)  # speakers and their words alternate
    return [
        {"role": "user" if speaker == "Human" else "assistant", "content": words}
        for speaker, words in zip(pieces[::2], pieces[1::2], strict=True)
    ]
