"""These files read training sets that spread a conversation over columns.

This one has what their layouts share. A function whose name starts with `take` removes from the row
the columns that it reads, so that what is left shows whether any text was passed over.
"""

from typing import Any

from tokmill.calls.content.conversations import read_messages
from tokmill.calls.content.requests import SYSTEM_ROLES, text_of
from tokmill.calls.json_values import Object, is_list, parsed_cell, parsed_if_cell, shown
from tokmill.calls.text_columns import beside, replies
from tokmill.calls.text_columns.cells import as_text, is_number, is_scalar, messages_in, turns
from tokmill.calls.text_columns.unread import fault_of, is_among, unread_column

QUESTIONS = ("question", "query", "problem", "input", "inputs")
SUBJECTS = ("input", "context")  # These have what a task or a question is about.
CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred_output")
REJECTED = ("rejected", "rejected_messages", "rejected_response", "non_preferred_output")
SIGNS_OF_A_PAIR = (*CHOSEN, *REJECTED[1:])

_PROMPTS = ("prompt", "instruction", *QUESTIONS)
# The trainers do not agree on where these go in a prompt, so they are never read.
_OTHER_PIECES = ("choices", "options", "passage", "article")
# Nor are these, which axolotl's layouts add to a reply, each with a wording of its own.
_PIECES_OF_A_REPLY = ("explanation", "reflection", "corrected", "critiques")
# In a row with no reply, these stand for it.
_OTHER_REPLIES = ("completions", "responses", "answers", "revision")
# Every layout looks at all of these.
TEXT_COLUMNS = (
    *(*_PROMPTS, *SUBJECTS, "history", "tool_calls", *_OTHER_PIECES, *beside.SYSTEMS),
    *(*replies.REPLIES, *_OTHER_REPLIES, *_PIECES_OF_A_REPLY, *replies.THOUGHTS),
    *(*CHOSEN, *REJECTED),
)
# No figure in these is spend. In the others, an object is still searched for usage.
SAID_COLUMNS = (
    *("prompt", "instruction", "question", *SUBJECTS, "history", "completion", "output"),
    *(*CHOSEN, *REJECTED, "messages", "conversations", "contents"),
)


def take_instruction(row: Object) -> list[Object]:
    """Return the turns of `history`, and then the user's: the instruction, a newline, the input."""
    messages = _history(row.pop("history", None))
    texts = [as_text(row.pop(name), name) for name in ("instruction", *SUBJECTS) if name in row]
    return [*messages, {"role": "user", "content": "\n".join(filter(None, texts))}]


def take_prompt(row: Object, column: str, *, has_reply: bool = True) -> list[Object]:
    """Read a prompt as `take_instruction` does, but add nothing that it has in it already.

    As in the trainers, the replies in `history` are learned, and those in the prompt are not,
    unless the prompt is all that the row has.
    """
    value = row.pop(column, None)
    prompt = turns(value, column, "user")
    if has_reply:
        prompt = not_trained_on(prompt)
    for name in SUBJECTS:
        if name in row and _is_subject(row, name) and _is_plain_question(prompt, value):
            subject = as_text(row.pop(name), name)
            if subject.strip() not in prompt[0]["content"]:
                prompt = [{"role": "user", "content": f"{prompt[0]['content']}\n{subject}"}]
    if not is_list(row.get("history")) or is_among(row["history"], prompt):
        return prompt
    start = 1 if prompt and prompt[0]["role"] in SYSTEM_ROLES else 0
    return [*prompt[:start], *_history(row.pop("history")), *prompt[start:]]


def _is_subject(row: Object, name: str) -> bool:
    """An input such as `[1, 2]` is text, but such a context is a list, as Ollama's ids are."""
    value = row[name]
    if is_number(value) and "model" in row:  # In a log it is a count.
        return False
    return is_scalar(parsed_if_cell(value) if name == "context" else value)


def _is_plain_question(prompt: list[Object], value: Any) -> bool:
    return len(prompt) == 1 and is_scalar(value) and not messages_in(value, "the prompt")


def not_trained_on(messages: list[Object]) -> list[Object]:
    """Give the assistant's turns a `weight` of 0, which is OpenAI's mark for no training."""
    return [
        message | {"weight": 0} if message["role"] == "assistant" else message
        for message in messages
    ]


def unread_in(rest: Object, messages: list[Object], *, is_pair: bool) -> str | None:
    """Say which column of those that a layout has left has text that its conversation lacks."""
    names = [name for name in _PROMPTS if name in rest and not _is_rendered(rest[name], messages)]
    names += ("context", "history", "tool_calls")
    names += (name for name in _OTHER_PIECES if name in rest and not _are_objects(rest[name]))
    if messages[-1]["role"] != "assistant":
        names += (*replies.REPLIES, *_OTHER_REPLIES)
    elif not is_pair:
        names += (*replies.PLAIN_REPLIES, *_PIECES_OF_A_REPLY, replies.thought_column(rest))
    if replies.has_body(rest, "response"):
        names = [name for name in names if name != "response"]
    name = unread_column(rest, names, messages)
    return fault_of(name, "has text that is in neither the prompt nor the reply") if name else None


def _is_rendered(value: Any, messages: list[Object]) -> bool:
    """Tell whether a cell has the user's words inside the wording of some template."""
    questions = [text_of(message) for message in messages if message["role"] == "user"]
    if not (questions and isinstance(value, str)):
        return False
    return all(line.strip() in value for line in questions[-1].splitlines())


def _are_objects(value: Any) -> bool:
    """A response's `choices` are objects, and a question's are texts."""
    items = parsed_if_cell(value)
    return isinstance(items, list) and all(isinstance(item, dict) for item in items)


def _history(value: Any) -> list[Object]:
    history = parsed_cell(value, "history", [])
    if isinstance(history, list) and history and isinstance(history[0], dict):
        return read_messages(history)
    if not (isinstance(history, list) and all(map(_is_pair, history))):
        raise ValueError(f"history is not a list of [question, answer] pairs but {shown(history)}")
    messages = []
    for question, answer in history:
        messages.append({"role": "user", "content": as_text(question, "history")})
        messages.append({"role": "assistant", "content": as_text(answer, "history")})
    return messages


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2
