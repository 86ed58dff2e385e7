"""This module works out the metrics of each position in logged replies, a whole batch at once."""

import collections
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import F64
from tokmill.calls.logprobs import NOT_LISTED, TOO_UNLIKELY, ReplyPosition
from tokmill.logits import top_lists


class PositionArrays:
    """These arrays have a value for each position, or for each *entry* of all their top lists."""

    def __init__(self, positions: Sequence[ReplyPosition]) -> None:
        self._positions = positions
        self.logprobs = np.array([position.logprob for position in positions], float)
        self.has_logprob = ~np.isnan(self.logprobs)
        self._ranks = np.array([position.rank for position in positions], np.int64)
        self._is_listed = self._ranks != NOT_LISTED
        self._top_sizes = np.array([len(position.top) for position in positions], np.int64)

        entries = itertools.chain.from_iterable(position.top_logprobs for position in positions)
        self._entry_logprobs = np.fromiter(entries, float).clip(TOO_UNLIKELY, 0)
        self._entry_probabilities = np.exp(self._entry_logprobs)
        self._position_of_entry = np.repeat(np.arange(len(positions)), self._top_sizes)

    def metrics(self, top_k: int, vocab_size: int | None) -> dict[str, pa.Array]:
        numbers = np.array([position.number for position in self._positions], np.int64)
        return {
            "position": columns.to_arrow(numbers),
            "token_text": _texts([position.token.token for position in self._positions]),
            "tokens": columns.to_arrow(np.ones(len(numbers), bool)),
            "logprob": columns.to_arrow(self.logprobs, self.has_logprob),
            "unknown_logprobs": columns.to_arrow(~self.has_logprob),
            "rank": columns.to_arrow(self._ranks, self._is_listed),
            "top1_hits": columns.to_arrow(self._ranks == 1),
            "top1_unknown": columns.to_arrow(self._top_sizes == 0),
            **self._top_k_metrics(top_k),
            **self._tail_and_entropy(vocab_size),
        }

    def _top_k_metrics(self, top_k: int) -> dict[str, pa.Array]:
        top_starts = columns.running_totals(self._top_sizes)
        index_in_top = np.arange(len(self._entry_logprobs)) - top_starts[self._position_of_entry]
        is_in_top_k = index_in_top < top_k
        mass = self._sum_by_position(np.where(is_in_top_k, self._entry_probabilities, 0))
        is_short = self._top_sizes < top_k

        offsets = columns.running_totals(self._top_sizes.clip(max=top_k))
        logprobs = columns.to_arrow(self._entry_logprobs[is_in_top_k])
        texts = [token.token for position in self._positions for token in position.top[:top_k]]
        return {
            "top_k_hits": columns.to_arrow(self._is_listed & (self._ranks <= top_k)),
            "top_k_unknown": columns.to_arrow(~self._is_listed & is_short),
            "top_k_mass": columns.to_arrow(mass.clip(max=1)),
            "short_tops": columns.to_arrow(is_short),
            "top_tokens": columns.to_arrow_lists(offsets, _texts(texts)),
            "top_logprobs": columns.to_arrow_lists(offsets, logprobs),
        }

    def _tail_and_entropy(self, vocab_size: int | None) -> dict[str, pa.Array]:
        # A position's own token is known even if it is not listed, so it is no part of the tail.
        has_extra_token = self.has_logprob & ~self._is_listed
        extra_logprob = np.where(has_extra_token, self.logprobs, TOO_UNLIKELY)
        extra_probability = np.exp(extra_logprob)  # 0 where there is no such token
        listed_mass = self._sum_by_position(self._entry_probabilities)
        tail = (1 - listed_mass - extra_probability).clip(min=0)

        listed_entropy = -self._sum_by_position(self._entry_probabilities * self._entry_logprobs)
        known_entropy = listed_entropy - extra_probability * extra_logprob
        tail_tokens = None
        if vocab_size:
            tail_tokens = vocab_size - self._top_sizes - has_extra_token.astype(np.int64)
        at_least, at_most = top_lists.entropy_bounds(
            known_entropy, tail, self._highest_in_tail(), tail_tokens
        )
        metrics = {
            "tail_mass": columns.to_arrow(tail),
            "entropy_at_least": columns.to_arrow(at_least),
        }
        if at_most is not None:
            metrics["entropy_at_most"] = columns.to_arrow(at_most)
        return metrics

    def _highest_in_tail(self) -> F64:
        """Return the most that one token of each tail can have: the least of any listed token.

        A list of one token sets no limit, since vLLM's has only the sampled token.
        """
        is_in_longer_list = self._top_sizes[self._position_of_entry] > 1
        sets_limit = is_in_longer_list & (self._entry_probabilities > 0)
        limits = np.where(sets_limit, self._entry_probabilities, 1)
        highest = np.ones(len(self._positions))
        np.minimum.at(highest, self._position_of_entry, limits)
        return highest

    def _sum_by_position(self, by_entry: F64) -> F64:
        return np.bincount(self._position_of_entry, by_entry, len(self._positions)).astype(float)


def _texts(texts: list[str]) -> pa.Array:
    """Make a column of texts. Few of them are distinct, so each of those is encoded only once."""
    # A text that is new takes the next index.
    index_of: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    indices = np.fromiter(map(index_of.__getitem__, texts), np.int64, len(texts))
    return columns.to_arrow_strings(list(index_of)).take(columns.to_arrow(indices))
