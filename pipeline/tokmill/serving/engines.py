"""The engines that serve drafters, and their versions. `--help` imports this, so it is light."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

VLLM, LLAMA_CPP, SGLANG = "vllm", "llama.cpp", "sglang"
TRANSFORMERS, NODE_LLAMA_CPP = "transformers", "node-llama-cpp"

Version = tuple[float, ...]
NEWEST: Version = (math.inf,)

# Each one's own spelling, and the newest version whose source was read.
_TITLES = {
    VLLM: ("vLLM", "0.36"),
    LLAMA_CPP: ("llama.cpp", ""),
    SGLANG: ("SGLang", ""),
    TRANSFORMERS: ("transformers", ""),
    NODE_LLAMA_CPP: ("node-llama-cpp", ""),
}
NAMES = tuple(_TITLES)
_VERSION = re.compile(r"[vb]?(\d{1,9}(?:\.\d{1,9})*)(?:\.?(?:rc|post|dev)\d*|\+.*)*")


class Engine(NamedTuple):
    name: str
    version: Version = NEWEST

    @property
    def title(self) -> str:
        title, newest = _TITLES[self.name]
        version = newest if self.version == NEWEST else ".".join(map(str, self.version))
        return f"{title} {version}".strip()


class Support(NamedTuple):
    """The versions of an engine that run a drafter, and the keys that they give no flag for."""

    engine: str
    since: Version = ()
    through: Version = NEWEST  # with its patch releases
    fixed_keys: Mapping[str, Any] = {}

    def covers(self, engine: Engine) -> bool:
        is_between = self.since <= engine.version and (
            engine.version[: len(self.through)] <= self.through
        )
        return engine.name == self.engine and is_between


# llama.cpp's versions are build numbers. Earlier builds have other flags, and no chains.
FIRST_BUILD: Version = (9222,)


def parse_engine(spelt: str) -> Engine:
    """`NAME` or `NAME@VERSION`. The ValueError completes "--engine ..."."""
    name, has_version, version = (part.strip() for part in spelt.lower().partition("@"))
    by_letters = {re.sub(r"\W", "", known): known for known in NAMES}
    if not (known := by_letters.get(re.sub(r"[\W_]", "", name))):
        raise ValueError(f"must be one of {', '.join(NAMES)}, not {name!r}")
    if not has_version:
        return Engine(known)
    if not (match := _VERSION.fullmatch(version)):
        raise ValueError(f"takes a version such as vllm@0.19 or llama.cpp@9222, not {version!r}")
    return Engine(known, tuple(map(int, match[1].split("."))))
