"""This module checks from outside that nothing of a conversation vanishes.

It makes conversations in which each place has a word of its own, and then looks for those words in
the decoded ids and labels. A word's first letter says what must become of it.
"""

import itertools
import json
import random
import re
from collections import Counter

import tokmill
from tests.files import write_jsonl
from tests.training.models import write_model

LEARNT = "L"  # It is in the labels.
PROMPT = "P"  # It is in the ids, and not in the labels.
THOUGHT = "R"  # It is in the labels, or else its loss is noted.
MASKED_THOUGHT = "H"  # It is not in the labels, and a loss is noted.
TOOL = "T"  # It is in the ids and not in the labels, or else its loss is noted.
NAME = "N"  # It is in the ids, or else its loss is noted.
UNKNOWN = "U"  # It is in the ids.

_WORD = re.compile(r"zq[A-Z]\d+x")
_SPECIAL_TOKEN = re.compile(r"<[|｜][^<>\s'\"]+>|<[^<>\s'\"]+\|>|<\w+_of_\w+>|\[/?[A-Z_]+\]")
_MASKS = ({"weight": 0}, {"train": False}, {"loss_mask": 0}, {"loss": False}, {"masked": True})
_AWKWARD = ("", "", "", ' "é"\\', "\n\nline", " <b>&</b>", " 42")
_NOTES = {
    THOUGHT: "reasoning_left_out",
    MASKED_THOUGHT: "reasoning_left_out",
    NAME: "names_left_out",
}


class Maker:
    """A maker gives conversations that have a few random traits each."""

    def __init__(self, seed):
        self._rng = random.Random(seed)
        self._numbers = itertools.count()

    def row(self):
        traits = (
            *("system", "late system", "parts", "reasoning", "think tags", "name", "mask"),
            *("part mask", "offsets", "unused tool", "call", "call", "call", "two calls"),
            *("text beside call", "call mask", "unknown role", "unknown key", "unknown part"),
            *("developer", "two questions", "json arguments"),
        )
        self._traits = set(self._rng.sample(traits, self._rng.randint(0, 3)))
        self._tools = []
        messages = []
        if "system" in self._traits:
            messages.append(self._prompt("system"))
        elif "developer" in self._traits:
            messages.append(self._prompt("developer"))
        for number in range(self._rng.randint(1, 3)):
            messages += self._exchange(number)
        messages[-1] = self._reply(can_be_masked=False)  # Each row has something to learn.
        if "unused tool" in self._traits:
            self._tool()
        return {"messages": messages, "tools": self._tools, "traits": sorted(self._traits)}

    def _has(self, trait):
        return trait in self._traits and self._rng.random() < 0.7

    def _word(self, fate):
        return f"zq{fate}{next(self._numbers)}x"

    def _text(self, fate):
        return f"{self._word(fate)}{self._rng.choice(_AWKWARD)} {self._word(fate)}"

    def _content(self, fate):
        if self._has("parts"):
            return [{"type": "text", "text": self._text(fate)} for _ in range(2)]
        return self._text(fate)

    def _prompt(self, role):
        message = {"role": role, "content": self._content(PROMPT)}
        if role == "user" and self._has("name"):
            message["name"] = self._word(NAME)
        if self._has("unknown key"):
            message["remark"] = self._word(UNKNOWN)
        if role == "user" and self._has("unknown part"):
            unknown = {"type": "quote", "quote": self._word(PROMPT)}
            message["content"] = [{"type": "text", "text": self._text(PROMPT)}, unknown]
        return message

    def _exchange(self, number):
        messages = [self._prompt("user")]
        if number and self._has("late system"):
            messages.insert(0, self._prompt("system"))
        if self._has("two questions"):
            messages.append(self._prompt("user"))
        if self._has("unknown role"):
            messages.append(self._prompt("critic"))
        if any(map(self._has, ("call", "two calls", "text beside call", "call mask"))):
            for _ in range(self._rng.randint(1, 2)):
                messages += self._calling()
        return [*messages, self._reply(can_be_masked=True)]

    def _reply(self, can_be_masked):
        if can_be_masked and self._has("mask"):
            masked = {"role": "assistant", "content": self._content(PROMPT)}
            return masked | self._rng.choice(_MASKS) | self._reasoning(MASKED_THOUGHT)
        reply = {"role": "assistant", "content": self._content(LEARNT)} | self._reasoning(THOUGHT)
        if self._has("part mask"):
            hidden = {"type": "text", "text": f" {self._text(PROMPT)}"} | self._rng.choice(_MASKS)
            shown = {"type": "text", "text": f" {self._text(LEARNT)}"}
            reply["content"] = self._rng.sample([hidden, shown], 2)
        elif self._has("offsets"):
            learnt = self._text(LEARNT)
            reply["content"] = f"{learnt} {self._text(PROMPT)}"
            detail = {"begin_offset": 0, "end_offset": len(learnt) - 1, "train": True}
            reply["train_detail"] = [detail]
        elif "reasoning_content" not in reply and self._has("think tags"):
            reply["content"] = f"<think>\n{self._text(THOUGHT)}\n</think>\n\n{self._text(LEARNT)}"
        return reply

    def _reasoning(self, fate):
        return {"reasoning_content": self._text(fate)} if self._has("reasoning") else {}

    def _tool(self):
        name = f"tool{len(self._tools)}"
        city = {"type": "string", "description": self._word(TOOL)}
        parameters = {"type": "object", "properties": {"city": city}, "required": ["city"]}
        function = {"name": name, "description": self._word(TOOL), "parameters": parameters}
        self._tools.append({"type": "function", "function": function})
        return name

    def _calling(self):
        name = self._tool()
        has_text = self._has("text beside call")
        masks_call = has_text and self._has("call mask")
        calls = []
        results = []
        for _ in range(2 if self._has("two calls") else 1):
            arguments = {"city": self._word(PROMPT if masks_call else LEARNT)}
            if self._has("json arguments"):
                arguments = json.dumps(arguments)
            call_id = f"{next(self._numbers):09}"
            function = {"name": name, "arguments": arguments}
            call = {"id": call_id, "type": "function", "function": function}
            calls.append(call | {"train": False} if masks_call else call)
            result = {"role": "tool", "tool_call_id": call_id, "name": name}
            results.append(result | {"content": self._text(PROMPT)})
        content = self._text(LEARNT) if has_text else ""
        message = {"role": "assistant", "content": content, "tool_calls": calls}
        return [message | self._reasoning(THOUGHT), *results]


