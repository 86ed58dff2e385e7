"""This module finds out which texts of a conversation a chat template writes, and where.

The template is run once more, on a copy in which every passage is marked. If that output, less the
marks, is the real one, then the marks tell the truth about the real one. This holds for any
template, since it needs no knowledge of what the template does.
"""

import itertools
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tokmill.calls.content.requests import SYSTEM_ROLES, Request
from tokmill.calls.json_values import Object, compact
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.marks import (
    CLOSING,
    CONTENT,
    DOCUMENTS,
    OPENING,
    THOUGHT,
    Kind,
    MarkedConversation,
    Passage,
    Place,
    Stretch,
)

# These are the tags and commands in a template's source, such as `</think>` and `/no_think`.
_MARKUP_IN_SOURCE = re.compile(
    r"""<[^<>\s{}'"]{2,40}>|\[/?[A-Z_]{3,40}\]|◁[^▷\s]{2,40}▷|(?<=['"])/[a-z_]{3,40}(?=['"])"""
)
_NEVER_MATCHES = "(?!)"
_MOST_KNOWN_FORMS = 512


class Trace(NamedTuple):
    """A trace says what became of a conversation's passages."""

    passages: Sequence[Passage] = ()
    missing: Sequence[Passage] = ()  # those that were not written whole
    # For each passage, this has every stretch of the text where it was written. It is None if the
    # marks changed what the template does.
    stretches: Sequence[Sequence[Stretch]] | None = ()


class Tracer:
    """A tracer is for texts that were written for training, with the calls' arguments kept."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        sources = (dialect.template.source_of(None), dialect.template.source_of([]))
        tags = sorted(set(_MARKUP_IN_SOURCE.findall(" ".join(sources))), reverse=True)
        self.markup = re.compile("|".join(map(re.escape, tags)) or _NEVER_MATCHES)
        self._is_whole_by_form: dict[tuple[object, ...], bool] = {}

    def trace(
        self, conversation: Request, text: str, ranges: Mapping[Place, Sequence[Stretch]] = {}
    ) -> Trace:
        """Trace a conversation for which the template wrote `text`.

        No passage lies across an edge of the `ranges` of its place.
        """
        prefix = _prefix_not_in(text)
        marked = MarkedConversation(conversation, prefix, self.markup, ranges)
        passages = marked.passages
        unmarked_text, stretches = _read_marks(self._write(marked.conversation), prefix, passages)
        if unmarked_text != text:
            return Trace(passages, _not_found(passages, text), stretches=None)
        missing = [
            passage
            for passage, found in zip(passages, stretches, strict=True)
            if not _is_whole(passage, found, text)
        ]
        return Trace(passages, missing, stretches)

    def is_plainly_whole(self, conversation: Request, text: str) -> bool:
        """Tell at a glance whether `text` has all of a conversation. If not, it must be traced.

        The messages must have only a role, a text and perhaps reasoning, and those must stand there
        unchanged. A short text might stand there by chance, so the template must also be known to
        write all of a conversation that has these keys in this order of roles.
        """
        if conversation.tools or DOCUMENTS in conversation.template_keywords:
            return False
        if not _has_texts_in_order(text, conversation.messages):
            return False
        return self._writes_all_of(conversation)

    def _writes_all_of(self, conversation: Request) -> bool:
        """Trace a conversation like this one, whose texts are made up."""
        keywords = conversation.template_keywords
        messages = conversation.messages
        kinds = [(message["role"], len(message)) for message in messages]
        form = (compact(keywords) if keywords else "", *kinds)
        is_whole = self._is_whole_by_form.get(form)
        if is_whole is None:
            if len(self._is_whole_by_form) >= _MOST_KNOWN_FORMS:
                self._is_whole_by_form = {}
            made_up = replace(conversation, messages=list(map(_made_up, messages)))
            trace = self.trace(made_up, self._write(made_up))
            is_whole = trace.stretches is not None and not trace.missing
            self._is_whole_by_form[form] = is_whole
        return is_whole

    def _write(self, conversation: Request) -> str:
        return self._dialect.attempt(conversation, keeps_arguments=True)


def _has_texts_in_order(text: str, messages: Sequence[Object]) -> bool:
    """Tell whether the messages have nothing but texts, which stand in `text` one after another."""
    position = 0
    for message in messages:
        for key in (CONTENT,) if len(message) == 2 else (THOUGHT, CONTENT):
            value = message.get(key)
            if type(value) is not str or len(message) > 3:
                return False
            words = value.strip()
            is_system = message["role"] in SYSTEM_ROLES  # Some templates move such a message.
            start = text.find(words, 0 if is_system else position)
            if start < 0:
                return False
            if not is_system:
                position = start + len(words)
    return True


def _made_up(message: Object) -> Object:
    return dict.fromkeys(message, "?") | {"role": message["role"]}


def _prefix_not_in(text: str) -> str:
    """Return how marks start. Its first character sorts before all that keys are made of."""
    taken = set(re.findall(r"!~(\d+)(?=~)", text))
    number = next(number for number in itertools.count() if str(number) not in taken)
    return f"!~{number}~"


def _read_marks(
    marked_text: str, prefix: str, passages: Sequence[Passage]
) -> tuple[str, list[list[Stretch]]]:
    """Return the text without its marks, and the stretches of it that each passage's marks span."""
    pieces = re.split(rf"{prefix}(\d{{1,9}})([{CLOSING}{OPENING}])", marked_text)
    texts = pieces[::3]
    positions = itertools.accumulate(map(len, texts))
    stretches: list[list[Stretch]] = [[] for _ in passages]
    openings: dict[int, int] = {}
    for number, side, position in zip(map(int, pieces[1::3]), pieces[2::3], positions):  # noqa: B905
        if side == OPENING:
            openings[number] = position
        elif number in openings:
            stretches[number].append((openings.pop(number), position))
        elif number < len(passages) and not passages[number].has_opening:
            stretches[number].append((position - len(passages[number].text), position))
    return "".join(texts), stretches


def _is_whole(passage: Passage, stretches: Sequence[Stretch], text: str) -> bool:
    """A template may escape a text, or change its white space. Neither takes any other away."""
    if passage.kind is Kind.CALL:  # Its escapes may have been parsed, which makes it shorter.
        return bool(stretches)
    for start, end in stretches:
        if end - start >= len(passage.text):
            return True
        if _without_space(text[start:end]) == _without_space(passage.text):
            return True
    return False


def _not_found(passages: Sequence[Passage], text: str) -> list[Passage]:
    """Search for the passages themselves. Each needs an occurrence of its own."""
    searched = _without_space(text)
    needed: Counter[str] = Counter()
    counts: dict[str, int] = {}
    missing = []
    for passage in passages:
        words = passage.text
        if words not in counts:
            escaped = json.dumps(words, ensure_ascii=False)[1:-1]
            forms = {_without_space(words), _without_space(escaped)}
            counts[words] = sum(map(searched.count, forms))
        needed[words] += 1
        if needed[words] > counts[words]:
            missing.append(passage)
    return missing


def _without_space(text: str) -> str:
    return "".join(text.split())
