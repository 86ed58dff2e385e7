"""This module names the engines that serve drafters, and their versions.

`--help` imports it, so it imports nothing heavy.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

VLLM = "vllm"
LLAMA_CPP = "llama.cpp"
SGLANG = "sglang"
TRANSFORMERS = "transformers"
NODE_LLAMA_CPP = "node-llama-cpp"

Version = tuple[float, ...]
NEWEST: Version = (math.inf,)

# llama.cpp's versions are build numbers. Builds before this one have other flags, and no chains.
FIRST_BUILD: Version = (9222,)
SECOND_BUILD: Version = (9223,)  # From here on, every build gets the newest rules.

_TITLES = {  # Each engine spells its own name this way.
    VLLM: "vLLM",
    LLAMA_CPP: "llama.cpp",
    SGLANG: "SGLang",
    TRANSFORMERS: "transformers",
    NODE_LLAMA_CPP: "node-llama-cpp",
}
NAMES = tuple(_TITLES)
# A title gives these numbers for NEWEST. Each is the newest version whose source was read.
_NEWEST_NUMBERS = {VLLM: "0.36"}
_VERSION = re.compile(r"[vb]?(?P<numbers>\d{1,9}(?:\.\d{1,9})*)(?:\.?(?:rc|post|dev)\d*|\+.*)*")


class Engine(NamedTuple):
    """This is one version of a serving engine."""

    name: str
    version: Version = NEWEST

    @property
    def title(self) -> str:
        if self.version == NEWEST:
            number = _NEWEST_NUMBERS.get(self.name, "")
        else:
            number = ".".join(map(str, self.version))
        return f"{_TITLES[self.name]} {number}".strip()


class Support(NamedTuple):
    """This is a range of one engine's versions that run a drafter."""

    engine: str
    since: Version = ()
    through: Version = NEWEST  # Its patch releases are included.
    fixed_keys: Mapping[str, Any] = {}  # the values of the keys that have no flag in these versions

    def covers(self, engine: Engine) -> bool:
        if engine.name != self.engine:
            return False
        without_patch = engine.version[: len(self.through)]
        return self.since <= engine.version and without_patch <= self.through


def parse_engine(text: str) -> Engine:
    """Read `NAME` or `NAME@VERSION`. A ValueError's message goes after "--engine"."""
    given_name, at_sign, version = (part.strip() for part in text.lower().partition("@"))
    names_by_letters = {_letters_of(name): name for name in NAMES}
    name = names_by_letters.get(_letters_of(given_name))
    if name is None:
        raise ValueError(f"must be one of {', '.join(NAMES)}, not {given_name!r}")
    if not at_sign:
        return Engine(name)
    match = _VERSION.fullmatch(version)
    if not match:
        raise ValueError(f"takes a version such as vllm@0.19 or llama.cpp@9222, not {version!r}")
    numbers = match["numbers"].split(".")
    return Engine(name, tuple(map(int, numbers)))


def _letters_of(name: str) -> str:
    """Drop the punctuation, so that `llama-cpp` and `llamacpp` both mean `llama.cpp`."""
    return re.sub(r"[\W_]", "", name)
