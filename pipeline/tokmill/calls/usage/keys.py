"""This module looks up what a key of a usage block means, in keys.toml."""

import functools
import re
import tomllib
from importlib import resources
from typing import Literal, NamedTuple

# Either gives the prompt's tokens. `prompt` includes the cache, and `input` may or may not.
PROMPT_MEANINGS = ("prompt", "input")

CachePosition = Literal["inside", "beside", "always beside"]

_TABLE = tomllib.loads((resources.files(__package__) / "keys.toml").read_text("utf-8"))
_HARMLESS = re.compile("|".join(f"(?:{pattern})" for pattern in _TABLE["harmless"]))
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])| ")
_INPUT_DETAILS = re.compile(r"^((prompt|input)_tokens?_details|input_tokens_by_modality)\.")
_OUTPUT_DETAILS = re.compile(
    r"^((completion|output|candidates|response)_tokens?_details|output_tokens_by_modality)\."
)


def _meanings_by_key(section: str) -> dict[str, str]:
    return {key: meaning for meaning, keys in _TABLE[section].items() for key in keys}


_WHOLE_NUMBERS = _meanings_by_key("whole_numbers")
_FRACTIONS = _meanings_by_key("fractions")


class Key(NamedTuple):
    name: str  # as keys.toml writes it
    meaning: str | None
    is_whole: bool  # its figure must be a whole number
    is_harmless: bool  # its figure repeats another, or has no price
    is_label: bool  # its value is text that decides the rates
    cache_is: CachePosition | None  # what the key shows of where the cache is, relative to `input`


@functools.lru_cache(maxsize=4096)
def key_of(path: str) -> Key:
    """Look up a path within a usage block, in snake case or in camel case."""
    name = _WORD_START.sub("_", path.strip()).lower()
    name = _INPUT_DETAILS.sub("in.", name)
    name = _OUTPUT_DETAILS.sub("out.", name)
    meaning = _WHOLE_NUMBERS.get(name) or _FRACTIONS.get(name)
    return Key(
        name=name,
        meaning=meaning,
        is_whole=name in _WHOLE_NUMBERS,
        is_harmless=not meaning and bool(_HARMLESS.fullmatch(name)),
        is_label=name in _TABLE["labels"],
        cache_is=_cache_position(name, meaning),
    )


@functools.cache
def neutral_key(meaning: str) -> str:
    """Return a key with this meaning whose name does not say where the cache is."""
    names = _TABLE["whole_numbers"].get(meaning) or _TABLE["fractions"][meaning]
    return str(next(name for name in names if not key_of(name).cache_is))


def _cache_position(name: str, meaning: str | None) -> CachePosition | None:
    if not (meaning and meaning.startswith("cache_")):
        return None
    if re.fullmatch(_TABLE["says_inside"], name):
        return "inside"
    if re.fullmatch(_TABLE["says_beside"], name):
        return "beside"
    if re.fullmatch(_TABLE["says_always_beside"], name):
        return "always beside"
    return None
