"""A call as the text that a model is trained on, with the stretches that it is to learn."""

import itertools
import re
from dataclasses import replace
from typing import NamedTuple

from tokmill.bpe.engine import utf8
from tokmill.calls.content.conversations import reasoning_of
from tokmill.calls.content.requests import Request, calls_of, is_text, parts_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.calls.shapes.datasets.preference import Preference
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.replies import ReplyFinder, Stretch
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.traffic.turns import Turns

# A turn is not to be learnt from if one of these is 0 or false: OpenAI's name, and trainers'.
_WEIGHTS = ("weight", "loss_weight", "train", "training", "loss")
# LLaVA's and LLaMA-Factory's sets have these in the text, and the files in a column.
_PLACEHOLDER = re.compile(r"<(?:image|video|audio)>")
NOTES = ("special_tokens_in_messages", "tools_left_out", "media_left_out", "rejected_replies")


class Example(NamedTuple):
    text: str = ""
    stretches: tuple[Stretch, ...] = ()
    ends_with_label: bool = False
    notes: tuple[bool, ...] = (False,) * len(NOTES)
    contents: bytes = b""
    is_pair: bool = False  # whether it is one of a preference pair

    def as_rejected_reply(self) -> "Example":
        return self._replace(notes=(*self.notes[:-1], True))


class Examples:
    """`controls` matches the tokenizer's special tokens."""

    def __init__(
        self, options: TokenizeOptions, dialect: Dialect, controls: re.Pattern[str]
    ) -> None:
        self._kind, self._has_sides = options.labels, bool(options.validation)
        self._replies, self._controls = ReplyFinder(dialect, controls), controls

    def of(self, turns: Turns) -> Example:
        """A ValueError makes the call's row a bad one."""
        call = turns.call
        whole = turns.conversation()
        if whole.api == "responses":
            whole = _with_turns_joined(whole)
        messages, kind = whole.messages, self._kind
        places = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        if kind == "last":  # a request that failed has only the replies of earlier calls
            places = places[-1:] if call.is_conversation or whole.has_reply() else []
        places = [p for p in places if kind != "all" and _is_learnt(messages[p])]
        text, stretches = self._replies.find(whole, places)

        is_pair, said = call.shape == Preference.name, list(map(text_of, messages))
        notes = (
            any(map(self._controls.search, said)),
            bool(whole.tools) and any(one["name"] not in text for one in whole.functions()),
            any(map(_has_media, messages, said)),
            False,  # see `as_rejected_reply`
        )
        # Both replies to a prompt are on one side, also when they are read in separate runs.
        deciding = messages[: -1 if is_pair else None] if self._has_sides else []
        ends_with_label = kind == "all" or places[-1:] == [len(messages) - 1]
        return Example(text, tuple(stretches), ends_with_label, notes, _contents(deciding), is_pair)


def _has_media(message: Object, text: str) -> bool:
    if type(parts := message.get("content")) is list:
        return not all(map(is_text, parts))
    return message["role"] == "user" and bool(_PLACEHOLDER.match(text) or text.endswith("<image>"))


def _is_learnt(message: Object) -> bool:
    return len(message) == 2 or all(message.get(name) != 0 for name in _WEIGHTS)


def _contents(messages: list[Object]) -> bytes:
    """What was said, whatever the layout of the file, the tokenizer and its template."""
    if not messages:
        return b""
    said = ([m["role"], text_of(m), *(call[1:3] for call in calls_of(m))] for m in messages)
    return utf8(compact(list(said)))


def _with_turns_joined(whole: Request) -> Request:
    """The Responses API has an item for each call, and a template wants a message for the turn."""
    messages: list[Object] = []
    for is_reply, run in itertools.groupby(whole.messages, lambda m: m["role"] == "assistant"):
        if len(items := list(run)) == 1 or not is_reply:
            messages += items
            continue
        turn: Object = {"role": "assistant", "content": [p for m in items for p in parts_of(m)]}
        turn["tool_calls"] = [call for item in items for call in item.get("tool_calls", ())]
        if thoughts := list(filter(None, map(reasoning_of, items))):
            turn["reasoning_content"] = "\n".join(map(str, thoughts))
        messages.append(turn)
    return replace(whole, messages=messages)
