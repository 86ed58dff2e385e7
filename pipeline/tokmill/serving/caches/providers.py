"""These are each provider's rules for what it caches of a request, and for how long.

All times are in microseconds.
"""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tokmill.bpe.model_names import base_model_name
from tokmill.calls.content.requests import Request
from tokmill.calls.content.schemas import as_schema
from tokmill.calls.json_values import Object, shown
from tokmill.prompts.openai.families import openai_model

_SECOND = 1_000_000
MINUTE = 60 * _SECOND
HOUR = 60 * MINUTE
MOST_WRITES = 4  # One request writes entries at no more breakpoints than this.
OPENAI_PREFIX_STEP = 128  # OpenAI's older models serve a multiple of this many tokens.

_UNITS = {"s": _SECOND, "m": MINUTE, "h": HOUR, "d": 24 * HOUR}
_DURATION = re.compile(r"(?P<count>\d{1,4}) ?(?P<unit>[smhd])")
_UNLIMITED_REACH = 1 << 40
_base_name = functools.lru_cache(1024)(base_model_name)


class BlockEnd(NamedTuple):
    """The end of a block of content is where a breakpoint can stand."""

    depth: int  # how many ids come before it
    position: int  # how many blocks come before it, as a look-back counts them
    marker: Object | None = None  # the request's marker, if it asks for a breakpoint here


class Breakpoint(NamedTuple):
    """A breakpoint reads the longest entry within its reach, and may write one of its own."""

    depth: int
    position: int
    reach: int  # how many blocks it looks back
    life: int  # the life of the entry that it writes, or 0 if it only reads


class Terms(NamedTuple):
    """The terms say how one request is cached: at all of its prefixes, or at breakpoints."""

    shortest: int  # the tokens of the shortest prefix that is cached
    life: int = 0  # the life of every prefix of the prompt, where no breakpoint is needed
    breakpoints: Sequence[Breakpoint] = ()


def duration(value: Any) -> int:
    """Read a time such as `5m`. A ValueError's message goes after the name of the setting."""
    match = _DURATION.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError(f"is {shown(value)}, not a time such as 5m or 1h")
    return int(match["count"]) * _UNITS[match["unit"]]


def _stated_life(fields: Any, key: str, default: int) -> int:
    """Return the life that a request states under this key, or else the default."""
    stated = as_schema(fields).get(key)
    if not stated:
        return default
    try:
        return duration(stated)
    except ValueError as error:
        raise ValueError(f"the cache's {key} {error}") from None


class Provider(ABC):
    """A provider has rules by which it caches the requests to its models.

    If `ttl` is given, it replaces the provider's usual life for requests that state none.
    """

    def __init__(self, ttl: int | None, aliases: Mapping[str, str]) -> None:
        self._ttl = ttl
        self._aliases = aliases

    def alias(self, model: str) -> str:
        """Return the name that the provider knows this model by."""
        return self._aliases.get(model.lower(), model)

    @abstractmethod
    def serves(self, model: str) -> bool:
        """Say whether the model is one of this provider's."""

    @abstractmethod
    def settings(self, request: Request, body: Object) -> list[Any]:
        """Return the settings that spoil the cached turns if they change. A default is falsy."""

    @abstractmethod
    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        """Return how a request is cached. Raise ValueError if the provider would refuse it."""


