"""This module reads a `prompt` and its `completion`, as text or as messages, as TRL has them."""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import SIGNS_OF_A_PAIR, TEXT_COLUMNS, take_prompt
from tokmill.calls.text_columns.cells import messages_in
from tokmill.calls.text_columns.replies import reply_column, take_reply


class PromptCompletion(Dataset):
    name = "prompt-completion"
    identifying_columns = (("prompt",),)
    other_columns = TEXT_COLUMNS
    named_by = ("completion",)

    def recognises(self, row: Object) -> bool:
        is_responses_body = "input" in row and "model" in row and "completion" not in row
        if is_responses_body or not row.keys().isdisjoint(("instruction", *SIGNS_OF_A_PAIR)):
            return False
        # The `prompt` of a Responses body is an object, and that of a table may be a count.
        prompt = row["prompt"]
        has_messages = isinstance(prompt, list) and any(isinstance(item, dict) for item in prompt)
        return (isinstance(prompt, str) or has_messages) and self.is_meant(row)

    def take_conversations(self, row: Object) -> list[list[Object]]:
        return [take_exchange(row, "prompt", reply_column(row))]


def take_exchange(row: Object, prompt_column: str, column: str) -> list[Object]:
    """Return the prompt in one column, followed by the reply in the other."""
    prompt = take_prompt(row, prompt_column, has_reply=bool(column))
    if not prompt:
        raise ValueError("the prompt has no messages")
    value = row.get(column)
    reply = take_reply(row, column)
    if not reply:
        return prompt
    if prompt[-1]["role"] == "assistant" and not messages_in(value, column):
        raise ValueError(
            f"the prompt ends with the assistant's turn, so the text in {column} would be a "
            "second turn of the assistant. Join the two, or end the prompt with the user's turn"
        )
    return prompt + reply
