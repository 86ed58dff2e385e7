"""A `prompt` and its `completion`, as text or as messages, which is how TRL has them."""

from tokmill.calls.json_values import Object
from tokmill.calls.shape import Dataset
from tokmill.calls.shapes.datasets import listed, turns, unlearnt


class PromptCompletion(Dataset):
    name = "prompt-completion"
    identifying_columns = (("prompt",),)
    other_columns = ("completion", "output", "label", "chosen", "instruction")
    named_by = ("completion",)

    def recognises(self, row: Object) -> bool:
        """A Responses body has a `prompt` too, which is an object, and a table may count one."""
        is_other = {"chosen", "instruction"} & row.keys() or {"input", "model"} <= row.keys()
        prompt = row["prompt"]
        is_said = isinstance(prompt, str) or (
            isinstance(prompt, list) and any(isinstance(one, dict) for one in prompt)
        )
        return is_said and not is_other and self.is_meant(row)

    def conversations(self, row: Object) -> list[list[Object]]:
        prompt, name = turns(row, "prompt", "user"), self.reply_column(row)
        if not prompt:
            raise ValueError("the prompt has no messages")
        if not (reply := turns(row, name, "assistant")):
            return [prompt]
        if str(row.get("label")).lower() == "false":  # KTO's mark of a bad reply
            reply = unlearnt(reply)
        if prompt[-1]["role"] == "assistant" and not listed(row[name]):
            raise ValueError(f"the prompt ends with the assistant's turn, and {name} is more text")
        return [unlearnt(prompt) + reply]
