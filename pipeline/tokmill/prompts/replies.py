"""Where the assistant's turns stand in the text that a chat template makes of a conversation.

A template's own `{% generation %}` tags say so. Without them, a turn is what the template's loop
wrote in that message's round, less its header. That holds even where the template writes earlier
turns differently from the last. Where a round is not one message's alone, a turn is what its
message adds to the text of those before it. If that is not part of the whole, nothing is guessed.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from tokmill.calls.content.conversations import REASONING
from tokmill.calls.content.requests import SYSTEM_ROLES, Request, calls_of, text_of
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.sandbox import Written

Stretch = tuple[int, int]

# Comparing texts takes time for each turn that grows with the conversation.
MOST_TURNS_COMPARED = 500

_WORDS = "tokmill_probe"
_PROBE = [{"role": role, "content": _WORDS} for role in ("user", "assistant") * 2]
_PLAIN_WORDS = re.compile(r"\w[\w ]{0,40}")  # no template escapes these
_MOST_FRAMINGS = 64


class _Framing(NamedTuple):
    asking: str  # what the template adds to ask for a reply
    header: str  # what it writes before the text of an earlier reply
    has_ending: bool  # it ends a reply with more than white space


class Replies:
    """`controls` matches the tokenizer's special tokens."""

    def __init__(self, dialect: Dialect, controls: re.Pattern[str]) -> None:
        self._dialect, self._controls = dialect, controls
        self._framings: dict[str, _Framing | None] = {}

    def find(self, whole: Request, places: Sequence[int]) -> tuple[str, list[Stretch]]:
        """The text, and the stretches of the assistant's messages at these rising places, each
        through the token that ends it. ValueError if they cannot be found for certain.
        """
        messages = [self._dialect.served(one, keeps_arguments=True) for one in whole.messages]
        written = self._write(whole, messages)
        text, rounds = written.text, _rounds_by_place(written)
        if written.generated:
            found = _tagged(written, rounds, messages, places)
        else:
            framing = self._framing(whole.template_keywords)
            found, shown = [], None
            for place in places:
                if not (
                    framing and (own := self._in_round(text, rounds, messages, place, framing))
                ):
                    shown = shown or self._as_shown(whole, messages, text)
                    own = self._by_comparing(whole, shown, place, text, framing)
                found.append(own)
        for place, message in enumerate(messages):
            if len(message) > 2 or message["role"] not in ("user", "assistant"):
                _check_written(message, place, text, rounds.get(place))
        return text, found

    def _write(self, whole: Request, messages: list[Object], *, asks: bool = False) -> Written:
        return self._dialect.template.write(
            messages,
            tools=whole.tools or None,
            add_generation_prompt=asks,
            keywords=whole.template_keywords,
        )

    def _framing(self, keywords: Object) -> _Framing | None:
        name = compact(keywords) if keywords else ""
        try:
            return self._framings[name]
        except KeyError:
            framing = self._probed(Request([], template_keywords=keywords))
        if len(self._framings) < _MOST_FRAMINGS:
            self._framings[name] = framing
        return framing

    def _probed(self, settings: Request) -> _Framing | None:
        """None if the template does not write each message in a round of its own."""
        try:
            asked, whole = (
                self._write(settings, _PROBE[:1], asks=True),
                self._write(settings, _PROBE),
            )
            asking = asked.text[_rounds_by_place(asked)[0][1] :]
            header, ending = whole.text[slice(*_rounds_by_place(whole)[1])].split(_WORDS)
        except (ValueError, KeyError):
            return None
        return _Framing(asking, header.rstrip(" "), bool(ending.strip()))

    def _in_round(
        self,
        text: str,
        rounds: dict[int, Stretch],
        messages: list[Object],
        place: int,
        framing: _Framing,
    ) -> Stretch | None:
        for near in range(max(0, place - 1), min(len(messages), place + 2)):
            if near not in rounds and messages[near]["role"] not in SYSTEM_ROLES:
                return None  # it may be written in its neighbour's round
        start, end = rounds[place]
        for header in (framing.asking or framing.header, framing.header):
            # The first round may also have what starts the whole text.
            at = text.find(header, start, start + len(header) if place else end)
            if at >= 0:
                return at + len(header), self._end_of_turn(text, at + len(header), end, framing)
        return None

    def _end_of_turn(self, text: str, start: int, end: int, framing: _Framing | None) -> int:
        """Generation stops at the end-of-turn token, before the template's newline. In a template
        that has none, it stops at the control token that starts the next turn.
        """
        if framing and not framing.has_ending:
            control = self._controls.match(text, end)
            return control.end() if control else end
        while end > start and text[end - 1].isspace():
            end -= 1
        return end

    def _as_shown(self, whole: Request, messages: list[Object], text: str) -> list[Object]:
        """Without the reasoning before the user's last turn, if the text shows none of it."""
        if len(messages) > MOST_TURNS_COMPARED:
            raise ValueError(
                f"there are over {MOST_TURNS_COMPARED} messages, the limit for this chat template"
            )
        last = max((place for place, m in enumerate(messages) if m["role"] == "user"), default=0)
        earlier = [{k: v for k, v in m.items() if k not in REASONING} for m in messages[:last]]
        shown = [*earlier, *messages[last:]]
        return shown if shown != messages and self._write(whole, shown).text == text else messages

    def _by_comparing(
        self,
        whole: Request,
        messages: list[Object],
        place: int,
        text: str,
        framing: _Framing | None,
    ) -> Stretch:
        if not place:
            raise ValueError(
                "the first message is the assistant's, and has no prompt to tell it by"
            )
        asked = self._write(whole, messages[:place], asks=True).text
        if framing and not text.startswith(asked) and asked.endswith(framing.asking):
            asked = asked.removesuffix(framing.asking) + framing.header
        answered = self._write(whole, messages[: place + 1]).text.rstrip()
        if not text.startswith(answered):  # a template may end the whole text with a token
            last = [*self._controls.finditer(answered, len(asked))][-1:]
            answered = (
                answered[: last[0].start()] if last and last[0].end() == len(answered) else ""
            )
        if not (text.startswith(answered) and answered.startswith(asked) and answered != asked):
            raise ValueError(
                f"the chat template writes message {place + 1}, or those before it, differently "
                "once others follow, so its tokens cannot be found for certain. Give the template "
                "{% generation %} tags"
            )
        return len(asked), self._end_of_turn(text, len(asked), len(answered), framing)


