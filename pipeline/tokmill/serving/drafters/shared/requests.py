"""A run of requests in one flat array. Every position in a drafter is an index into it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tokmill.jit.arrays import I32, I64, Bundle
from tokmill.jit.intrinsics import copy
from tokmill.jit.kernel import kernel


class IdRows(NamedTuple):
    """Row `r` is `ids[offsets[r] : offsets[r + 1]]`. No id is negative."""

    ids: I32
    offsets: I64

    def between(self, first: int, last: int) -> "IdRows":
        return IdRows(self.ids, self.offsets[first : last + 1])


@dataclass(frozen=True, eq=False)
class Requests(Bundle):
    """Each request is its last user message, which may be empty, its prompt and its reply."""

    tokens: I32
    message_starts: I64
    starts: I64
    reply_starts: I64
    ends: I64


def packed(messages: IdRows, prompts: IdRows, replies: IdRows) -> Requests:
    parts = (messages, prompts, replies)
    sizes = [part.offsets[1:] - part.offsets[:-1] for part in parts]
    ends = (sizes[0] + sizes[1] + sizes[2]).cumsum()
    reply_starts = ends - sizes[2]
    starts = reply_starts - sizes[1]
    message_starts = starts - sizes[0]
    tokens = np.empty(ends[-1], np.int32)
    for part, targets in zip(parts, (message_starts, starts, reply_starts), strict=True):
        _spread(part.ids, part.offsets, tokens, targets)
    return Requests(tokens, message_starts, starts, reply_starts, ends)


@kernel
def _spread(ids: I32, offsets: I64, tokens: I32, targets: I64) -> None:
    for row in range(len(targets)):
        copy(ids[offsets[row] : offsets[row + 1]], tokens[targets[row] :])
