"""This module reads OpenAI's models from rules.toml. A *family* of models shares its framing.

Every number is a count of tokens, unless it says otherwise. "Chat" is the Chat Completions API.
"""

import functools
import re
import tomllib
from importlib import resources
from typing import Any

import msgspec

from tokmill.bpe.model_names import base_model_name


class CallFraming(msgspec.Struct, frozen=True):
    """This says how one API frames tool calls and their results."""

    call: int  # for each call
    result: int  # for each result
    # If this is given, the calls of one turn are billed as a single call with this framing.
    parallel: int | None = None
    # If this is given, each result of such a turn has this framing. If not, they form one list.
    parallel_result: int | None = None
    stored: int = 0  # more for a turn's only call, if its item has an `id`
    as_sent: bool = False  # a call's name has no namespace, and its arguments keep their spacing
    names_namespace: bool = False  # a result's name has the namespace too


class Family(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    encoding: str

    # Messages
    per_request: int
    per_message: int  # this includes the role
    per_reply: int = 0  # more for an assistant's text
    name_prefix: str  # the text that stands before a message's `name`
    per_name: int

    # Tool definitions
    has_2023_functions: bool = False  # legacy `functions` are laid out the older way
    lists_definitions: bool = False  # tools stand apart, not in a namespace in the system message
    merged_tools: int  # in Chat, where tools join the system message
    chat_tools: int = 0  # in Chat, where tools stand apart
    responses_tools: int
    serial_responses_tools: int | None = None  # replaces responses_tools without parallel calls

    # `tool_choice`. Where naming a function has no framing, the name is free too.
    named_choice: int
    named_legacy_choice: int  # for the legacy `function_call`
    no_choice: int  # for "none"

    # Tool calls and their results
    chat_calls: CallFraming
    responses_calls: CallFraming
    legacy_calls: CallFraming

    # Response formats
    responses_format: int
    format_without_tools: bool  # in Chat, the format's name is paid once more if there are no tools

    guesses: frozenset[str] = frozenset()  # the features that no bill has confirmed


class Patches(msgspec.Struct, frozen=True):
    """This is the rule of a model that bills an image by its patches of 32 by 32 pixels."""

    factor: float  # tokens for each patch
    # Each level of detail has the longest side in pixels, and the most patches.
    auto: tuple[int, int]
    low: tuple[int, int] | None = None
    high: tuple[int, int] | None = None
    original: tuple[int, int] | None = None
    extra: int = 0  # for each image
    is_guess: bool = False


class OpenAiModel(msgspec.Struct, frozen=True):
    family: Family
    input_limit: int | None = None
    tiles: tuple[int, int] | None = None  # for each image, and for each of its tiles
    patches: Patches | None = None
    is_unconfirmed: bool = False  # its bills do not fit its family, or none has been seen


@functools.lru_cache(maxsize=1024)
def openai_model(name: str) -> OpenAiModel | None:
    """Return the rules for one of OpenAI's hosted models, or None for any other name."""
    base_name = base_model_name(name)
    for pattern, model in _models():
        if pattern.match(base_name):
            return model
    return None


@functools.cache
def _models() -> list[tuple[re.Pattern[str], OpenAiModel]]:
    rules = tomllib.loads((resources.files(__package__) / "rules.toml").read_text("utf-8"))
    families: dict[str, dict[str, Any]] = {}
    for name, settings in rules["families"].items():
        parent = settings.pop("like", None)
        inherited = families[parent] if parent else {}
        families[name] = inherited | settings

    models = []
    for entry in rules["models"]:
        fields = entry | {"family": families[entry["family"]]}
        models.append((re.compile(entry["pattern"]), msgspec.convert(fields, OpenAiModel)))
    return models
