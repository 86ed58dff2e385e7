"""This module reads a `prompt` and its `completion`, as text or as messages, as TRL has them."""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import messages_in, not_trained_on, turns


class PromptCompletion(Dataset):
    name = "prompt-completion"
    identifying_columns = (("prompt",),)
    other_columns = ("completion", "output", "label", "chosen", "instruction")
    named_by = ("completion",)

    def recognises(self, row: Object) -> bool:
        is_responses_body = "input" in row and "model" in row
        if is_responses_body or "chosen" in row or "instruction" in row:
            return False
        # The `prompt` of a Responses body is an object, and that of a table may be a count.
        prompt = row["prompt"]
        has_messages = isinstance(prompt, list) and any(isinstance(item, dict) for item in prompt)
        return (isinstance(prompt, str) or has_messages) and self.is_meant(row)

    def conversations(self, row: Object) -> list[list[Object]]:
        prompt = turns(row, "prompt", "user")
        if not prompt:
            raise ValueError("the prompt has no messages")
        column = self.reply_column(row)
        reply = turns(row, column, "assistant")
        if not reply:
            return [prompt]
        if str(row.get("label")).lower() == "false":  # KTO's mark of a bad reply
            reply = not_trained_on(reply)
        if prompt[-1]["role"] == "assistant" and not messages_in(row[column]):
            raise ValueError(
                f"the prompt ends with the assistant's turn, so the text in {column} would be a "
                "second turn of the assistant. Join the two, or end the prompt with the user's turn"
            )
        return [not_trained_on(prompt) + reply]
