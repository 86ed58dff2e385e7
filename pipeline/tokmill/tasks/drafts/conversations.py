"""Requests from conversations and from logged calls."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I32
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.calls import turns
from tokmill.calls.call import Call
from tokmill.calls.content.requests import Request, text_of
from tokmill.calls.json_values import Object, refusing_deep_nesting
from tokmill.calls.reader import CallReader
from tokmill.calls.served import served_ids
from tokmill.inputs.batch import Batch
from tokmill.prompts.counting import renderer_of
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.replay import SLICE_TOKENS, Traffic
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts.sources import PlacedTraffic, Source


class _Request(NamedTuple):
    row: int
    turn: int
    message: I32
    prompt: I32
    reply: I32
    is_served: bool = False


class Conversations(Source):
    def __init__(self, options: DraftsOptions, encoding: Encoding, *, with_messages: bool) -> None:
        """`with_messages`: some drafter searches the last user message."""
        column = options.column
        self._columns = (column,) if column else ("messages", "conversations")
        self._turns, self._encoding, self._with_messages = options.turns, encoding, with_messages
        self._reader = CallReader(column, shape=options.shape, paths=mapped_paths(options.map))
        names = (column,) if column else (*self._columns, *self._reader.required)
        what, option = "conversations", "--column, or --prompt-column and --reply-column"
        self.required_columns = (RequiredColumn(names, _may_hold_calls, what, option),)
        self.optional_columns = self._reader.columns
        try:
            self.renderer = renderer_of(encoding)
        except ValueError as error:
            raise UsageError(
                f"--tokenizer: {error}. Conversations need one; --prompt-column and "
                "--reply-column do not."
            ) from None

    def options(self) -> dict[str, Any]:
        columns, framing = list(self._columns), self.renderer.fingerprint or "plain"
        return {"column": columns, "turns": self._turns, "framing": framing}

    def runs(self, batch: Batch, seen: set[str]) -> Iterator[PlacedTraffic]:
        waiting, size = list[_Request](), 0
        for row, calls in itertools.groupby(self._reader.calls(batch), operator.itemgetter(0)):
            try:
                with refusing_deep_nesting():
                    requests = self._of_row(row, [call for _, call in calls], seen)
            except ValueError as error:
                batch.reject(row, str(error))
                continue
            waiting += requests
            size += sum(len(request.prompt) + len(request.reply) for request in requests)
            if size >= SLICE_TOKENS:
                yield _run_of(waiting)
                waiting, size = [], 0
        if waiting:
            yield _run_of(waiting)

    def _of_row(self, row: int, calls: list[Call], seen: set[str]) -> list[_Request]:
        """A repeat is left out, since a drafter that remembers would guess all of it."""
        requests, own = list[_Request](), set[str]()
        for call in calls:
            identities = set(filter(None, (call.identity, call.second_identity)))
            is_new = seen.isdisjoint(identities) and own.isdisjoint(identities)
            if is_new and (more := self._requests(row, call)):
                requests += more
                own |= identities
        seen |= own  # only now, since a bad call rejects all of its row
        return requests

    def _requests(self, row: int, call: Call) -> list[_Request]:
        if call.outcome != "ok":
            return []
        if not (served := served_ids(call)):
            return self._rendered(row, call)
        try:
            prompt, reply = map(id_lists.checked_ids, served)
        except ValueError as error:
            raise ValueError(f"a list of served ids {error}") from None
        asked = call.request() if self._with_messages else None
        message = self._last_user(asked.messages if asked else [], None)
        return [_Request(row, 0, message, prompt, reply, is_served=True)]

    def _rendered(self, row: int, call: Call) -> list[_Request]:
        if call.body is None or call.body.get("messages") == []:
            return []
        # Without its response, a request's last assistant turn is the reply of an earlier call.
        if not (call.is_conversation or call.replies()) or not (whole := call.conversation()):
            return []
        if "server-side state" in whole.unknowns:  # the log lacks the start of the prompt
            return []
        if whole.api == "bare":
            return self._completion(row, whole)
        # A log has a call for each earlier turn too.
        is_each_turn = self._turns == "all" and call.is_conversation
        if not (places := turns.reply_places(whole)[0 if is_each_turn else -1 :]):
            return []
        turns.check_size(whole, places, self._encoding.count, id_lists.MOST_IDS)
        messages, requests, size = whole.messages, list[_Request](), 0
        first = sum(message["role"] == "assistant" for message in messages[: places[0]])
        for place, (prompt, reply) in zip(places, self.renderer.exchanges(whole, places)):  # noqa: B905
            if (size := size + len(prompt) + len(reply)) > id_lists.MOST_IDS:
                raise ValueError(turns.over_the_limit(id_lists.MOST_IDS))
            asked = self._last_user(messages, place)
            requests.append(_Request(row, first + len(requests), asked, prompt, reply))
        return requests

    def _completion(self, row: int, whole: Request) -> list[_Request]:
        """Text that the model went on with, which has no framing."""
        if len(whole.messages) != 2:
            raise ValueError("it has several prompts, which are not one request to a drafter")
        prompt, reply = (
            id_lists.checked_ids(one.get("ids") or self._encoding.encode_ordinary(text_of(one)))
            for one in whole.messages
        )
        return [_Request(row, 0, prompt[: len(prompt) * self._with_messages], prompt, reply)]

    def _last_user(self, messages: list[Object], place: int | None) -> I32:
        for message in reversed(messages[:place] if self._with_messages else ()):
            if message["role"] == "user":
                return np.array(self._encoding.encode_ordinary(text_of(message, "\n")), np.int32)
        return id_lists.NO_IDS


def _run_of(requests: list[_Request]) -> PlacedTraffic:
    rows, numbers, *parts, is_served = zip(*requests, strict=True)
    messages, prompts, replies = map(id_lists.joined, parts)
    return PlacedTraffic(
        Traffic(messages, prompts, replies), *map(np.array, (rows, numbers, is_served))
    )


def _may_hold_calls(kind: pa.DataType) -> bool:
    """Anything but lists of ids, which are for --prompt-column."""
    is_list = isinstance(kind, id_lists.LIST_TYPES)
    return not (is_list and pa.types.is_integer(kind.value_type))
