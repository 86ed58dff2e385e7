"""`InputLookupPredictor`: the `input-lookup` drafter, a step at a time."""

import collections
from collections.abc import Iterable

import numpy as np

from tokmill.base.array_types import I32
from tokmill.serving import id_lists
from tokmill.serving.drafters.input_lookup import longest_match
from tokmill.serving.specs import parse_specs


class InputLookupPredictor:
    """Drafts tokens by finding the end of the history in an input, as node-llama-cpp's
    `InputLookupTokenPredictor` does.

    A match has `min` to `max` tokens and a draft `min_draft` to `k`. As upstream, `max` and `k`
    are raised to `min`, so the default `max` of 0 means 1.

    >>> predictor = InputLookupPredictor()
    >>> predictor.set_input([1, 2, 3, 4, 5])
    >>> predictor.push_tokens([9, 2])
    >>> predictor.predict()
    [3, 4, 5]
    """

    def __init__(self, *, min: int = 1, max: int = 0, min_draft: int = 1, k: int = 3) -> None:
        ((drafter, values),) = parse_specs(
            [f"input-lookup:min={min},max={max},min_draft={min_draft},k={k}"]
        )
        self._shortest: int = values["min"]
        self._min_draft: int = values["min_draft"]
        self._k = drafter.longest_draft(values)
        self._tail = collections.deque[int](maxlen=longest_match(values))
        self.set_input(())

    def reset(self, tokens: Iterable[int] = ()) -> None:
        """Start the history again, with these tokens. The input stays."""
        ids = _checked(tokens)
        self._tail.clear()
        self._cursor = len(self._input)
        self.push_tokens(ids)

    def set_input(self, tokens: Iterable[int]) -> None:
        """The text to search. The history stays."""
        self._input = _checked(tokens)
        self._cursor = len(self._input)  # at the end, it is as good as none
        searched = self._input[: max(0, len(self._input) - self._min_draft + 1)]
        self._by_token = np.argsort(searched, kind="stable")
        self._sorted_tokens = searched[self._by_token].astype(np.int64)

    def push_tokens(self, tokens: Iterable[int]) -> None:
        """Add tokens that were emitted, be they accepted drafts or not."""
        ids = _checked(tokens)
        self._tail.extend(ids.tolist())
        after = self._cursor + len(ids)
        is_followed = np.array_equal(self._input[self._cursor : after], ids)
        self._cursor = after if is_followed else len(self._input)

    def predict(self) -> list[int]:
        """The draft for the next step, which may be empty."""
        if self._cursor == len(self._input) and self._tail:
            self._cursor = self._search()
        return self._input[self._cursor : self._cursor + self._k].tolist()  # type: ignore[no-any-return]

    def _search(self) -> int:
        tail = reversed(self._tail)
        last = next(tail)
        first, stop = np.searchsorted(self._sorted_tokens, [last, last + 1])
        starts, length = self._by_token[first:stop], 1  # of the matches that are longest so far
        for token in tail:
            longer = starts[starts > 0] - 1
            if not len(longer := longer[self._input[longer] == token]):
                break
            starts, length = longer, length + 1
        if not len(starts) or length < self._shortest:
            return len(self._input)
        end = int(starts[0]) + length
        return end if min(self._k, len(self._input) - end) >= self._min_draft else len(self._input)


def _checked(tokens: Iterable[int]) -> I32:
    try:
        return id_lists.checked_ids(tokens)
    except ValueError as error:
        raise ValueError(f"the sequence {error}") from None