class AnthropicRules(Provider):
    """Anthropic caches only at the breakpoints that a request marks."""

    USUAL_LIFE = 5 * MINUTE
    _REACH = 19  # Twenty positions are looked at, the breakpoint's own among them.
    _USUAL_SHORTEST = 1024
    _SHORTEST_BY_MODEL = (
        (r"opus-5|fable|mythos", 512),
        (r"opus-4-7|4-7-opus|3-5-haiku|haiku-3-5|3-haiku", 2048),
        (r"opus-4-[56]\b|4-[56]-opus|haiku-4|4-5-haiku", 4096),
    )

    def serves(self, model: str) -> bool:
        return "claude" in self.alias(model).lower()

    def settings(self, request: Request, body: Object) -> list[Any]:
        tool_choice = request.tool_choice
        if tool_choice in ("auto", {"type": "auto"}):
            tool_choice = None
        thinking = as_schema(body.get("thinking"))
        if thinking.get("type") == "disabled":
            return [tool_choice, False]
        return [tool_choice, thinking]

    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        marked = [end for end in ends if end.marker]
        # A marker on the request as a whole asks for a breakpoint after the last block.
        if ends and not ends[-1].marker and body.get("cache_control"):
            marked.append(ends[-1]._replace(marker=body["cache_control"]))
        if len(marked) > MOST_WRITES:
            raise ValueError(f"there are {len(marked)} cache breakpoints, and Anthropic takes four")
        usual_life = self._ttl or self.USUAL_LIFE
        breakpoints = []
        for end in marked:
            life = _stated_life(end.marker, "ttl", usual_life)
            breakpoints.append(Breakpoint(end.depth, end.position, self._REACH, life))
        return Terms(self._shortest_prefix(model), breakpoints=breakpoints)

    def _shortest_prefix(self, model: str) -> int:
        name = self.alias(model).lower().replace(".", "-")
        for pattern, tokens in self._SHORTEST_BY_MODEL:
            if re.search(pattern, name):
                return tokens
        return self._USUAL_SHORTEST


class OpenAiRules(Provider):
    """OpenAI caches every prefix of a prompt, or from GPT-5.6 on only those at breakpoints."""

    _SHORTEST = 1024
    _USUAL_LIFE = 24 * HOUR
    _LIFE_IN_MEMORY = 10 * MINUTE
    _USUAL_LIFE_AT_BREAKPOINTS = 30 * MINUTE
    _MOST_READS = 80  # One request looks for entries at no more breakpoints than this.
    _FIRST_WITH_BREAKPOINTS = (5, 6)
    _VERSION = re.compile(r"gpt-(?P<major>\d+)(?:\.(?P<minor>\d+))?")
    _WITHOUT_CACHE = re.compile(r"gpt-3|gpt-4(-|$)|text-|davinci|babbage")

    def serves(self, model: str) -> bool:
        name = _base_name(self.alias(model))
        if "gpt-oss" in name:  # Other hosts serve these open models.
            return False
        return bool(openai_model(name) or re.match(r"gpt-\d|o\d|text-embedding|davinci", name))

    def settings(self, request: Request, body: Object) -> list[Any]:
        return [request.reasoning_effort]

    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        name = _base_name(self.alias(model))
        if self._WITHOUT_CACHE.match(name):
            return Terms(self._SHORTEST)
        if self._takes_breakpoints(name):
            options = as_schema(body.get("prompt_cache_options"))
            return Terms(self._SHORTEST, breakpoints=self._breakpoints(options, ends))
        if body.get("prompt_cache_retention") in ("in_memory", "in-memory"):
            return Terms(self._SHORTEST, self._LIFE_IN_MEMORY)
        life = _stated_life(body, "prompt_cache_retention", self._ttl or self._USUAL_LIFE)
        return Terms(self._SHORTEST, life)

    def _takes_breakpoints(self, name: str) -> bool:
        match = self._VERSION.match(name)
        if not match:
            return False
        version = (int(match["major"]), int(match["minor"] or 0))
        return version >= self._FIRST_WITH_BREAKPOINTS

    def _breakpoints(self, options: Object, ends: Sequence[BlockEnd]) -> list[Breakpoint]:
        life = _stated_life(options, "ttl", self._ttl or self._USUAL_LIFE_AT_BREAKPOINTS)
        points = [Breakpoint(end.depth, end.position, 0, life) for end in ends if end.marker]
        if ends and options.get("mode") != "explicit":
            # OpenAI puts a breakpoint after the last block, in place of any that is marked there.
            # Only that one looks back, and so finds the entries of earlier turns.
            last = ends[-1]
            if last.marker:
                points.pop()
            points.append(Breakpoint(last.depth, last.position, _UNLIMITED_REACH, life))
        points = points[-self._MOST_READS :]
        only_reading = [point._replace(life=0) for point in points[:-MOST_WRITES]]
        return only_reading + points[-MOST_WRITES:]


PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAiRules, "anthropic": AnthropicRules}


def maker_of(model: str, aliases: Mapping[str, str]) -> str:
    """Return the name of the provider whose rules hold for that model, or "other"."""
    for name, provider in PROVIDERS.items():
        if provider(None, aliases).serves(model):
            return name
    return "other"
