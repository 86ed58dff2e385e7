"""This module finds the assistant's replies in the text that a chat template writes.

There are three ways, and the first that applies is used.

1. The template's own `{% generation %}` tags mark the replies.
2. A reply is what the template's loop wrote in that message's iteration, less its header. This
   holds even where the template writes earlier replies differently from the last.
3. Where an iteration may have written more than one message, a reply is what its message adds to
   the text of the messages before it. If the whole text does not start so, nothing is guessed.
   A turn that holds tools' results is compared without the text beside its calls.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tokmill.calls.content.conversations import REASONING
from tokmill.calls.content.requests import (
    SYSTEM_ROLES,
    Request,
    calls_of,
    indices_of_replies,
    text_of,
)
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.dialect import PROBE_TEXT, PROBE_TOOLS, Dialect
from tokmill.prompts.marks import Stretch
from tokmill.prompts.sandbox import TemplateOutput

# The third way renders the conversation again for each reply, which takes quadratic time.
_MAX_MESSAGES_COMPARED = 500
_MAX_CACHED_FRAMINGS = 64

_PROBE_CONVERSATION = [
    {"role": role, "content": PROBE_TEXT} for role in ("user", "assistant", "user", "assistant")
]


class _ReplyFraming(NamedTuple):
    """This is what a template writes around a reply."""

    generation_prompt: str  # what it adds to ask for a reply
    header: str  # what it writes before the text of an earlier reply
    has_end_of_turn: bool  # it ends a reply with more than white space


class ReplyFinder:
    """A finder locates the replies in what one chat template writes."""

    def __init__(self, dialect: Dialect, special_pattern: re.Pattern[str]) -> None:
        """Prepare to find replies. `special_pattern` matches the tokenizer's special tokens."""
        self._dialect = dialect
        self._special_pattern = special_pattern
        self._framings: dict[str, _ReplyFraming | None] = {}

    def find(
        self, adapted: Request, output: TemplateOutput, reply_indices: Sequence[int]
    ) -> list[Stretch]:
        """Return where the replies at these rising indices are, in a conversation's output.

        A reply runs through the token that ends its turn. Raise ValueError if the replies cannot
        be found for certain.
        """
        messages = adapted.messages
        iterations = _iterations_by_message(output)
        if output.generation_bounds:
            return _find_by_tags(output, iterations, messages, reply_indices)
        return self._find_without_tags(adapted, messages, output.text, iterations, reply_indices)

    def _write(
        self, settings: Request, messages: list[Object], *, add_generation_prompt: bool = False
    ) -> TemplateOutput:
        """Run the template on these messages, with the tools and keywords of `settings`."""
        request = replace(settings, messages=messages)
        return self._dialect.write(request, add_generation_prompt=add_generation_prompt)

    def _find_without_tags(
        self,
        conversation: Request,
        messages: list[Object],
        text: str,
        iterations: dict[int, Stretch],
        reply_indices: Sequence[int],
    ) -> list[Stretch]:
        framing = self._framing(conversation.template_keywords)
        visible_messages = None  # Few conversations need these, so they are found on demand.
        replies = []
        for index in reply_indices:
            reply = None
            if framing:
                reply = self._find_in_iteration(text, iterations, messages, index, framing)
            if reply:
                replies.append(reply)
                continue
            if visible_messages is None:
                visible_messages = self._without_hidden_reasoning(conversation, messages, text)
            try:
                reply = self._find_by_comparing(
                    conversation, visible_messages, index, text, framing
                )
                replies.append(reply)
            except ValueError:
                if index not in iterations or not any(map(calls_of, messages[: index + 1])):
                    raise
                replies += self._find_around_results(
                    conversation, visible_messages, index, text, iterations[index]
                )
        return replies

    def _framing(self, keywords: Object) -> _ReplyFraming | None:
        """Return the framing of replies, which may depend on the template's keywords."""
        key = compact(keywords) if keywords else ""
        if key in self._framings:
            return self._framings[key]
        settings = Request([], template_keywords=keywords)
        # Some templates run only if they are given tools.
        with_tools = replace(settings, tools=PROBE_TOOLS)
        framing = self._probe_framing(settings) or self._probe_framing(with_tools)
        if len(self._framings) < _MAX_CACHED_FRAMINGS:
            self._framings[key] = framing
        return framing

    def _probe_framing(self, settings: Request) -> _ReplyFraming | None:
        """Find the framing by trial. Return None unless each message has its own iteration."""
        try:
            question = self._write(settings, _PROBE_CONVERSATION[:1], add_generation_prompt=True)
            _, question_end = _iterations_by_message(question)[0]
            dialogue = self._write(settings, _PROBE_CONVERSATION)
            reply_start, reply_end = _iterations_by_message(dialogue)[1]
            header, ending = dialogue.text[reply_start:reply_end].split(PROBE_TEXT)
        except (ValueError, KeyError):
            return None
        return _ReplyFraming(
            generation_prompt=question.text[question_end:],
            header=header.rstrip(" "),
            has_end_of_turn=bool(ending.strip()),
        )

    def _find_in_iteration(
        self,
        text: str,
        iterations: dict[int, Stretch],
        messages: list[Object],
        index: int,
        framing: _ReplyFraming,
    ) -> Stretch | None:
        """Return a reply as its iteration less its header, or None if that may be wrong."""
        for nearby in range(max(0, index - 1), min(len(messages), index + 2)):
            if nearby not in iterations and messages[nearby]["role"] not in SYSTEM_ROLES:
                return None  # That message may have been written in its neighbour's iteration.
        start, end = iterations[index]
        for header in (framing.generation_prompt or framing.header, framing.header):
            # Only the first iteration may have something before its header, such as a start token.
            search_end = end if index == 0 else start + len(header)
            header_start = text.find(header, start, search_end)
            if header_start >= 0:
                reply_start = header_start + len(header)
                return reply_start, self._end_of_turn(text, reply_start, end, framing)
        return None

    def _end_of_turn(self, text: str, start: int, end: int, framing: _ReplyFraming | None) -> int:
        """Return where generation would stop, for a reply that was written from `start` to `end`.

        It stops at the end-of-turn token, before the template's newline. If the template has no
        such token, it stops at the special token that starts the next turn.
        """
        if framing and not framing.has_end_of_turn:
            special = self._special_pattern.match(text, end)
            return special.end() if special else end
        while end > start and text[end - 1].isspace():
            end -= 1
        return end

    def _without_hidden_reasoning(
        self, conversation: Request, messages: list[Object], text: str
    ) -> list[Object]:
        """Drop the reasoning from before the user's last message, if the text shows none of it.

        A shorter conversation would show that reasoning, and so would not match the whole text.
        """
        if len(messages) > _MAX_MESSAGES_COMPARED:
            raise ValueError(
                f"there are over {_MAX_MESSAGES_COMPARED} messages, "
                "the limit for this chat template"
            )
        questions = [index for index, message in enumerate(messages) if message["role"] == "user"]
        last_question = max(questions, default=0)
        visible = [*map(_without_reasoning, messages[:last_question]), *messages[last_question:]]
        if visible != messages and self._write(conversation, visible).text == text:
            return visible
        return messages

    def _find_by_comparing(
        self,
        conversation: Request,
        messages: list[Object],
        index: int,
        text: str,
        framing: _ReplyFraming | None,
    ) -> Stretch:
        """Return a reply as what its message adds to the text of the messages before it."""
        if index == 0:
            raise ValueError(
                "the conversation starts with the assistant's message, and with this chat template "
                "a reply can be found only after a prompt. Put a system or user message before "
                "it, or give it a weight of 0"
            )
        prompt = self._write(conversation, messages[:index], add_generation_prompt=True).text
        if framing and not text.startswith(prompt) and prompt.endswith(framing.generation_prompt):
            # The template heads a finished reply otherwise than it asks for one.
            prompt = prompt.removesuffix(framing.generation_prompt) + framing.header
        with_reply = self._write(conversation, messages[: index + 1]).text.rstrip()
        if not text.startswith(with_reply):  # The template may end every whole text with a token.
            with_reply = self._without_final_special(with_reply, len(prompt))

        adds_to_prompt = with_reply.startswith(prompt) and len(with_reply) > len(prompt)
        if not (adds_to_prompt and text.startswith(with_reply)):
            raise _cannot_be_found(index)
        return len(prompt), self._end_of_turn(text, len(prompt), len(with_reply), framing)

    def _find_around_results(
        self,
        conversation: Request,
        messages: list[Object],
        index: int,
        text: str,
        iteration: Stretch,
    ) -> list[Stretch]:
        """Find a reply in a turn that holds tools' results too, as Gemma 4's turns do.

        There, the text beside a call is written after the call's result, and ends the iteration.
        The rest of the reply is found in a conversation that has no such texts.
        """
        framing = self._framing(conversation.template_keywords)
        simpler = list(map(_without_text_beside_calls, messages[: index + 1]))
        simpler_text = self._write(conversation, simpler).text
        start, end = self._find_by_comparing(conversation, simpler, index, simpler_text, framing)
        rest = simpler_text[start:end]

        iteration_start, iteration_end = iteration
        rest_start = text.find(rest, iteration_start, iteration_end)
        if rest_start < 0:
            raise _cannot_be_found(index)
        rest_end = rest_start + len(rest)
        words = text_of(messages[index]).strip()
        if not (words and calls_of(messages[index])):
            return [(rest_start, rest_end)]

        words_start = text.rfind(words, rest_end, iteration_end)
        if words_start < 0:
            raise _cannot_be_found(index)
        words_end = self._end_of_turn(text, words_start, iteration_end, framing)
        return [(rest_start, rest_end), (words_start, words_end)]

    def _without_final_special(self, text: str, search_start: int) -> str:
        """Remove the special token that a text ends with, if it ends with one."""
        for special in self._special_pattern.finditer(text, search_start):
            if special.end() == len(text):
                return text[: special.start()]
        return text


