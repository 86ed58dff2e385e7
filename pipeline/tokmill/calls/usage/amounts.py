"""From the figures of usage blocks to amounts: which figure includes which."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.json_values import shown
from tokmill.calls.usage.figures import Figures
from tokmill.calls.usage.keys import key_of

UNKNOWN = -1
MOST = 10**13  # of anything in one block, which may be a month's sum
EXCESS_CACHE = "usage has more cached tokens than the total that includes them"

_TICKS_IN_A_DOLLAR = 10**10
_TOTALS = ("prompt", "input", "completion", "total", "billed_input", "unbilled_input")
_MEDIA = ("audio", "image", "video")


class Usages:
    """Arrays by block. What those with a fault hold is arbitrary.

    `prompt` and `completion` are UNKNOWN if they were not logged. They include their `parts`,
    which do not overlap; the rest of them is plain text.
    """

    def __init__(self, figures: Figures) -> None:
        self.figures, self.faults = figures, dict(figures.faults)
        self.unread: list[tuple[str, I64]] = []  # keys with no meaning, where they are above zero
        self._none = np.zeros(figures.size, np.int64)
        self._numbers: dict[str, np.ndarray] = {}
        self._has: dict[str, np.ndarray] = {}
        self._gather()

        is_billed_less = self._is_logged("billed_input") | self._is_logged("billed_output")
        long_writes = {name: self._count(name) for name in ("cache_write_1h", "cache_write_12h")}
        by_lifetime = self._count("cache_write_short") + sum(long_writes.values())
        self.cache_read = self._count("cache_read") * ~is_billed_less
        self.cache_write = np.maximum(self._count("cache_write"), by_lifetime)
        self.prompt, self.completion = self._prompt_and_completion()
        self.reasoning, self.unexplained = self._complete_from_total()
        # Some providers say that the cache is inside a prompt that is too short to hold it.
        cached = self.cache_read + self.cache_write
        self.has_excess_cache = np.maximum(self.prompt, 0) < cached
        self._fail(self.has_excess_cache & (self.prompt == UNKNOWN), EXCESS_CACHE)
        self.prompt = self.prompt + cached * self.has_excess_cache
        # Only the total was logged, so its split is up to whoever can count the prompt.
        is_unsplit = (self.prompt == UNKNOWN) & (self.completion == UNKNOWN)
        self.lone_totals = np.where(is_unsplit, self._first("total"), UNKNOWN)
        self.requests = self._count("requests")  # of a sum; 0 if it does not say
        self.stated_cost = self._stated_cost()  # the provider's, in dollars; NaN if there is none
        self.parts = self._token_parts(long_writes) | self._other_parts()

    def _gather(self) -> None:
        is_understood = np.zeros(self.figures.size, bool)
        for path, indices, numbers in self.figures.columns():
            if not (key := key_of(path)).meaning:
                if not key.is_harmless and (numbers > 0).any():
                    self.unread.append((path, indices[numbers > 0]))
                continue
            is_bad = (numbers < 0) | (numbers > MOST)
            is_bad |= key.is_whole and numbers != np.floor(numbers)
            for index, number in zip(indices[is_bad].tolist(), numbers[is_bad], strict=True):
                self.faults.setdefault(index, _fault(path, number))
            self._take(key.meaning, indices, np.where(is_bad, 0, numbers))
            if key.cache_is:
                self._take(key.cache_is, indices, numbers > 0)
            is_understood[indices] |= (numbers > 0) | (key.meaning in _TOTALS)
        for path, indices in self.unread:
            for index in indices[~is_understood[indices]].tolist():
                fault = f"usage has no prompt_tokens or input_tokens, but {shown(path)}"
                self.faults.setdefault(index, fault)
        for name in [name for name in self._numbers if ":" in name]:
            whole = name.partition(":")[0]
            self._numbers[whole] = self._numbers.get(whole, 0) + self._numbers.pop(name)

    def _take(self, meaning: str, indices: I64, numbers: np.ndarray) -> None:
        if meaning not in self._numbers:
            self._numbers[meaning] = np.zeros(self.figures.size)
            self._has[meaning] = np.zeros(self.figures.size, bool)
        self._numbers[meaning][indices] = np.maximum(self._numbers[meaning][indices], numbers)
        self._has[meaning][indices] = True

    def _count(self, meaning: str) -> I64:
        return self._numbers[meaning].astype(np.int64) if meaning in self._numbers else self._none

    def _is_logged(self, meaning: str) -> np.ndarray:
        return self._has.get(meaning, self._none > 0)

    def _first(self, *meanings: str) -> I64:
        found = self._none + UNKNOWN
        for meaning in reversed([meaning for meaning in meanings if meaning in self._has]):
            found = np.where(self._has[meaning], self._count(meaning), found)
        return found

    def _fail(self, is_bad: np.ndarray, fault: str) -> None:
        for index in np.flatnonzero(is_bad).tolist():
            self.faults.setdefault(index, fault)

    def _prompt_and_completion(self) -> tuple[I64, I64]:
        prompt = self._first("billed_input", "prompt", "input", "unbilled_input")
        completion = self._first("billed_output", "completion", "unbilled_output")
        cached = self.cache_read + self.cache_write
        # OpenAI's `input_tokens` includes the cache, and Anthropic's does not. Under other names,
        # the cache is inside the input unless it cannot be, or the total has it once more.
        is_beside = (self._count("beside") > 0) & ~self._is_logged("prompt")
        is_beside |= cached > prompt
        written = np.maximum(completion, 0) + self._count("thoughts")
        rest = self._count("total") - prompt - written
        is_beside |= (rest == cached) | (rest == cached + self._count("loose_reasoning"))
        is_beside &= self._count("inside") == 0
        more = cached * is_beside + self._count("tool_prompt")
        audio = self._count("input_audio")  # which Mistral has beside the prompt
        more += audio * ((audio > prompt) & (rest == audio))
        return np.where(prompt == UNKNOWN, UNKNOWN, prompt + more), completion

    def _complete_from_total(self) -> tuple[I64, np.ndarray]:
        """Add to the completion what is logged beside it. Gives the reasoning, and which blocks
        have a total that their other figures do not explain.
        """
        total, prompt, completion = self._count("total"), self.prompt, self.completion
        thoughts, citations = self._count("thoughts"), self._count("citations")
        loose = self._count("loose_reasoning")
        reasoning = np.maximum(np.maximum(self._count("reasoning"), loose), thoughts)
        written = np.maximum(completion, 0)
        has_total = self._is_logged("total") & (total >= np.maximum(prompt, written))
        is_derived = has_total & (prompt == UNKNOWN) & (completion != UNKNOWN)
        self.prompt = prompt = np.where(is_derived, total - written - thoughts, prompt)
        has_total &= prompt >= 0
        rest = np.maximum(total - prompt - written, 0) * has_total

        # Without a total to go by, reasoning is beside the completion if it cannot be inside.
        beside = np.where(has_total, rest, np.maximum(thoughts, reasoning * (reasoning > written)))
        # Perplexity's research is in neither the completion nor the total.
        is_research = (citations > 0) | (loose > written + beside)
        added = np.maximum(beside, loose * is_research) + citations
        is_known = (completion != UNKNOWN) | has_total | (added > 0)
        self.completion = np.where(is_known, written + added, UNKNOWN)
        is_unexplained = (completion != UNKNOWN) & (rest > 0) & (rest != reasoning)
        reasoning = np.where(is_unexplained, np.maximum(reasoning, rest), reasoning)
        return np.minimum(reasoning, np.maximum(self.completion, 0)), is_unexplained

    def _token_parts(self, long_writes: dict[str, I64]) -> dict[str, I64]:
        read = _shares(
            self.cache_read, {f"cache_read_{m}": self._count(f"cache_read_{m}") for m in _MEDIA}
        )
        sent = {f"input_{m}": self._count(f"input_{m}") - read[f"cache_read_{m}"] for m in _MEDIA}
        written = {"reasoning": self.reasoning, "citations": self._count("citations")}
        written |= {f"output_{m}": self._count(f"output_{m}") for m in _MEDIA}
        return {
            "cache_read": self.cache_read - sum(read.values()),
            "cache_write": self.cache_write - sum(long_writes.values()),
            **read,
            **long_writes,
            **_shares(self.prompt - self.cache_read - self.cache_write, sent),
            **_shares(self.completion, written),
        }

    def _other_parts(self) -> dict[str, I64]:
        counts = ("web_searches", "file_searches", "pages", "characters", "reranks")
        milliseconds = np.rint(self._numbers.get("seconds", self._none) * 1000).astype(np.int64)
        return {name: self._count(name) for name in counts} | {"audio_ms": milliseconds}

    def _stated_cost(self) -> np.ndarray:
        """A zero is a field that nobody filled in, unless it is OpenRouter's, beside `is_byok`."""
        cost, upstream, ticks = (
            self._numbers.get(name, self._none) for name in ("cost", "upstream_cost", "cost_ticks")
        )
        stated = np.where(cost > 0, cost, np.where(ticks > 0, ticks / _TICKS_IN_A_DOLLAR, np.nan))
        for is_byok, at in self.figures.labels("is_byok").items():
            if is_byok == "true":  # the user's own key: the provider bills its part directly
                stated[at] = np.where(upstream[at] > 0, cost[at] + upstream[at], np.nan)
            else:
                stated[at] = np.where(self._is_logged("cost")[at], cost[at], np.nan)
        for currency, at in self.figures.labels("cost.currency").items():
            if currency != "usd":
                stated[at] = np.nan
        return stated


def _shares(whole: I64, wanted: dict[str, I64]) -> dict[str, I64]:
    """Each in turn gets as much of the whole as is left."""
    left, shares = np.maximum(whole, 0), dict(wanted)
    for name, amount in wanted.items():
        if amount.any():
            shares[name] = np.clip(amount, 0, left)
            left = left - shares[name]
    return shares


def _fault(path: str, number: float) -> str:
    if number > MOST:
        return f"usage's {path} is over the limit of {MOST:,}"
    return f"usage's {path} is {number:g}, not a whole number from 0 up"
