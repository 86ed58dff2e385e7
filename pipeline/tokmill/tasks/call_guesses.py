"""When no column of calls is found, this module guesses the flags that would name one."""

import contextlib
from collections.abc import Sequence
from typing import Any

from tokmill.inputs.json_text import parse_json
from tokmill.runner.command_line import Changes, values_as_text
from tokmill.runner.options import RunOptions
from tokmill.runner.required_columns import Examples

_EXAMPLE_MODEL = "gpt-4o"
_KEYS_OF_MESSAGES = {"role", "from"}
_KEYS_OF_REQUESTS = {"messages", "contents"}


def guess_for_calls(options: RunOptions, examples: Examples) -> Changes | None:
    """Look for conversations or requests, then for usage, and then for prompts and completions."""
    declared = options.declared()
    parsed = {name: _parsed(example) for name, example in examples.items()}
    conversations = [name for name, value in parsed.items() if _is_conversation(value)]
    usages = [name for name, value in parsed.items() if _is_usage(value)]
    texts = [name for name, value in parsed.items() if isinstance(value, str) and name != "model"]

    changes: dict[str, Sequence[str]] = {"column": []}
    if conversations:
        changes["column"] = conversations[:1]
    elif usages and "usage_column" in declared:
        changes["usage_column"] = usages[:1]
    elif len(texts) >= 2 and "map" in declared:
        two_longest = sorted(texts, key=lambda name: len(parsed[name]))[-2:]
        prompt, completion = sorted(two_longest, key=texts.index)
        mapped = values_as_text(options, "map")
        changes["map"] = [*mapped, f"prompt={prompt}", f"completion={completion}"]
    elif len(texts) == 1 and "labels" in declared:  # Plain documents need no labels.
        return {"labels": [], "column": texts}
    else:
        return None

    chosen = parsed[conversations[0]] if conversations else None
    names_a_model = "model" in examples or (isinstance(chosen, dict) and "model" in chosen)
    if not names_a_model and _needs_a_model(options):
        changes["model"] = [_EXAMPLE_MODEL]
    return changes


def _parsed(example: Any) -> Any:
    """Return the list or object that JSON text holds, or else the example itself."""
    if isinstance(example, str) and example.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            return parse_json(example)
    return example


def _is_conversation(value: Any) -> bool:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return not _KEYS_OF_MESSAGES.isdisjoint(value[0])
    return isinstance(value, dict) and not _KEYS_OF_REQUESTS.isdisjoint(value)


def _is_usage(value: Any) -> bool:
    return isinstance(value, dict) and any("token" in str(key).lower() for key in value)


def _needs_a_model(options: RunOptions) -> bool:
    """Say whether the job takes `--model`, and has neither that nor a tokenizer to count with."""
    if "model" not in options.declared():
        return False
    return not (getattr(options, "model", None) or getattr(options, "tokenizer", None))
