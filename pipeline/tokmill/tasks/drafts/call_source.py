"""This module reads requests from logged calls, and from a dataset's conversations."""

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
from tokmill.prompts.counting import check_choice, renderer_of
from tokmill.serving import id_lists
from tokmill.serving.drafters.shared.requests import Traffic
from tokmill.serving.replay import SLICE_TOKENS
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts.sources import BatchRequests, RequestChunk, RequestSource
from tokmill.traffic.calls import Calls
from tokmill.traffic.duplicates import SeenCalls
from tokmill.traffic.turns import Replies, Turns, check_replayed_tokens, read_turns

_USUAL_COLUMNS = ("messages", "conversations")


class _EncodedRequest(NamedTuple):
    turn: int
    user_message: I32  # the last one before the reply; empty unless some drafter searches it
    prompt: I32
    reply: I32
    is_served: bool = False


class CallSource(RequestSource):
    """A logged call is one request. With `--turns all`, a conversation has one for each reply."""

    reads_calls = True

    def __init__(
        self, options: DraftsOptions, encoding: Encoding, *, needs_user_messages: bool
    ) -> None:
        """`needs_user_messages` says that some drafter searches the last user message."""
        self._turns = options.turns
        self._encoding = encoding
        self._needs_user_messages = needs_user_messages
        paths = mapped_paths(options.map)
        self._reader = CallReader(options.column, shape=options.shape, paths=paths)

        self._columns = (options.column,) if options.column else _USUAL_COLUMNS
        columns_of_logs = () if options.column else self._reader.required
        accepted_columns = (*self._columns, *columns_of_logs)
        option = "--column, or --prompt-column and --reply-column"
        conversations = required_calls(accepted_columns, "conversations", option, _may_hold_calls)
        self.required_columns = (conversations, *mapped_columns(paths))
        self.optional_columns = columns_of_calls(self._reader)

        choice = options.template_choice()
        check_choice(choice, encoding)
        try:
            self._renderer = renderer_of(encoding, choice=choice)
        except ValueError as error:
            raise UsageError(
                f"--tokenizer: {error}. Conversations need a chat template, so give a tokenizer "
                "that has one, give one with --chat-template, or read plain text with "
                "--prompt-column and --reply-column."
            ) from None
        self.framing = self._renderer.framing

    def resolved_options(self) -> dict[str, Any]:
        return {
            "column": list(self._columns),
            "turns": self._turns,
            "framing": self._renderer.fingerprint or "plain",
        }

    def read(self, batch: Batch, seen: SeenCalls | None) -> BatchRequests:
        calls = Calls(batch, self._reader)
        return BatchRequests(self._chunks(calls, seen), calls)

    def _chunks(self, calls: Calls, seen: SeenCalls | None) -> Iterator[RequestChunk]:
        """Gather whole rows until they have enough tokens, so that few are in memory at once."""
        requests: list[_EncodedRequest] = []
        call_indices: list[int] = []  # by request
        tokens = 0
        for index, of_call in read_turns(calls, self._requests_of, seen=seen):
            is_full = tokens >= SLICE_TOKENS
            if is_full and calls.rows[index] != calls.rows[call_indices[-1]]:
                yield _chunk_of(calls, call_indices, requests)
                requests = []
                call_indices = []
                tokens = 0
            for request in of_call:
                requests.append(request)
                call_indices.append(index)
                tokens += len(request.prompt) + len(request.reply)
        if requests:
            yield _chunk_of(calls, call_indices, requests)

    def _requests_of(self, turns: Turns) -> list[_EncodedRequest]:
        if served := turns.served_ids():
            request = turns.call.request() if self._needs_user_messages else None
            user_message = self._last_user_message(request.messages if request else [])
            return [_EncodedRequest(0, user_message, served.prompt, served.reply, is_served=True)]
        replies = turns.replies(self._encoding.count, every_turn=self._turns == "all")
        if not replies:
            return []
        if replies.conversation.api == "bare":
            return [self._plain_completion(replies.conversation)]
        return self._rendered_turns(replies)

    def _rendered_turns(self, replies: Replies) -> list[_EncodedRequest]:
        """Lay out each reply, and the messages before it, by the tokenizer's chat template."""
        conversation, positions = replies
        messages = conversation.messages
        earlier_roles = [message["role"] for message in messages[: positions[0]]]
        first_turn = earlier_roles.count("assistant")

        requests: list[_EncodedRequest] = []
        tokens = 0
        exchanges = self._renderer.exchanges(conversation, positions)
        for position, (prompt, reply) in zip(positions, exchanges, strict=False):
            tokens += len(prompt) + len(reply)
            check_replayed_tokens(tokens)
            turn = first_turn + len(requests)
            user_message = self._last_user_message(messages[:position])
            requests.append(_EncodedRequest(turn, user_message, prompt, reply))
        return requests

    def _plain_completion(self, conversation: Request) -> _EncodedRequest:
        """Encode a text and the model's continuation of it, neither of which has a template."""
        if len(conversation.messages) != 2:
            raise ValueError("it has several prompts, which are not one request to a drafter")
        prompt, reply = map(self._unframed_ids, conversation.messages)
        user_message = prompt if self._needs_user_messages else id_lists.NO_IDS
        return _EncodedRequest(0, user_message, prompt, reply)

    def _unframed_ids(self, message: Object) -> I32:
        ids = message.get("ids") or self._encoding.encode_ordinary(text_of(message))
        return id_lists.checked_ids(ids)

    def _last_user_message(self, messages: list[Object]) -> I32:
        if not self._needs_user_messages:
            return id_lists.NO_IDS
        for message in reversed(messages):
            if message["role"] == "user":
                return np.array(self._encoding.encode_ordinary(text_of(message, "\n")), np.int32)
        return id_lists.NO_IDS


def _chunk_of(
    calls: Calls, call_indices: list[int], requests: list[_EncodedRequest]
) -> RequestChunk:
    traffic = Traffic(
        messages=id_lists.joined([request.user_message for request in requests]),
        prompts=id_lists.joined([request.prompt for request in requests]),
        replies=id_lists.joined([request.reply for request in requests]),
    )
    indices = np.array(call_indices, np.int64)
    return RequestChunk(
        traffic=traffic,
        rows=calls.rows[indices],
        calls=indices,
        turns=np.array([request.turn for request in requests], np.int64),
        is_served=np.array([request.is_served for request in requests], bool),
    )


def _may_hold_calls(column_type: pa.DataType) -> bool:
    """Accept anything but lists of ids, which are for --prompt-column."""
    is_list = isinstance(column_type, id_lists.LIST_TYPES)
    return not (is_list and pa.types.is_integer(column_type.value_type))