def _rounds_by_place(written: Written) -> dict[int, Stretch]:
    """For each message of which exactly one round wrote anything."""
    found: dict[int, Stretch] = {}
    twice = []
    for (place, start), (_, end) in itertools.pairwise(written.rounds):
        if place is not None and start < end and not written.text[start:end].isspace():
            if place in found:
                twice.append(place)
            found[place] = start, end
    return {p: one for p, one in found.items() if p not in twice} if twice else found


def _tagged(
    written: Written, rounds: dict[int, Stretch], messages: list[Object], places: Sequence[int]
) -> list[Stretch]:
    stretches = list(zip(written.generated[::2], written.generated[1::2], strict=False))
    turns = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
    if len(places) == len(turns):
        return stretches
    if all(place in rounds for place in places):
        chosen = [rounds[place] for place in places]
        return [s for s in stretches if any(start <= s[0] < end for start, end in chosen)]
    if len(stretches) == len(turns):
        return [stretches[turns.index(place)] for place in places]
    raise ValueError("the chat template's generation tags cannot be matched to the messages")


def _check_written(message: Object, place: int, text: str, own: Stretch | None) -> None:
    """A template that knows no tools, or not some role, leaves them out without a word."""
    if message["role"] == "assistant":
        start, end = own or (0, len(text))
        if any(text.find(call.name, start, end) < 0 for call in calls_of(message)):
            raise ValueError(f"the chat template leaves out the tool call in message {place + 1}")
        return
    words = None if own else _PLAIN_WORDS.search(text_of(message, "\n"))
    if words and words[0].rstrip() not in text:
        raise ValueError(
            f"the chat template leaves out message {place + 1}, whose role is {message['role']}"
        )
