"""The decoding loop that every drafter is replayed in, and the hooks that a drafter gives it.

A drafter keeps what it needs in a *state*, a bundle of its own. Each hook is a kernel that takes
the state first. `at` is the position of the next token, so the history is all that is before it.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from tokmill.base.array_types import I32
from tokmill.jit.kernel import EntryPoint, entry_point, inlined
from tokmill.serving.drafters.shared.requests import Requests
from tokmill.serving.drafters.shared.score import Score, verify

# It takes (state, score, setting, request, at). It goes on from that request and position, and
# gives the two where it stopped.
Loop: TypeAlias = EntryPoint[..., tuple[int, int]]

START = -1  # stands for `at` before a request has begun


class Hooks(NamedTuple):
    state: Any  # its class
    # The draft, which may be empty: (state, requests, request, at).
    propose: Callable[[Any, Requests, int, int], I32]
    drafts_first_token: bool = False  # if not, that comes from the prefill
    # Takes the same. It is called before each step, whoever drafts, and at the reply's end.
    observe: Callable[[Any, Requests, int, int], None] | None = None
    # After a draft of its own: (state, tokens proposed, tokens accepted).
    after_verify: Callable[[Any, int, int], None] | None = None
    # Whether the state can take the next step. If not, the loop stops for it to be grown.
    has_capacity: Callable[[Any, Requests, int, int], bool] | None = None
    is_tree: bool = False  # then its size is fixed, and `max_tokens` does not cut it


@functools.cache
def propose_when_due(hooks: Hooks) -> Callable[[Any, Requests, int, int], I32]:
    """`propose`, for the steps at which a server would call it."""
    propose, skipped = hooks.propose, 0 if hooks.drafts_first_token else 1

    @inlined
    def propose_if_due(state: hooks.state, requests: Requests, request: int, at: int) -> I32:  # type: ignore[name-defined]
        if at < requests.reply_starts[request] + skipped:
            return requests.tokens[:0]
        return propose(state, requests, request, at)

    return propose_if_due


@functools.cache
def decoding_loop(hooks: Hooks) -> Loop:
    propose, is_tree = propose_when_due(hooks), hooks.is_tree
    observe, after_verify, has_capacity = hooks.observe, hooks.after_verify, hooks.has_capacity

    @entry_point
    def decode(
        state: hooks.state,  # type: ignore[name-defined]
        score: Score,
        setting: int,
        request: int,
        at: int,
    ) -> tuple[int, int]:
        requests = score.requests
        while request < len(requests.ends):
            at, end = max(at, requests.reply_starts[request]), requests.ends[request]
            limit = requests.limits[request] - 1  # the model adds a token of its own
            while True:
                if has_capacity is not None:  # noqa: SIM102  (so that Numba drops the branch)
                    if not has_capacity(state, requests, request, at):
                        return request, at
                if observe is not None:
                    observe(state, requests, request, at)
                if at == end:
                    break
                if at < limit or is_tree:
                    draft = propose(state, requests, request, at)
                    if len(draft):
                        size = len(draft) if is_tree else limit - at
                        accepted = verify(score, setting, request, at, draft[:size])
                        if after_verify is not None:
                            after_verify(state, len(draft), accepted)
                        at += accepted
                at = min(at + 1, end)
            request, at = request + 1, START
        return request, at

    return decode
