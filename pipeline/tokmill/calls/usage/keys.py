"""The meaning of a key of a usage block, as keys.toml gives it."""

import functools
import re
import tomllib
from importlib import resources
from typing import Literal, NamedTuple

_TABLE = tomllib.loads((resources.files(__package__) / "keys.toml").read_text("utf-8"))
_MEANINGS = {
    key: (meaning, kind == "whole_numbers")
    for kind in ("whole_numbers", "fractions")
    for meaning, keys in _TABLE[kind].items()
    for key in keys
}
_HARMLESS = re.compile("|".join(f"(?:{pattern})" for pattern in _TABLE["harmless"]))
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])| ")
_INPUT_DETAILS = re.compile(r"^((prompt|input)_tokens?_details|input_tokens_by_modality)\.")
_OUTPUT_DETAILS = re.compile(
    r"^((completion|output|candidates|response)_tokens?_details|output_tokens_by_modality)\."
)


class Key(NamedTuple):
    name: str  # as keys.toml spells it
    meaning: str | None
    is_whole: bool
    is_harmless: bool
    is_label: bool
    cache_is: Literal["inside", "beside"] | None


@functools.lru_cache(maxsize=4096)
def key_of(path: str) -> Key:
    name = _WORD_START.sub("_", path.strip()).lower()
    name = _OUTPUT_DETAILS.sub("out.", _INPUT_DETAILS.sub("in.", name))
    meaning, is_whole = _MEANINGS.get(name, (None, False))
    cache_is: Literal["inside", "beside"] | None = None
    if meaning and meaning.startswith("cache_"):
        cache_is = "beside" if re.fullmatch(_TABLE["says_beside"], name) else None
        cache_is = "inside" if re.fullmatch(_TABLE["says_inside"], name) else cache_is
    is_harmless = not meaning and bool(_HARMLESS.fullmatch(name))
    return Key(name, meaning, is_whole, is_harmless, name in _TABLE["labels"], cache_is)
