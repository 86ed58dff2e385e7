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
    sizes = np.stack([np.diff(part.offsets) for part in parts], axis=1)
    bounds = np.concatenate([[0], np.cumsum(sizes)])
    starts = [bounds[part:-1:3].copy() for part in range(3)]
    tokens = np.empty(bounds[-1], np.int32)
    for part, targets in zip(parts, starts, strict=True):
        _spread(part.ids, part.offsets, tokens, targets)
    return Requests(tokens, starts[0], starts[1], starts[2], ends=bounds[3::3].copy())


@kernel
def _spread(ids: I32, offsets: I64, tokens: I32, targets: I64) -> None:
    for row in range(len(targets)):
        copy(ids[offsets[row] : offsets[row + 1]], tokens[targets[row] :])
