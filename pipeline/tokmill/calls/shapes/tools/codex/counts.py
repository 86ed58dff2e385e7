"""This module does sums with Codex's usage, which has the same keys wherever it stands."""

import itertools
import operator
from typing import NamedTuple

from tokmill.calls.json_values import Object, number_in

_ZEROS = itertools.repeat(0.0)


class Counts(NamedTuple):
    """The input includes both kinds of cached tokens, and the output includes the reasoning."""

    input_tokens: float = 0
    cached_input_tokens: float = 0
    output_tokens: float = 0
    reasoning_output_tokens: float = 0
    cache_write_input_tokens: float = 0

    @classmethod
    def of(cls, usage: Object) -> "Counts":
        """A count that is absent is 0 and not 0.0, which is how the keys in ledgers spell it."""
        return cls(*[number_in(usage[name]) if name in usage else 0 for name in cls._fields])

    def plus(self, other: "Counts") -> "Counts":
        return self if other is NOTHING else Counts(*map(operator.add, self, other))

    def beyond(self, other: "Counts") -> "Counts":
        """Return what each count has more than the other's, which may be nothing."""
        return Counts(*map(max, map(operator.sub, self, other), _ZEROS))

    def has_tokens(self) -> bool:
        return self.input_tokens > 0 or self.output_tokens > 0

    def is_below(self, other: "Counts") -> bool:
        return self.input_tokens < other.input_tokens or self.output_tokens < other.output_tokens

    def usage(self) -> Object:
        """Return the counts as usage. A part that is a difference is cut to fit its whole."""
        cached = min(self.cached_input_tokens, self.input_tokens)
        fitting = self._replace(
            cached_input_tokens=cached,
            cache_write_input_tokens=min(self.cache_write_input_tokens, self.input_tokens - cached),
            reasoning_output_tokens=min(self.reasoning_output_tokens, self.output_tokens),
        )
        return fitting._asdict()


NOTHING = Counts()
# This pattern matches the keys of any usage block, for a shape's accounts.
KEYS = "{" + ",".join([*Counts._fields, "total_tokens"]) + "}"


def as_openai_usage(usage: Object) -> Object:
    """Rename the input to `prompt_tokens`, which always includes the cache.

    Codex's input includes its cache writes, but their key is one that Bedrock has for writes that
    stand beside the input.
    """
    renamed = {name: count for name, count in usage.items() if name != "total_tokens"}
    if "input_tokens" in renamed:
        renamed["prompt_tokens"] = renamed.pop("input_tokens")
    return renamed