def model_with(template, folder):
    """Write a small model that has this template, and the special tokens that it writes."""
    return write_model(folder, template, sorted(set(_SPECIAL_TOKEN.findall(template))))


def check(model, workplace, count, seed=0, **options):
    """Tokenize some conversations, and assert the law. Return their fates, and the refused rows."""
    maker = Maker(seed)
    rows = [maker.row() for _ in range(count)]
    path = write_jsonl(workplace / "marked.jsonl", rows)
    result = tokmill.tokenize(path, tokenizer=model, on_bad_row="skip", **options)
    encoding = tokmill.load_encoding(model)

    fates = Counter()
    refused = []
    notes = Counter()
    for number, made in itertools.groupby(result.rows.to_pylist(), lambda row: row["_row"]):
        sequences = list(made)
        if sequences[0]["_status"] == "rejected":
            fates["refused"] += 1
            refused.append(rows[number])
            continue
        written = set()
        learnt = Counter()
        for sequence in sequences:
            written.update(_WORD.findall(encoding.decode(sequence["input_ids"])))
            labels = [label for label in sequence["labels"] if label >= 0]
            learnt.update(_WORD.findall(encoding.decode(labels)))
        lost = _check_words(rows[number], written, learnt)
        fates["noted" if lost else "whole"] += 1
        notes.update({_NOTES.get(fate, "tools") for fate in lost})

    found = result.summary["notes"]
    assert notes["tools"] <= found.get("tools_left_out", 0) + found.get("tool_details_left_out", 0)
    assert notes["names_left_out"] <= found.get("names_left_out", 0)
    if options.get("turns") != "all":
        assert notes["reasoning_left_out"] == found.get("reasoning_left_out", 0)
    return fates, refused


def _check_words(row, written, learnt):
    """Assert what became of each word of a row. Return the fates of those that were lost."""
    lost = set()
    for word in _WORD.findall(json.dumps(row)):
        fate = word[2]
        if word not in written:
            assert fate in (THOUGHT, MASKED_THOUGHT, TOOL, NAME), f"{word} is lost from {row}"
            lost.add(fate)
        elif fate in (LEARNT, THOUGHT):
            assert learnt[word] == 1, f"{word} is learnt {learnt[word]} times in {row}"
        elif fate != UNKNOWN:
            assert not learnt[word], f"{word} is learnt in {row}"
    return lost
