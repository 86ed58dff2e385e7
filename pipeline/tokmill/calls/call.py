"""This module defines `Call`, which is what every shape makes of a logged call to a model."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from tokmill.calls.content.requests import Request
from tokmill.calls.json_values import Object

if TYPE_CHECKING:
    from tokmill.calls.shape import Api

# Only a call that is `ok` is charged. A `cached` one was answered by a gateway's own cache, and an
# `unbilled` one went to an endpoint that is free, such as one that counts tokens.
Outcome = Literal["ok", "failed", "cached", "unbilled"]

# A shape that ranks calls by a logged count caps it, so that an absurd one still fits in 64 bits.
HIGHEST_RANK = 2**53


class Call(msgspec.Struct, kw_only=True, gc=False):
    """A call is one request to a model with its response, or a log's sum of many.

    A field of type Any is as it was logged, and unchecked. The bodies too stay as they were logged
    until a method reads them, since most bills need only the usage. Those methods raise a
    ValueError that names what is wrong.
    """

    # What was called, when, and by whom.
    model: Any = None  # the model that the request names
    answered_by: Any = None  # the model that the response names
    host: str = ""  # the request's URL, or the name of a provider
    time: Any = None
    service: Any = None  # the service tier, such as "batch" or "flex"
    project: str | None = None  # an agent's project is its working folder
    session: str | None = None
    user: str | None = None

    # What it used.
    usage: Any = None  # see `tokmill.calls.usage`
    # These are billed on top of `usage`. Each has its model, or None for the call's own.
    more_usage: tuple[tuple[Any, Object], ...] = ()
    superseded_tokens: float = 0  # no figure that `usage` has corrected is larger than this
    outcome: Outcome = "ok"
    tool_cost: Any = None  # in dollars, as the logging tool worked it out
    is_sum: bool = False  # the usage is the sum of many calls
    long_context: bool = False  # a sum says that its calls had the long-context rates
    longest_prompt: int = 0  # a sum says that none of its calls had a longer prompt
    reasons: tuple[str, ...] = ()  # why its cost is an estimate; see `tokmill.calls.reasons`
    is_stand_in: bool = False  # it stands for figures that no shape has read, and has no price

    # Of the calls that share an identity, in any files, only the one with the highest rank counts.
    identity: str | None = None
    second_identity: str | None = None  # for a log that repeats calls in two ways
    rank: int = 0
    # A parent, such as an agent's span, repeats the usage of the calls below it. Those list the
    # parent's key in `covers`. A call does not count if any call covers a key in its `covered_by`.
    covers: tuple[str, ...] = ()
    covered_by: tuple[str, ...] = ()
    # A *total*, such as a run's result, states the sum of the calls that list this key in `covers`.
    # Those are its *parts*, and it counts for what they lack. The totals of one key are added up.
    total_of: str | None = None
    # Its key's totals may include each other. So if the key has parts, only the largest counts.
    may_nest: bool = False
    # A Batch's request asks under a key, and its result answers under it. In a bill, each result
    # takes the place of one request. Other jobs need the request's text, and so ignore these.
    asks: str | None = None
    answers: str | None = None

    # How it was logged.
    shape: str = ""  # the name of the shape that read it; a `CallReader` always sets it
    keeps_shape: bool = False  # the reader leaves that name as it is
    is_exported: bool = False  # a tool wrote it, and may have cut or redacted its bodies
    may_lack_model: bool = False  # if it names none, it is unpriced and not a bad row
    api: "Api | None" = None  # reads the two bodies
    body: Object | None = None  # the request's
    response: Object | None = None
    is_conversation: bool = False  # the body's last message is the reply, if it is an assistant's
    # This says which column of the row has text that belongs in the conversation, and is not in
    # it. A count follows the trainers, which pass such text over. Training on the row is refused.
    unread: str | None = None
    read_columns: Collection[str] = ()  # those of the user's own row that its messages are from
    # This is a body with the call's own turns and its reply, from a log that has no request. It
    # lacks any earlier turns, and so can be learnt from, but not counted as the prompt.
    exchange: Object | None = None

    def first_key(self) -> str | None:
        """Return a key by which the call may turn out to be a duplicate, if it has any."""
        keys = (self.identity, self.second_identity, self.total_of, *self.covered_by)
        return next(filter(None, keys), None)

    def request(self) -> Request | None:
        """Return all that was sent. A conversation is returned whole, with its reply."""
        if not self.api or self.body is None:
            return None
        return self.api.request(self.body)

    def replies(self) -> list[Object]:
        """Return the response's messages: one for each choice, or for each item of the output."""
        if not (self.api and self.response):
            return []
        return self.api.replies(self.response)

    def conversation(self) -> Request | None:
        """Return what was sent, followed by the first reply as one message."""
        request = self.request()
        if not request or (self.is_conversation and request.has_reply()):
            return request
        if not (self.api and self.response):
            return request
        reply = self.api.first_reply(self.response)
        return request.followed_by(reply) if reply else request