def _cannot_be_found(index: int) -> ValueError:
    return ValueError(
        f"the chat template writes message {index + 1}, or those before it, differently once "
        "others follow, so its tokens cannot be found for certain. Give the template "
        "{% generation %} tags"
    )


def _without_text_beside_calls(message: Object) -> Object:
    return message | {"content": ""} if calls_of(message) else message


def _without_reasoning(message: Object) -> Object:
    return {key: value for key, value in message.items() if key not in REASONING}


def _iterations_by_message(output: TemplateOutput) -> dict[int, Stretch]:
    """Map the index of a message to its iteration, if exactly one wrote more than white space."""
    iterations: dict[int, Stretch] = {}
    written_twice = []
    for (index, start), (_, end) in itertools.pairwise(output.iterations):
        if index is not None and start < end and not output.text[start:end].isspace():
            if index in iterations:
                written_twice.append(index)
            iterations[index] = (start, end)
    for index in written_twice:
        iterations.pop(index, None)
    return iterations


def _find_by_tags(
    output: TemplateOutput,
    iterations: dict[int, Stretch],
    messages: list[Object],
    reply_indices: Sequence[int],
) -> list[Stretch]:
    """Return the `{% generation %}` blocks that belong to the replies at these indices."""
    starts = output.generation_bounds[::2]
    ends = output.generation_bounds[1::2]
    blocks = list(zip(starts, ends, strict=False))
    all_replies = indices_of_replies(messages)
    if len(reply_indices) == len(all_replies):
        return blocks
    if all(index in iterations for index in reply_indices):
        wanted = [iterations[index] for index in reply_indices]
        return [block for block in blocks if _starts_within_any(block, wanted)]
    if len(blocks) == len(all_replies):
        return [blocks[all_replies.index(index)] for index in reply_indices]
    raise ValueError("the chat template's generation tags cannot be matched to the messages")


def _starts_within_any(block: Stretch, stretches: list[Stretch]) -> bool:
    block_start, _ = block
    return any(start <= block_start < end for start, end in stretches)
