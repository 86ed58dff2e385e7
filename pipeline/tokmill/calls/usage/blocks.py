"""This module looks into a single usage block, for a shape that must decide by its figures.

It gives them as they were logged. `amounts` works out which includes which, for many at once.
"""

from typing import Any

from tokmill.calls.json_values import object_in
from tokmill.calls.usage.figures import ITERATIONS, Figures, billed_iterations
from tokmill.calls.usage.keys import key_of

PROMPTS = ("billed_input", "prompt", "input", "unbilled_input")
COMPLETIONS = ("billed_output", "completion", "unbilled_output")
REASONING = ("reasoning", "loose_reasoning", "thoughts")
_LIFETIMES = (
    "cache_write_short:5m",
    "cache_write_short:30m",
    "cache_write_1h",
    "cache_write_12h",
)


class Block:
    """This has the figures of one block by their paths, and the largest of each meaning."""

    def __init__(self, usage: Any) -> None:
        figures = Figures(1)
        figures.add(0, usage)
        self.logged = object_in(usage)
        self.is_faulty = bool(figures.faults)
        self.labels = figures.label_texts()
        self.numbers = figures.largest_numbers()

        self.by_meaning: dict[str, float] = {}
        for path, number in self.numbers.items():
            if meaning := key_of(path).meaning:
                self.by_meaning[meaning] = max(number, self.count(meaning))
                self.is_faulty |= number < 0

        self.prompt = self._first(PROMPTS)
        self.completion = self._first(COMPLETIONS)
        self.reasoning = self._first(REASONING)
        self.cache_read = self.count("cache_read")
        self.cache_write = max(self.count("cache_write"), sum(map(self.count, _LIFETIMES)))
        self.cached = self.cache_read + self.cache_write
        self.tells_lifetimes = any(map(self.count, _LIFETIMES))
        logs_prompt = not self.by_meaning.keys().isdisjoint(PROMPTS)
        self.has_input = logs_prompt and bool(self.prompt or self.cached)
        self.tokens = self.prompt + self.completion

    def count(self, meaning: str) -> float:
        return self.by_meaning.get(meaning, 0)

    def _first(self, meanings: tuple[str, ...]) -> float:
        return next(filter(None, map(self.by_meaning.get, meanings)), 0)

    def has_cache_inside(self) -> bool:
        """Tell whether a key's name says that the input includes the cache."""
        return any(key_of(path).cache_is == "inside" for path in self.numbers)

    def take(self, meaning: str) -> float:
        """Return the figure that has this meaning, and leave it out from now on."""
        if meaning in self.by_meaning:
            for path in [path for path in self.numbers if key_of(path).meaning == meaning]:
                del self.numbers[path]
        return self.by_meaning.pop(meaning, 0)

    def iterations(self) -> list["Block"]:
        """Return the steps that are billed beside the totals. Some libraries add them in."""
        if ITERATIONS not in self.logged:
            return []
        return [Block(step.usage) for step in billed_iterations(self.logged)]
