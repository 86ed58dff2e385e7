"""This module reads a question and its answer, under the names of GSM8K, MATH, ms-swift and others.

Logs and tables of usage have columns of such names too, and must not be taken for these sets.
"""

import itertools

import numpy as np

from tokmill.calls.by_column.fields import Fields
from tokmill.calls.json_values import Object, is_given, parsed_if_cell
from tokmill.calls.own_logs import ANY_TIMES, PROMPT_COUNTS
from tokmill.calls.shape import SOURCES, Dataset, spellings
from tokmill.calls.shapes.datasets import QUESTIONS, SIGNS_OF_A_PAIR, TEXT_COLUMNS
from tokmill.calls.shapes.datasets.completion import take_exchange
from tokmill.calls.text_columns.cells import is_number, is_scalar, messages_in
from tokmill.calls.text_columns.replies import REPLIES, has_body, reply_column


class QuestionAnswer(Dataset):
    name = "question-answer"
    identifying_columns = tuple(itertools.product(QUESTIONS, REPLIES))
    excluding_columns = (*SOURCES, "usage", "usageMetadata", "usage_metadata", *PROMPT_COUNTS)
    other_columns = (*TEXT_COLUMNS, *ANY_TIMES)
    named_by = ()

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        """Do as any shape does, without trying each pair of names."""
        is_candidate = fields.has_any(spellings(QUESTIONS))
        if is_candidate.any():
            is_candidate &= fields.has_any(spellings(REPLIES))
            is_candidate &= ~fields.has_any(self.excluding_columns)
        return is_candidate

    def recognises(self, row: Object) -> bool:
        if not (self.is_meant(row) and row.keys().isdisjoint(SIGNS_OF_A_PAIR)):
            return False
        has_time = not row.keys().isdisjoint(ANY_TIMES)
        if has_time and "type" in row and _question_column(row) not in ("question", "problem"):
            return False  # It is an event of some tool.
        if _has_counts(row):
            return "type" not in row  # so that the user is told how to read them
        if _is_responses_body(row):
            return False
        if has_body(row, "response") or has_body(row, "output"):
            return False
        return _has_words(row) or not (has_time or "model" in row or _is_tool_event(row))

    def take_conversations(self, row: Object) -> list[list[Object]]:
        if _has_counts(row):
            raise ValueError(
                "input and output are both numbers. If they count tokens, give --map "
                "prompt_tokens=input --map completion_tokens=output. If they are a prompt and its "
                "reply, give --map prompt=input --map completion=output"
            )
        column = reply_column(row) or next(name for name in REPLIES if name in row)
        return [take_exchange(row, _question_column(row), column)]


def _question_column(row: Object) -> str:
    names = [name for name in QUESTIONS if name in row]
    return next((name for name in names if is_given(row[name])), names[0])


def _is_responses_body(row: Object) -> bool:
    """Such a body names its model, as a set may too. But no body has text as its `output`."""
    if "input" not in row:
        return False
    if not row.keys().isdisjoint(("instructions", "previous_response_id", "conversation")):
        return True
    has_text_reply = isinstance(row.get("output"), str) or "answer" in row
    return "model" in row and not (has_text_reply and is_scalar(parsed_if_cell(row["input"])))


def _has_counts(row: Object) -> bool:
    return is_number(row.get("input")) and is_number(row.get("output"))


def _is_tool_event(row: Object) -> bool:
    return "type" in row and not is_scalar(parsed_if_cell(row[_question_column(row)]))


def _has_words(row: Object) -> bool:
    """Tell whether the row has words on both sides. A log may have an id and a status there."""
    question = _question_column(row)
    reply = reply_column(row)
    if not reply or (is_number(row[reply]) and question not in ("question", "problem")):
        return False
    try:
        return all(
            is_scalar(row[name]) or messages_in(row[name], name) for name in (question, reply)
        )
    except ValueError:  # The fault is reported when the row is read.
        return True
