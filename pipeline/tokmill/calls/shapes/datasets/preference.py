"""A `chosen` and a `rejected` reply to one prompt. Each is a conversation, with the prompt."""

import re

from tokmill.calls.content.requests import SYSTEM_ROLES
from tokmill.calls.json_values import Object
from tokmill.calls.shape import COLUMN, Dataset
from tokmill.calls.shapes.datasets import INSTRUCTION, instructed, listed, turns, unlearnt

_REPLIES = ("chosen", "rejected")  # in the order of a row's calls
_CONVERSATIONS = ("messages", "conversations")
_PROMPTS = ("prompt", *_CONVERSATIONS, "question", "input")
_SPEAKER = re.compile(r"\n\n(Human|Assistant): ?")  # in the transcripts of Anthropic's HH-RLHF


class Preference(Dataset):
    name = "preference"
    identifying_columns = (("chosen",),)
    other_columns = ("rejected", *_PROMPTS, *INSTRUCTION)
    named_by = _REPLIES

    def recognises(self, row: Object) -> bool:
        """`messages` that have their own reply are what a set offers for plain fine-tuning."""
        if not isinstance(row["chosen"], str | list | dict):
            return False
        own = next((name for name in _CONVERSATIONS if name in row), None)
        if COLUMN in row or not own:
            return self.is_meant(row)
        try:
            return any(last["role"] != "assistant" for last in (listed(row[own]) or [])[-1:])
        except ValueError:  # which is reported when they are read as a conversation
            return False

    def conversations(self, row: Object) -> list[list[Object]]:
        names = [row[COLUMN]] if COLUMN in row else _REPLIES
        return [_whole(row, name) for name in names if name in row]


def _whole(row: Object, name: str) -> list[Object]:
    reply = _transcript(row[name]) or turns(row, name, "assistant")
    if not reply:
        raise ValueError(f"{name} has no messages")
    if reply[0]["role"] in ("user", *SYSTEM_ROLES):  # it repeats its prompt
        asked = max((place for place, m in enumerate(reply) if m["role"] == "user"), default=0)
        return unlearnt(reply[:asked]) + reply[asked:]
    if "instruction" in row and "prompt" not in row:
        return unlearnt(instructed(row)) + reply
    if not (source := next((one for one in _PROMPTS if row.get(one)), None)):
        raise ValueError(f"{name} is a reply with no prompt. Put that in a column named prompt")
    return unlearnt(_transcript(row[source]) or turns(row, source, "user")) + reply


def _transcript(value: object) -> list[Object]:
    if not (isinstance(value, str) and value.startswith("\n\nHuman:")):
        return []
    _, *pieces = _SPEAKER.split(value.rstrip(" ").removesuffix("\n\nAssistant:"))
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [{"role": "user" if who == "Human" else "assistant", "content": c} for who, c in pairs]
