"""This module makes requests of conversations and of logged calls."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base.array_types import I32
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.calls.content.requests import Request, text_of
from tokmill.calls.json_values import Object
from tokmill.calls.reader import CallReader
from tokmill.inputs.batch import Batch
from tokmill.prompts.counting import renderer_of
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.replay import SLICE_TOKENS, Traffic
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts.sources import Requests, Run, Source
from tokmill.traffic.calls import Calls
from tokmill.traffic.duplicates import SeenCalls
from tokmill.traffic.turns import Replies, Turns, check_replayed_tokens, read_turns


class _Request(NamedTuple):
    turn: int
    message: I32  # the last user message, if some drafter searches it
    prompt: I32
    reply: I32
    is_served: bool = False


class Conversations(Source):
    reads_calls = True

    def __init__(self, options: DraftsOptions, encoding: Encoding, *, with_messages: bool) -> None:
        """`with_messages` says that some drafter searches the last user message."""
        column = options.column
        paths = mapped_paths(options.map)
        self._columns = (column,) if column else ("messages", "conversations")
        self._turns = options.turns
        self._encoding = encoding
        self._with_messages = with_messages
        self._reader = CallReader(column, shape=options.shape, paths=paths)

        names = (column,) if column else (*self._columns, *self._reader.required)
        option = "--column, or --prompt-column and --reply-column"
        conversations = RequiredColumn(names, _may_hold_calls, "conversations", option)
        self.required_columns = (conversations, *mapped_columns(paths))
        self.optional_columns = columns_of_calls(self._reader)
        try:
            self.renderer = renderer_of(encoding)
        except ValueError as error:
            raise UsageError(
                f"--tokenizer: {error}. Conversations need one; --prompt-column and "
                "--reply-column do not."
            ) from None

    def options(self) -> dict[str, Any]:
        framing = self.renderer.fingerprint or "plain"
        return {"column": list(self._columns), "turns": self._turns, "framing": framing}

    def read(self, batch: Batch, seen: SeenCalls | None) -> Requests:
        calls = Calls(batch, self._reader)
        return Requests(self._runs(calls, seen), calls)

    def _runs(self, calls: Calls, seen: SeenCalls | None) -> Iterator[Run]:
        """Gather whole rows until they have enough tokens, so that few are in memory at once."""
        requests: list[_Request] = []
        owners: list[int] = []
        tokens = 0
        for index, of_call in read_turns(calls, self._requests_of, seen=seen):
            if tokens >= SLICE_TOKENS and calls.rows[index] != calls.rows[owners[-1]]:
                yield _run_of(calls, owners, requests)
                requests = []
                owners = []
                tokens = 0
            requests += of_call
            owners += [index] * len(of_call)
            tokens += sum(len(request.prompt) + len(request.reply) for request in of_call)
        if requests:
            yield _run_of(calls, owners, requests)

    def _requests_of(self, turns: Turns) -> list[_Request]:
        if served := turns.served_ids():
            asked = turns.call.request() if self._with_messages else None
            message = self._last_user_message(asked.messages if asked else [])
            return [_Request(0, message, served.prompt, served.reply, is_served=True)]
        replies = turns.replies(self._encoding.count, every_turn=self._turns == "all")
        if not replies:
            return []
        if replies.conversation.api == "bare":
            return [self._completion(replies.conversation)]
        return self._rendered(replies)

    def _rendered(self, replies: Replies) -> list[_Request]:
        conversation, positions = replies
        messages = conversation.messages
        first_turn = sum(message["role"] == "assistant" for message in messages[: positions[0]])
        requests: list[_Request] = []
        tokens = 0
        exchanges = self.renderer.exchanges(conversation, positions)
        for position, (prompt, reply) in zip(positions, exchanges, strict=False):
            tokens += len(prompt) + len(reply)
            check_replayed_tokens(tokens)
            asked = self._last_user_message(messages[:position])
            requests.append(_Request(first_turn + len(requests), asked, prompt, reply))
        return requests

    def _completion(self, whole: Request) -> _Request:
        """Read a text that the model went on with, which has no framing."""
        if len(whole.messages) != 2:
            raise ValueError("it has several prompts, which are not one request to a drafter")
        prompt, reply = map(self._ids_of_bare, whole.messages)
        return _Request(0, prompt if self._with_messages else id_lists.NO_IDS, prompt, reply)

    def _ids_of_bare(self, message: Object) -> I32:
        ids = message.get("ids") or self._encoding.encode_ordinary(text_of(message))
        return id_lists.checked_ids(ids)

    def _last_user_message(self, messages: list[Object]) -> I32:
        if not self._with_messages:
            return id_lists.NO_IDS
        for message in reversed(messages):
            if message["role"] == "user":
                return np.array(self._encoding.encode_ordinary(text_of(message, "\n")), np.int32)
        return id_lists.NO_IDS


def _run_of(calls: Calls, owners: list[int], requests: list[_Request]) -> Run:
    traffic = Traffic(
        id_lists.joined([request.message for request in requests]),
        id_lists.joined([request.prompt for request in requests]),
        id_lists.joined([request.reply for request in requests]),
    )
    indices = np.array(owners, np.int64)
    turns = np.array([request.turn for request in requests], np.int64)
    is_served = np.array([request.is_served for request in requests], bool)
    return Run(traffic, calls.rows[indices], indices, turns, is_served)


def _may_hold_calls(kind: pa.DataType) -> bool:
    """Accept anything but lists of ids, which are for --prompt-column."""
    is_list = isinstance(kind, id_lists.LIST_TYPES)
    return not (is_list and pa.types.is_integer(kind.value_type))
