"""This module decides what each call is charged for: what was logged, or else what we counted."""

import numpy as np

from tokmill.base.array_types import I64
from tokmill.calls.usage import UNKNOWN
from tokmill.prices import pricing
from tokmill.traffic.billing.counted_calls import CountedCalls
from tokmill.traffic.billing.unfinished import least_completions
from tokmill.traffic.reasons import Reasons

_LARGEST_WINDOW = 1_050_000  # A prompt with more is a sum, unless its model has a larger window.
_LONG_CONTEXT = 200_001  # A sum that says it had long-context rates is priced as this long.


class Charges:
    """These are the amounts to price: tokens of each kind, requests and other units.

    `amounts`, `contexts` and `is_known` go by block of usage: see `CallUsage`. The other arrays go
    by call.
    """

    def __init__(self, counted: CountedCalls) -> None:
        self._counted = counted
        self._call_count = len(counted.calls)
        self._logged = counted.usage.amounts
        self.reasons = Reasons()  # why what is charged for is a guess

        logged_prompt = counted.usage.own(self._logged.prompt)
        self.is_logged = logged_prompt != UNKNOWN  # The usage has the prompt's tokens.
        says_sum = counted.usage.is_sum | (counted.usage.own(self._logged.requests) > 1)
        window = counted.per_call(lambda model: model.window or 0)
        is_too_large = logged_prompt > np.maximum(window, _LARGEST_WINDOW)
        self.is_taken_for_sum = is_too_large & ~says_sum & ~counted.counts.is_counted
        self.is_sum = says_sum | self.is_taken_for_sum

        prompt, completion = self._tokens()
        self.is_known = self._has_amounts(prompt, completion)
        prompt = np.maximum(prompt, 0)
        self.amounts = {
            "prompt": prompt,
            "completion": np.maximum(completion, 0),
            "requests": self._requests(),
            **self._logged.parts,
        }
        self.contexts = self._contexts(prompt)
        self._mark_unexplained_totals()

    def _tokens(self) -> tuple[I64, I64]:
        """Return the prompt's tokens and the completion's, by block. Either may be UNKNOWN."""
        counts = self._counted.counts
        prompt = self._logged_or_counted(self._logged.prompt, counts.prompt)
        completion = self._logged_or_counted(self._logged.completion, counts.completion)
        for index, tokens in least_completions(self._counted):
            completion[index] = max(completion[index], tokens)

        totals = self._logged.lone_totals
        has_only_total = (totals != UNKNOWN) & (prompt != UNKNOWN)
        self.reasons.add("usage with only a total", self._counted.usage.owners[has_only_total])
        return prompt, np.where(has_only_total, totals - prompt, completion)

    def _logged_or_counted(self, logged: I64, counted: I64) -> I64:
        tokens = logged.copy()
        own_blocks = tokens[: self._call_count]  # This is a view, so `tokens` changes with it.
        np.copyto(own_blocks, counted, where=own_blocks == UNKNOWN)
        return tokens

    def _has_amounts(self, prompt: I64, completion: I64) -> np.ndarray:
        """Say for each block whether it has a prompt's tokens, or only units such as pages."""
        parts = self._logged.parts
        other_units = [parts[unit] for unit in parts if unit not in pricing.TOKENS]
        has_no_tokens = (completion <= 0) & (self._logged.lone_totals == UNKNOWN)
        has_only_other_units = has_no_tokens & np.any(other_units, axis=0)
        has_amounts: np.ndarray = (prompt != UNKNOWN) | has_only_other_units
        has_amounts[: self._call_count] &= self._counted.calls.exists
        has_amounts[self._call_count :] = True
        return has_amounts

    def _requests(self) -> I64:
        requests = np.maximum(self._logged.requests, 1)
        requests[self._call_count :] = 0  # A further block is a part of its call's request.
        return requests

    def _contexts(self, prompt: I64) -> I64:
        """Return the lengths that decide on long-context rates. A sum has to say it is long."""
        of_sums = np.where(self._counted.usage.is_long_context, _LONG_CONTEXT, 0)
        contexts = prompt.copy()
        np.copyto(contexts[: self._call_count], of_sums, where=self.is_sum)
        return contexts

    def _mark_unexplained_totals(self) -> None:
        owners = self._counted.usage.owners
        if self._logged.unexplained.any():
            # Gateways are known to leave Gemini's thinking out of the completion.
            is_gemini = self._counted.per_call(lambda model: "gemini" in model.name.lower())
            is_doubtful = self._logged.unexplained & ~is_gemini[owners]
            reason = "total_tokens above its parts, taken for reasoning"
            self.reasons.add(reason, owners[is_doubtful])
