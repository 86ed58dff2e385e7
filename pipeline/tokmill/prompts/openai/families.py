"""OpenAI's models and their framing constants, from rules.toml."""

import functools
import re
import tomllib
from importlib import resources
from typing import Any

import msgspec

from tokmill.bpe.model_names import base_model_name


class CallCosts(msgspec.Struct, frozen=True):
    call: int
    result: int
    parallel: int | None = None  # for the calls of one turn, if they are billed as one
    parallel_result: int | None = None  # for each result of such a turn, if they are not one list
    stored: int = 0  # more for a turn's only call, if its item has an `id`
    as_sent: bool = False  # the name has no namespace, and the arguments keep their spacing
    names_namespace: bool = False  # a result's name has the namespace too


class Family(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    encoding: str
    per_request: int
    per_message: int  # with its role
    per_reply: int = 0  # more for an assistant's text
    name_prefix: str
    per_name: int
    has_2023_functions: bool = False  # legacy `functions` are laid out the older way
    lists_definitions: bool = False  # tools stand apart, not in a namespace in the system message
    merged_tools: int
    chat_tools: int = 0
    responses_tools: int
    serial_responses_tools: int | None = None  # in its place, without parallel calls
    named_choice: int
    named_legacy_choice: int
    no_choice: int
    chat_calls: CallCosts
    responses_calls: CallCosts
    legacy_calls: CallCosts
    responses_format: int
    format_without_tools: bool  # the format's name is paid once more if there are no tools
    guesses: frozenset[str] = frozenset()


class Patches(msgspec.Struct, frozen=True):
    factor: float
    auto: tuple[int, int]
    low: tuple[int, int] | None = None
    high: tuple[int, int] | None = None
    original: tuple[int, int] | None = None
    extra: int = 0
    is_guess: bool = False


class OpenAiModel(msgspec.Struct, frozen=True):
    family: Family
    input_limit: int | None = None
    tiles: tuple[int, int] | None = None
    patches: Patches | None = None
    is_unconfirmed: bool = False  # its bills do not fit its family, or none has been seen


@functools.cache
def _models() -> list[tuple[re.Pattern[str], OpenAiModel]]:
    data = tomllib.loads((resources.files(__package__) / "rules.toml").read_text("utf-8"))
    families: dict[str, Any] = {}
    for name, own in data["families"].items():
        families[name] = families.get(own.pop("like", None), {}) | own
    return [
        (
            re.compile(entry["pattern"]),
            msgspec.convert(entry | {"family": families[entry["family"]]}, OpenAiModel),
        )
        for entry in data["models"]
    ]


@functools.lru_cache(maxsize=1024)
def openai_model(name: str) -> OpenAiModel | None:
    base = base_model_name(name)
    return next((model for pattern, model in _models() if pattern.match(base)), None)
