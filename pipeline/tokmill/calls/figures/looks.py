"""This module tells from a number's path whether it looks like tokens or like money.

It knows no shape, so it also finds the figures of tools that do not exist yet.
"""

import enum
import functools
import re
import tomllib
from importlib import resources

from tokmill.calls.usage.keys import key_of


class Unit(enum.Enum):
    TOKENS = enum.auto()
    DOLLARS = enum.auto()


_TABLE = tomllib.loads((resources.files(__package__) / "words.toml").read_text("utf-8"))
_WORDS = {name: frozenset(words) for name, words in _TABLE["words"].items()}
_SAID = re.compile(rf"\.(?:{'|'.join(_TABLE['said'])})(?:[.\[]|$)", re.IGNORECASE)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")
_HASH = re.compile(r"\b[0-9a-f][0-9a-f-]{15,}\b")  # A key may be one, and spell `fee` by chance.
# OpenTelemetry wraps each value in an object whose key names its type.
_WRAPPER = re.compile(r"\[\]|\.(?:int|double|string|array|kvlist)_?[vV]alue(?:\.values)?\b")
_MEANINGS_OF_TOKENS = ("prompt", "input", "completion", "cache_", "reasoning", "thoughts")


def plain_path(path: str) -> str:
    """Return a path of the search as users and shapes write it: only keys, with dots between."""
    return _WRAPPER.sub("", path).removeprefix(".")


def is_said(path: str) -> bool:
    """Tell whether a path leads into a message's content, or into a tool's call or definition."""
    said = _SAID.search(path)
    return bool(said and not names_a_unit(path[: said.start()]))


def names_a_unit(path: str) -> bool:
    """Tell whether any key of a path has a word for tokens or for money."""
    return _unit_of_words(_words_of(path)) is not None


@functools.lru_cache(maxsize=1 << 14)
def unit_of(path: str) -> Unit | None:
    """Return what the number at a path of the search seems to count, if it is a figure at all."""
    if is_said(path):
        return None
    *parents, key = plain_path(path).split(".")
    if any("_".join(_words_of(parent)) in _WORDS["parents_of_no_figure"] for parent in parents):
        return None
    unit = _unit_of_keys(parents, key)
    is_list_of_ids = unit is Unit.TOKENS and path.endswith("[]")
    return None if is_list_of_ids else unit


def _unit_of_keys(parents: list[str], key: str) -> Unit | None:
    """The key itself decides, or else the nearest parent that names tokens or money."""
    words = _words_of(key)
    if not _WORDS["no_amount"].isdisjoint(words):
        return None
    if unit := _unit_of_words(words):
        return None if _is_one_token(words) else unit

    for parent in map(_words_of, reversed(parents)):
        if unit := _unit_of_words(parent):
            is_amount = _WORDS["no_amount"].isdisjoint(parent)
            return unit if is_amount and _WORDS["no_part"].isdisjoint(words) else None

    # A dataset's column may well be named `input`, but a number inside an object is a count.
    if parents or len(words) > 1:
        meaning = key_of(key).meaning or ""
        if meaning.startswith(_MEANINGS_OF_TOKENS) or (parents and key in ("prompt", "completion")):
            return Unit.TOKENS
    return None


def _words_of(key: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(_HASH.sub("", key))]


def _unit_of_words(words: list[str]) -> Unit | None:
    if not _WORDS["money"].isdisjoint(words):
        return Unit.DOLLARS
    if not _WORDS["tokens"].isdisjoint(words) or any(word.endswith("tokens") for word in words):
        return Unit.TOKENS
    return None


def _is_one_token(words: list[str]) -> bool:
    """Tell a key such as `access_token` or `eos_token` from one such as `input_token`."""
    return words[-1] == "token" and _WORDS["kinds_of_token"].isdisjoint(words)
