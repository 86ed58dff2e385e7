"""Requests from conversations and from logged calls."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, refusing_deep_nesting
from tokmill.calls.reader import CallReader
from tokmill.calls.requests import text_of
from tokmill.calls.served import served_ids
from tokmill.inputs.batch import Batch
from tokmill.jit.arrays import I32
from tokmill.prompts.counting import renderer_of
from tokmill.runner.job import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.replay import SLICE_TOKENS, Traffic
from tokmill.tasks.drafts.sources import Run, Source

# Each turn's prompt holds all earlier turns, so a conversation's work grows as their square.
MOST_TURNS = 1000


class _Request(NamedTuple):
    row: int
    turn: int
    message: I32
    prompt: I32
    reply: I32
    is_served: bool = False


class Conversations(Source):
    def __init__(
        self, column: str | None, turns: str, encoding: Encoding, *, with_messages: bool
    ) -> None:
        """`with_messages`: some drafter searches the last user message."""
        self._columns = (column,) if column else ("messages", "conversations")
        self._turns, self._encoding, self._with_messages = turns, encoding, with_messages
        option = "--column, or --prompt-column and --reply-column"
        self.required_columns = (
            RequiredColumn(self._columns, _holds_conversations, "conversations", option),
        )
        self._reader = CallReader(column)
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

    def runs(self, batch: Batch) -> Iterator[Run]:
        waiting, size = list[_Request](), 0
        for row, call in self._reader.calls(batch):
            try:
                with refusing_deep_nesting():
                    requests = self._requests(row, call)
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
        messages = whole.messages
        turns = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        chosen = list(enumerate(turns))[0 if self._turns == "all" else -1 :]
        # An opening greeting answers no request.
        chosen = [(turn, place) for turn, place in chosen if place]
        if len(chosen) > MOST_TURNS:
            raise ValueError(
                f"the conversation is over the limit of {MOST_TURNS:,} turns for --turns all"
            )
        if not chosen:
            return []
        exchanges = self.renderer.exchanges(whole, [place for _, place in chosen])
        requests, size = [], 0
        for (turn, place), (prompt, reply) in zip(chosen, exchanges, strict=True):
            if (size := size + len(prompt) + len(reply)) > id_lists.MOST_IDS:
                raise ValueError(
                    f"the replayed turns are over the limit of {id_lists.MOST_IDS:,} tokens"
                )
            requests.append(_Request(row, turn, self._last_user(messages, place), prompt, reply))
        return requests

    def _last_user(self, messages: list[Object], place: int | None) -> I32:
        for message in reversed(messages[:place] if self._with_messages else ()):
            if message["role"] == "user":
                return np.array(self._encoding.encode_ordinary(text_of(message, "\n")), np.int32)
        return id_lists.NO_IDS


def _run_of(requests: list[_Request]) -> Run:
    rows, turns, *parts, is_served = zip(*requests, strict=True)
    messages, prompts, replies = map(id_lists.joined, parts)
    return Run(Traffic(messages, prompts, replies), *map(np.array, (rows, turns, is_served)))


def _holds_conversations(kind: pa.DataType) -> bool:
    """Lists of messages, or JSON text."""
    if isinstance(kind, pa.BaseExtensionType):
        return _holds_conversations(kind.storage_type)
    is_list = isinstance(kind, id_lists.LIST_TYPES)
    return columns.is_text(kind) or (is_list and not pa.types.is_integer(kind.value_type))
