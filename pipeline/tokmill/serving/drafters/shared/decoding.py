"""This module has the decoding loop that replays every drafter, and the hooks that the loop calls.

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

# A loop takes (state, score, setting, request, at), and goes on from that request and position. It
# returns the request and position at which it stopped: past the last request, unless the state
# must be grown.
Loop: TypeAlias = EntryPoint[..., tuple[int, int]]

START = -1  # This stands for `at` before a request has begun.


class Hooks(NamedTuple):
    """The hooks tell the decoding loop how one drafter behaves."""

    # The class of the drafter's state.
    state: Any
    # `propose(state, requests, request, at)` returns the draft, which may be empty.
    propose: Callable[[Any, Requests, int, int], I32]
    # Whether it drafts a reply's first token. If not, that token comes from the prefill.
    drafts_first_token: bool = False
    # `observe(state, requests, request, at)` is called before each step and at the reply's end,
    # even where another member of a chain drafts.
    observe: Callable[[Any, Requests, int, int], None] | None = None
    # `after_verify(state, proposed, accepted)` is given the token counts of each of its own drafts.
    after_verify: Callable[[Any, int, int], None] | None = None
    # `has_capacity(state, requests, request, at)` says whether the state has room for the next
    # step. If not, the loop returns, so that Python can grow the state.
    has_capacity: Callable[[Any, Requests, int, int], bool] | None = None
    # Whether a draft stands for a tree, whose size is fixed and is not cut by `max_tokens`.
    is_tree: bool = False


@functools.cache
def propose_when_due(hooks: Hooks) -> Callable[[Any, Requests, int, int], I32]:
    """Wrap `hooks.propose`, so that it is called only at the steps where a server would call it."""
    propose = hooks.propose
    prefill_tokens = 0 if hooks.drafts_first_token else 1

    @inlined
    def propose_if_due(state: hooks.state, requests: Requests, request: int, at: int) -> I32:  # type: ignore[name-defined]
        if at < requests.reply_starts[request] + prefill_tokens:
            return requests.tokens[:0]
        return propose(state, requests, request, at)

    return propose_if_due


@functools.cache
def decoding_loop(hooks: Hooks) -> Loop:
    """Return the loop for these hooks, which are compiled into it as constants."""
    propose = propose_when_due(hooks)
    observe = hooks.observe
    after_verify = hooks.after_verify
    has_capacity = hooks.has_capacity
    is_tree = hooks.is_tree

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
