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
from typing import NamedTuple

from tokmill.calls.content.requests import Request
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.marks import (
    CLOSING,
    OPENING,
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

    def trace(
        self, conversation: Request, text: str, ranges: Mapping[Place, Sequence[Stretch]] = {}
    ) -> Trace:
        """Trace a conversation for which the template wrote `text`.

        No passage lies across an edge of the `ranges` of its place.
        """
        prefix = _prefix_not_in(text)
        marked = MarkedConversation(conversation, prefix, self.markup, ranges)
        passages = marked.passages
        marked_text = self._dialect.attempt(marked.conversation, keeps_arguments=True)
        unmarked_text, stretches = _read_marks(marked_text, prefix, passages)
        if unmarked_text != text:
            return Trace(passages, _not_found(passages, text), stretches=None)
        missing = [
            passage
            for passage, found in zip(passages, stretches, strict=True)
            if not _is_whole(passage, found, text)
        ]
        return Trace(passages, missing, stretches)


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
