"""This module offers the `input-lookup` drafter to a decoding loop, one step at a time."""

import collections
from collections.abc import Iterable

import numpy as np

from tokmill.base.array_types import I32
from tokmill.serving import id_lists
from tokmill.serving.drafters.input_lookup import longest_match
from tokmill.serving.specs import parse_specs


class InputLookupPredictor:
    """This predictor drafts tokens by finding the end of the history in an input.

    It follows node-llama-cpp's `InputLookupTokenPredictor`. A match has `min` to `max` tokens, and
    a draft `min_draft` to `k`. As upstream, `max` and `k` are raised to `min`, so the default `max`
    of 0 means 1.

    >>> predictor = InputLookupPredictor()
    >>> predictor.set_input([1, 2, 3, 4, 5])
    >>> predictor.push_tokens([9, 2])
    >>> predictor.predict()
    [3, 4, 5]
    """

    # The index in the input at which the next draft starts. At the input's end there is no such
    # draft, and `predict` searches for a match.
    _cursor: int

    def __init__(self, *, min: int = 1, max: int = 0, min_draft: int = 1, k: int = 3) -> None:
        (setting,) = parse_specs([f"input-lookup:min={min},max={max},min_draft={min_draft},k={k}"])
        self._shortest_match: int = setting.values["min"]
        self._shortest_draft: int = setting.values["min_draft"]
        self._longest_draft = setting.longest_draft
        # Only as much of the history is kept as a match can use.
        self._history: collections.deque[int] = collections.deque(
            maxlen=longest_match(setting.values)
        )
        self.set_input(())

    def reset(self, tokens: Iterable[int] = ()) -> None:
        """Start the history again, with these tokens. The input stays."""
        ids = _checked(tokens)
        self._history.clear()
        self._cursor = len(self._input)
        self.push_tokens(ids)

    def set_input(self, tokens: Iterable[int]) -> None:
        """Set the tokens to search. The history stays."""
        self._input = _checked(tokens)
        self._cursor = len(self._input)
        last_match_end = max(0, len(self._input) - self._shortest_draft + 1)
        searched = self._input[:last_match_end]
        self._indices_by_token = np.argsort(searched, kind="stable")
        self._sorted_tokens = searched[self._indices_by_token].astype(np.int64)

    def push_tokens(self, tokens: Iterable[int]) -> None:
        """Add tokens that were emitted, whether or not they were drafted."""
        ids = _checked(tokens)
        self._history.extend(ids.tolist())
        advanced = self._cursor + len(ids)
        follows_input = np.array_equal(self._input[self._cursor : advanced], ids)
        self._cursor = advanced if follows_input else len(self._input)

    def predict(self) -> list[int]:
        """Return the draft for the next step, which may be empty."""
        if self._cursor == len(self._input) and self._history:
            self._cursor = self._search()
        draft: list[int] = self._input[self._cursor : self._cursor + self._longest_draft].tolist()
        return draft

    def _search(self) -> int:
        """Return the end of the earliest longest match, or the input's end if none will do."""
        backwards = reversed(self._history)
        last_token = next(backwards)
        first, stop = np.searchsorted(self._sorted_tokens, [last_token, last_token + 1])
        match_starts = self._indices_by_token[first:stop]
        match_length = 1
        for token in backwards:
            earlier_starts = match_starts[match_starts > 0] - 1
            longer_starts = earlier_starts[self._input[earlier_starts] == token]
            if not len(longer_starts):
                break
            match_starts = longer_starts
            match_length += 1

        input_end = len(self._input)
        if not len(match_starts) or match_length < self._shortest_match:
            return input_end
        match_end = int(match_starts[0]) + match_length
        draft_length = min(self._longest_draft, input_end - match_end)
        return match_end if draft_length >= self._shortest_draft else input_end


def _checked(tokens: Iterable[int]) -> I32:
    try:
        return id_lists.checked_ids(tokens)
    except ValueError as error:
        raise ValueError(f"the sequence {error}") from None
