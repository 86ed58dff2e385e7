"""This module packs requests into one flat array. A drafter's *positions* are indices into it."""

from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import I32, I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import entry_point

NO_LIMIT = 1 << 40  # a `max_tokens` that no reply reaches


class IdRows(NamedTuple):
    """Row `r` is `ids[offsets[r] : offsets[r + 1]]`. No id is negative."""

    ids: I32
    offsets: I64

    def between(self, first: int, last: int) -> "IdRows":
        """Return a view of the rows from `first` up to, but not including, `last`."""
        return IdRows(self.ids, self.offsets[first : last + 1])


class Traffic(NamedTuple):
    """These are requests in the order of their arrival. Each field has a row for each request."""

    messages: IdRows  # the last user message, or an empty row if none is known or needed
    prompts: IdRows
    replies: IdRows
    max_tokens: I64 | None = None  # A reply that is longer than this is cut.
    draft_ids: IdRows | None = None  # a draft model's choice for each token of the reply

    @classmethod
    def of_pairs(cls, prompts: IdRows, replies: IdRows) -> "Traffic":
        no_messages = IdRows(prompts.ids, np.zeros_like(prompts.offsets))
        return cls(no_messages, prompts, replies)

    @property
    def offsets(self) -> I64:
        """These offsets measure work, for cutting the traffic into slices.

        They rise by each request's tokens and by one more, so that an empty request counts too.
        """
        tokens = self.messages.offsets + self.prompts.offsets + self.replies.offsets
        return tokens + np.arange(len(tokens))

    def between(self, first: int, last: int) -> "Traffic":
        """Return a view of the requests from `first` up to, but not including, `last`."""
        return Traffic(
            self.messages.between(first, last),
            self.prompts.between(first, last),
            self.replies.between(first, last),
            None if self.max_tokens is None else self.max_tokens[first:last],
            None if self.draft_ids is None else self.draft_ids.between(first, last),
        )


class Requests(Bundle):
    """In `tokens`, a request is its last user message, which may be empty, its prompt and reply."""

    tokens: I32
    message_starts: I64
    starts: I64  # of the prompts
    reply_starts: I64
    ends: I64  # of the replies, as `max_tokens` has cut them
    limits: I64  # where `max_tokens` would end each reply
    draft_ids: I32
    draft_id_starts: I64


def packed(traffic: Traffic) -> Requests:
    """Copy the traffic, which must have a request, into the layout that kernels read."""
    message_sizes = _sizes(traffic.messages)
    prompt_sizes = _sizes(traffic.prompts)
    reply_sizes = _sizes(traffic.replies)
    ends = (message_sizes + prompt_sizes + reply_sizes).cumsum()
    reply_starts = ends - reply_sizes
    starts = reply_starts - prompt_sizes
    message_starts = starts - message_sizes

    tokens = np.empty(ends[-1], np.int32)
    _spread(traffic.messages.ids, traffic.messages.offsets, tokens, message_starts)
    _spread(traffic.prompts.ids, traffic.prompts.offsets, tokens, starts)
    _spread(traffic.replies.ids, traffic.replies.offsets, tokens, reply_starts)

    max_tokens = NO_LIMIT if traffic.max_tokens is None else traffic.max_tokens
    limits = reply_starts + max_tokens
    draft_ids = traffic.draft_ids
    if draft_ids is None:
        draft_ids = IdRows(np.empty(0, np.int32), np.empty(0, np.int64))
    return Requests(
        tokens=tokens,
        message_starts=message_starts,
        starts=starts,
        reply_starts=reply_starts,
        ends=np.minimum(ends, limits),
        limits=limits,
        draft_ids=draft_ids.ids,
        draft_id_starts=draft_ids.offsets,
    )


def _sizes(rows: IdRows) -> I64:
    return rows.offsets[1:] - rows.offsets[:-1]


@entry_point
def _spread(ids: I32, offsets: I64, tokens: I32, targets: I64) -> None:
    for row in range(len(targets)):
        copy(ids[offsets[row] : offsets[row + 1]], tokens[targets[row] :])
