"""This module compares two models' logged replies to one request, position by position."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.logprobs import (
    NOT_LISTED,
    TOO_UNLIKELY,
    LoggedToken,
    Reply,
    ReplyPosition,
    ResponseLogprobs,
)
from tokmill.logits import top_lists


def counterparts_in(
    other: ResponseLogprobs | None, choice: int, reply: Reply
) -> list[ReplyPosition | None]:
    """Return the other model's position for each position of a reply, or None if it has none.

    After the first token that differs, the two models have read different texts, so no later
    position has a counterpart.
    """
    other_reply = other.replies[choice] if other and choice < len(other.replies) else []
    counterparts: list[ReplyPosition | None] = []
    for position, counterpart in zip(reply, other_reply, strict=False):
        if position.number != counterpart.number:
            break
        counterparts.append(counterpart)
        if not position.token.is_same(counterpart.token):
            break
    return counterparts + [None] * (len(reply) - len(counterparts))


def comparison_metrics(
    positions: Sequence[ReplyPosition],
    counterparts: Sequence[ReplyPosition | None],
    has_logprob: np.ndarray,
) -> dict[str, pa.Array]:
    """Compare each position with its counterpart. `has_logprob` is of the main model."""
    count = len(positions)
    is_compared = np.zeros(count, bool)
    kl = np.zeros(count)
    have_tops = np.zeros(count, bool)
    agrees = np.zeros(count, bool)
    other_logprobs = np.full(count, np.nan)  # of the main model's tokens
    for index, (main, other) in enumerate(zip(positions, counterparts, strict=True)):
        if other is None:
            continue
        is_compared[index] = True
        log_p = _logprobs_by_key(main, other.token)
        log_q = _logprobs_by_key(other, main.token)
        kl[index] = top_lists.kl_at_least((log_p[key], log_q[key]) for key in log_p if key in log_q)
        if main.top and other.top:
            have_tops[index] = True
            agrees[index] = main.top[0].is_same(other.top[0])
        if main.token.is_same(other.token):
            other_logprobs[index] = other.logprob

    has_other_logprob = ~np.isnan(other_logprobs)
    return {
        "compared_tokens": columns.to_arrow(is_compared),
        "kl_at_least": columns.to_arrow(kl, is_compared),
        "top1_agree": columns.to_arrow(agrees, have_tops),
        "top1_agree_unknown": columns.to_arrow(is_compared & ~have_tops),
        "against_logprob": columns.to_arrow(other_logprobs, has_logprob & has_other_logprob),
        "against_unknown": columns.to_arrow(has_logprob & ~has_other_logprob),
    }


def _logprobs_by_key(position: ReplyPosition, other_token: LoggedToken) -> dict[object, float]:
    """Return a position's known logprobs, by keys that the server of `other_token` would share.

    Tokens that cannot be told apart are left to the tail.
    """
    known = list(zip(position.top, position.top_logprobs, strict=True))
    if position.rank == NOT_LISTED:
        known.append((position.token, position.logprob))
    by_key: dict[object, float] = {}
    for token, logprob in known:
        key = token.key_beside(other_token)
        is_ambiguous = key in by_key or not token.has_sure_key_beside(other_token)
        by_key[key] = TOO_UNLIKELY if is_ambiguous else logprob
    return {key: logprob for key, logprob in by_key.items() if logprob > TOO_UNLIKELY}
