"""One call to a model, whatever shape it was logged in."""

from typing import TYPE_CHECKING, Any, Literal

import msgspec

from tokmill.calls.content.requests import Request
from tokmill.calls.json_values import Object

if TYPE_CHECKING:
    from tokmill.calls.shape import Api

# Only a call that is `ok` is charged. A `cached` one was answered by a gateway's own cache, and an
# `unbilled` one went to an endpoint that is free, such as one that counts tokens.
Outcome = Literal["ok", "failed", "cached", "unbilled"]


class Call(msgspec.Struct, kw_only=True, gc=False):
    """What was said stays as it was logged until it is asked for, since most bills need only the
    usage. The methods that read it raise a ValueError that names what is wrong.
    """

    model: Any = None  # as the request names it
    answered_by: Any = None  # the model that the response names
    host: str = ""  # the request's URL, or the name of a provider
    time: Any = None  # as it was logged
    service: Any = None  # such as "batch" or "flex"
    usage: Any = None  # as it was logged; see `tokmill.calls.usage`
    more_usage: tuple[tuple[Any, Object], ...] = ()  # billed beside it, with any other model
    outcome: Outcome = "ok"
    identity: str | None = None  # of the calls that share one, in any files, only one counts:
    rank: int = 0  # the one with the highest rank
    second_identity: str | None = None  # the same, for a log that repeats calls in two ways
    covers: tuple[str, ...] = ()  # the keys of the parents whose sums include this call
    covered_by: tuple[str, ...] = ()  # it does not count if any call covers one of these keys
    tool_cost: Any = None  # in dollars, as the logging tool worked it out
    is_sum: bool = False  # of many calls
    long_context: bool = False  # a sum says that its calls had the long-context rates
    reasons: tuple[str, ...] = ()  # why its cost is an estimate
    shape: str = ""  # the name of the shape that read it; a `CallReader` always sets it
    project: str | None = None  # an agent's project is its working folder
    session: str | None = None
    user: str | None = None
    is_exported: bool = False  # a tool wrote it, and may have cut or redacted its bodies

    api: "Api | None" = None  # reads the two below
    body: Object | None = None
    response: Object | None = None
    is_conversation: bool = False  # the body's last message is the reply, if it is an assistant's

    def request(self) -> Request | None:
        """All that was sent. A conversation is whole, with its reply."""
        return self.api.request(self.body) if self.api and self.body is not None else None

    def replies(self) -> list[Object]:
        """The messages of the response: one for each choice, or for each item of the output."""
        return self.api.replies(self.response) if self.api and self.response else []

    def conversation(self) -> Request | None:
        """What was sent, followed by the first reply, as one message."""
        request = self.request()
        if not request or (self.is_conversation and request.has_reply()):
            return request
        reply = self.api.first_reply(self.response) if self.api and self.response else None
        return request.followed_by(reply) if reply else request
