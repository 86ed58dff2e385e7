"""This module reads a `chosen` and a `rejected` reply to one prompt, as two conversations."""

import re

from tokmill.calls.content.requests import SYSTEM_ROLES
from tokmill.calls.json_values import Object
from tokmill.calls.shape import COLUMN, Dataset
from tokmill.calls.shapes.datasets import (
    INSTRUCTION_COLUMNS,
    instruction_prompt,
    messages_in,
    not_trained_on,
    turns,
)

_REPLIES = ("chosen", "rejected")  # in the order of a row's calls
_CONVERSATIONS = ("messages", "conversations")
_PROMPTS = ("prompt", *_CONVERSATIONS, "question", "input")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")  # in the transcripts of Anthropic's HH-RLHF


class Preference(Dataset):
    name = "preference"
    identifying_columns = (("chosen",),)
    other_columns = ("rejected", *_PROMPTS, *INSTRUCTION_COLUMNS)
    named_by = _REPLIES

    def recognises(self, row: Object) -> bool:
        if not isinstance(row["chosen"], str | list | dict):
            return False
        column = next((name for name in _CONVERSATIONS if name in row), None)
        if COLUMN in row or not column:
            return self.is_meant(row)
        try:
            messages = messages_in(row[column])
        except ValueError:  # the fault is reported when they are read as a conversation
            return False
        if not messages:
            return False
        # Messages that end with a reply are what the set offers for plain fine-tuning.
        return bool(messages[-1]["role"] != "assistant")

    def conversations(self, row: Object) -> list[list[Object]]:
        columns = [row[COLUMN]] if COLUMN in row else _REPLIES
        return [_conversation(row, column) for column in columns if column in row]


def _conversation(row: Object, column: str) -> list[Object]:
    """Return the reply in that column, after its prompt."""
    reply = _transcript(row[column]) or turns(row, column, "assistant")
    if not reply:
        raise ValueError(f"{column} has no messages")
    if reply[0]["role"] not in ("user", *SYSTEM_ROLES):
        return not_trained_on(_prompt(row, column)) + reply
    # The cell repeats the prompt, up to the user's last turn.
    user_turns = [index for index, message in enumerate(reply) if message["role"] == "user"]
    last_question = max(user_turns, default=0)
    return not_trained_on(reply[:last_question]) + reply[last_question:]


def _prompt(row: Object, reply_column: str) -> list[Object]:
    if "instruction" in row and "prompt" not in row:
        return instruction_prompt(row)
    for column in _PROMPTS:
        if row.get(column):
            return _transcript(row[column]) or turns(row, column, "user")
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
