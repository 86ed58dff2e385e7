"""A *transcript* is a conversation as a chat template writes it, with the stretches to learn.

Every sequence with labels is made here. So this is where two things are made sure of, for any
template: each text reaches the transcript, and only what is to be learnt lies in its stretches.
"""

import bisect
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from tokmill.calls.content.requests import Request, indices_of_replies
from tokmill.prompts.dialect import Dialect
from tokmill.prompts.marks import Kind, Passage, Stretch
from tokmill.prompts.omissions import ByDesign, check_keywords, omissions
from tokmill.prompts.replies import ReplyFinder
from tokmill.prompts.sandbox import TemplateOutput
from tokmill.prompts.stencils import Stencil
from tokmill.prompts.tracing import Trace, Tracer
from tokmill.training.glances import Form, form_if_written
from tokmill.training.holes import holes_in
from tokmill.training.masking import UnmaskedConversation

# Gemma's templates take tools' results from under this key of the assistant's own message.
_RESULTS_IN_REPLY = "tool_responses"
_MOST_KNOWN_FORMS = 4096


class Transcript(NamedTuple):
    text: str = ""
    replies: Sequence[Stretch] = ()
    holes: Sequence[Stretch] = ()  # within the replies
    left_out: Collection[ByDesign] = ()


class Transcriber:
    def __init__(self, dialect: Dialect, special_pattern: re.Pattern[str]) -> None:
        """Prepare to write transcripts. `special_pattern` matches the special tokens."""
        self._dialect = dialect
        self._variables = dialect.template.variables
        self._finder = ReplyFinder(dialect, special_pattern)
        self._tracer = Tracer(dialect)
        self._is_whole_by_form: dict[Form, bool] = {}

    def transcribe(
        self, conversation: Request, learnt: Sequence[int], masks: UnmaskedConversation
    ) -> Transcript:
        """Write the masks' conversation, or the start of it, and find the replies to learn.

        `learnt` has their indices, which rise. Raise ValueError if something of the conversation
        is lost, or if a reply cannot be found for certain.
        """
        if conversation.template_keywords:
            check_keywords(conversation.template_keywords, self._variables)
        adapted = self._dialect.adapt_all(conversation, keeps_arguments=True)
        output = self._dialect.write(adapted)
        text = output.text
        has_holes = bool(masks.ranges or masks.masked_calls)
        form = None if has_holes else form_if_written(conversation, text)
        if form and self._comes_out_whole(form):
            return Transcript(text, self._finder.find(adapted, output, learnt))

        trace = self._tracer.trace(conversation, text, masks.ranges)
        left_out = omissions(conversation, text, trace, self._dialect, learnt)
        replies = self._finder.find(adapted, output, learnt)
        _check_replies(replies, output, trace, set(learnt))
        holes: Sequence[Stretch] = ()
        if any(place.message in learnt for place in (*masks.ranges, *masks.masked_calls)):
            holes = holes_in(text, replies, trace, masks, self._tracer.markup)
        return Transcript(text, replies, holes, left_out)

    def whole_stencil(self, conversation: Request) -> Stencil | None:
        """Return a stencil that writes all of any conversation with these roles, if there is one.

        Each message must have only a role and a text. A stencil treats all texts alike, so what it
        writes needs no further check.
        """
        if self._dialect.adapt_all(conversation) is not conversation:
            return None
        stencil = self._dialect.template.stencil_for(conversation.messages)
        form = Form(tuple(message["role"] for message in conversation.messages))
        if stencil and stencil.strips_only_space() and self._comes_out_whole(form):
            return stencil
        return None

    def fill(
        self, stencil: Stencil, conversation: Request, learnt: Sequence[int]
    ) -> Transcript | None:
        """Do as `transcribe` does with a whole stencil, unless that does not serve these texts."""
        output = stencil.fill([message["content"] for message in conversation.messages])
        if output is None:
            return None
        return Transcript(output.text, self._finder.find(conversation, output, learnt))

    def _comes_out_whole(self, form: Form) -> bool:
        is_whole = self._is_whole_by_form.get(form)
        if is_whole is None:
            if len(self._is_whole_by_form) >= _MOST_KNOWN_FORMS:
                self._is_whole_by_form = {}
            is_whole = self._passes_every_check(form.made_up())
            self._is_whole_by_form[form] = is_whole
        return is_whole

    def _passes_every_check(self, conversation: Request) -> bool:
        """Trace a conversation with all of its replies learnt, and allow it no omission."""
        learnt = indices_of_replies(conversation.messages)
        adapted = self._dialect.adapt_all(conversation, keeps_arguments=True)
        try:
            output = self._dialect.write(adapted)
            trace = self._tracer.trace(conversation, output.text)
            _check_replies(self._finder.find(adapted, output, learnt), output, trace, set(learnt))
        except ValueError:
            return False
        return trace.stretches is not None and not trace.missing


def _check_replies(
    replies: Sequence[Stretch], output: TemplateOutput, trace: Trace, learnt: Collection[int]
) -> None:
    """Raise ValueError unless the replies hold what their messages say, and nothing else."""
    # If the template has generation tags, they decide what a reply is.
    if output.generation_bounds or trace.stretches is None:
        return
    edges = [edge for reply in replies for edge in reply]
    for passage, stretches in zip(trace.passages, trace.stretches, strict=True):
        # A position is within a reply if an odd number of edges lie at or before it.
        is_labelled = any(bisect.bisect_right(edges, start) % 2 for start, _ in stretches)
        is_own = passage.place.message in learnt and passage.place.key != _RESULTS_IN_REPLY
        if is_labelled and not is_own:
            raise ValueError(
                f"the chat template writes {_name_of(passage)} within a reply, where it would be "
                "learnt. Give the template {% generation %} tags"
            )
        if is_own and stretches and not is_labelled and passage.kind in (Kind.TEXT, Kind.CALL):
            raise ValueError(
                f"the chat template writes some of {_name_of(passage)} apart from its turn, where "
                "it would not be learnt. Give the template {% generation %} tags"
            )


def _name_of(passage: Passage) -> str:
    index, key, _ = passage.place
    if index < 0:
        return f"the {key}"
    if key == _RESULTS_IN_REPLY:
        return f"the {key} of message {index + 1}"
    return f"message {index + 1}"
