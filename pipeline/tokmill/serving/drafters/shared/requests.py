"""A run of requests in one flat array. Every position in a drafter is an index into it."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import entry_point

NO_LIMIT = 1 << 40


class IdRows(NamedTuple):
    """Row `r` is `ids[offsets[r] : offsets[r + 1]]`. No id is negative."""

    ids: I32
    offsets: I64

    def between(self, first: int, last: int) -> "IdRows":
        return IdRows(self.ids, self.offsets[first : last + 1])


class Traffic(NamedTuple):
    """Requests in the order of their arrival."""

    messages: IdRows  # the last user message of each; empty where none is known or needed
    prompts: IdRows
    replies: IdRows
    max_tokens: I64 | None = None  # of each reply; a longer one is cut
    draft_ids: IdRows | None = None  # a draft model's choice for each token of each reply

    @classmethod
    def of_pairs(cls, prompts: IdRows, replies: IdRows) -> "Traffic":
        return cls(IdRows(prompts.ids, np.zeros_like(prompts.offsets)), prompts, replies)

    @property
    def offsets(self) -> I64:
        """They rise by each request's tokens, and by one."""
        tokens = self.messages.offsets + self.prompts.offsets + self.replies.offsets
        return tokens + np.arange(len(tokens))

    def between(self, first: int, last: int) -> "Traffic":
        return Traffic(
            self.messages.between(first, last),
            self.prompts.between(first, last),
            self.replies.between(first, last),
            None if self.max_tokens is None else self.max_tokens[first:last],
            self.draft_ids and self.draft_ids.between(first, last),
        )


class Requests(Bundle):
    """Each request is its last user message, which may be empty, its prompt and its reply."""

    tokens: I32
    message_starts: I64
    starts: I64
    reply_starts: I64
    ends: I64
    limits: I64  # where `max_tokens` would end the reply
    draft_ids: I32
    draft_id_starts: I64


def packed(traffic: Traffic) -> Requests:
    parts = traffic[:3]
    sizes = [part.offsets[1:] - part.offsets[:-1] for part in parts]
    ends = (sizes[0] + sizes[1] + sizes[2]).cumsum()
    reply_starts = ends - sizes[2]
    starts = reply_starts - sizes[1]
    message_starts = starts - sizes[0]
    tokens = np.empty(ends[-1], np.int32)
    for part, targets in zip(parts, (message_starts, starts, reply_starts), strict=True):
        _spread(part.ids, part.offsets, tokens, targets)
    limits = reply_starts + (NO_LIMIT if traffic.max_tokens is None else traffic.max_tokens)
    draft_ids = traffic.draft_ids or IdRows(tokens[:0], ends[:0])
    return Requests(
        tokens, message_starts, starts, reply_starts, np.minimum(ends, limits), limits, *draft_ids
    )


@entry_point
def _spread(ids: I32, offsets: I64, tokens: I32, targets: I64) -> None:
    for row in range(len(targets)):
        copy(ids[offsets[row] : offsets[row + 1]], tokens[targets[row] :])
