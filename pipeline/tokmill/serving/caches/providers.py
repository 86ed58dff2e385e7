"""What each provider caches of one request, and for how long. Lives are in microseconds."""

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

MINUTE = 60_000_000
HOUR = 60 * MINUTE
MOST_WRITES = 4  # by one request
STEP = 128  # OpenAI's older models serve a multiple of this

_UNITS = {"s": MINUTE // 60, "m": MINUTE, "h": HOUR, "d": 24 * HOUR}
_ANY_REACH = 1 << 40
_base_name = functools.lru_cache(1024)(base_model_name)


class BlockEnd(NamedTuple):
    depth: int
    position: int
    marker: Object | None = None


class Terms(NamedTuple):
    shortest: int  # the tokens of the shortest prefix that is cached
    life: int = 0  # of every prefix of the prompt, where no breakpoint is needed
    breakpoints: Sequence[tuple[int, int, int, int]] = ()  # depth, position, reach and life


def duration(spelt: Any) -> int:
    """ValueError completes the name of what holds it."""
    if not (match := re.fullmatch(r"(\d{1,4}) ?([smhd])", str(spelt).strip().lower())):
        raise ValueError(f"is {shown(spelt)}, not a time such as 5m or 1h")
    return int(match[1]) * _UNITS[match[2]]


def _life(fields: Any, key: str, default: int) -> int:
    try:
        return duration(given) if (given := as_schema(fields).get(key)) else default
    except ValueError as error:
        raise ValueError(f"the cache's {key} {error}") from None


class Provider(ABC):
    """`ttl` is the life of entries whose request states none, if it is not the usual one."""

    def __init__(self, ttl: int | None, aliases: Mapping[str, str]) -> None:
        self._ttl, self._aliases = ttl, aliases

    def alias(self, model: str) -> str:
        """The name that its provider knows it by."""
        return self._aliases.get(model.lower(), model)

    @abstractmethod
    def serves(self, model: str) -> bool: ...

    @abstractmethod
    def settings(self, request: Request, body: Object) -> list[Any]:
        """Those of a request that spoil its turns if they change."""

    @abstractmethod
    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        """ValueError for a request that the provider would refuse."""


class Anthropic(Provider):
    USUAL_LIFE = 5 * MINUTE
    _REACH = 19  # twenty positions are looked at, the breakpoint's own among them
    _SHORTEST = (
        (r"opus-5|fable|mythos", 512),
        (r"opus-4-7|4-7-opus|3-5-haiku|haiku-3-5|3-haiku", 2048),
        (r"opus-4-[56]\b|4-[56]-opus|haiku-4|4-5-haiku", 4096),
    )

    def serves(self, model: str) -> bool:
        return "claude" in self.alias(model).lower()

    def settings(self, request: Request, body: Object) -> list[Any]:
        choice, thinking = request.tool_choice, as_schema(body.get("thinking"))
        is_default = choice in ("auto", {"type": "auto"})
        return [None if is_default else choice, thinking.get("type") != "disabled" and thinking]

    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        marked = [end for end in ends if end.marker]
        if ends and not ends[-1].marker and body.get("cache_control"):
            marked.append(ends[-1]._replace(marker=body["cache_control"]))
        if len(marked) > MOST_WRITES:
            raise ValueError(f"there are {len(marked)} cache breakpoints, and Anthropic takes four")
        name, usual = self.alias(model).lower().replace(".", "-"), self._ttl or self.USUAL_LIFE
        shortest = next((size for names, size in self._SHORTEST if re.search(names, name)), 1024)
        points = [(*end[:2], self._REACH, _life(end.marker, "ttl", usual)) for end in marked]
        return Terms(shortest, breakpoints=points)


class OpenAi(Provider):
    _SHORTEST = 1024
    _READ_BREAKPOINTS = 80
    _WITHOUT_CACHE = re.compile(r"gpt-3|gpt-4(-|$)|text-|davinci|babbage")

    def serves(self, model: str) -> bool:
        name = _base_name(self.alias(model))
        is_known = openai_model(name) or re.match(r"gpt-\d|o\d|text-embedding|davinci", name)
        return bool(is_known) and "gpt-oss" not in name  # which others serve

    def settings(self, request: Request, body: Object) -> list[Any]:
        return [request.reasoning_effort]

    def terms(self, model: str, body: Object, ends: Sequence[BlockEnd]) -> Terms:
        name = _base_name(self.alias(model))
        if self._WITHOUT_CACHE.match(name):
            return Terms(self._SHORTEST)
        version = re.match(r"gpt-(\d+)(?:\.(\d+))?", name)
        if version and (int(version[1]), int(version[2] or 0)) >= (5, 6):
            return self._at_breakpoints(as_schema(body.get("prompt_cache_options")), ends)
        if body.get("prompt_cache_retention") in ("in_memory", "in-memory"):
            return Terms(self._SHORTEST, 10 * MINUTE)
        return Terms(self._SHORTEST, _life(body, "prompt_cache_retention", self._ttl or 24 * HOUR))

    def _at_breakpoints(self, options: Object, ends: Sequence[BlockEnd]) -> Terms:
        """Its own breakpoint follows the last block, and finds those of earlier turns."""
        life = _life(options, "ttl", self._ttl or 30 * MINUTE)
        points = [(end.depth, end.position, 0) for end in ends if end.marker]
        if ends and options.get("mode") != "explicit":
            points[len(points) - bool(ends[-1].marker) :] = [(*ends[-1][:2], _ANY_REACH)]
        points = points[-self._READ_BREAKPOINTS :]
        first_written = len(points) - MOST_WRITES
        lived = [(*point, life * (n >= first_written)) for n, point in enumerate(points)]
        return Terms(self._SHORTEST, breakpoints=lived)


PROVIDERS: dict[str, type[Provider]] = {"openai": OpenAi, "anthropic": Anthropic}


def maker_of(model: str, aliases: Mapping[str, str]) -> str:
    """The name of the provider whose rules hold for that model, or "other"."""
    own = (name for name, provider in PROVIDERS.items() if provider(None, aliases).serves(model))
    return next(own, "other")
