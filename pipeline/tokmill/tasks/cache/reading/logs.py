"""This module reads the requests of logged calls and of conversations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls.call import Call
from tokmill.calls.content.requests import text_of
from tokmill.calls.json_values import expect, is_given
from tokmill.calls.usage import UNKNOWN
from tokmill.inputs.timestamps import Clock
from tokmill.serving.caches.analysis.request_table import request_table, terms_columns
from tokmill.serving.id_lists import MOST_IDS
from tokmill.tasks.cache import CacheOptions
from tokmill.tasks.cache.reading.framing import FramedRequest, Framing
from tokmill.traffic.calls import Calls
from tokmill.traffic.routes import LONGEST_MODEL_NAME
from tokmill.traffic.times import call_times
from tokmill.traffic.turns import Turns, read_turns
from tokmill.traffic.usage import CallUsage


class _LoggedRequest(NamedTuple):
    turn: int
    model: str | None
    salt: str | None
    framed: FramedRequest
    has_usage: bool  # whether the call's usage is this request's


class LogReader:
    def __init__(self, options: CacheOptions, framing: Framing, clock: Clock) -> None:
        self._options = options
        self._framing = framing
        self._clock = clock

    def requests(self, calls: Calls, usage: CallUsage) -> pa.RecordBatch:
        """Return the table of requests.

        A call that failed, or that a gateway answered, reached no cache and has no request.
        """
        requests: list[_LoggedRequest] = []
        owners: list[int] = []
        for index, of_call in read_turns(calls, self._requests_of):
            requests += of_call
            owners += [index] * len(of_call)
        call_indices = np.array(owners, np.int64)

        amounts = usage.amounts
        has_usage = np.array([request.has_usage for request in requests], bool)
        has_logged_tokens = has_usage & (amounts.prompt[call_indices] != UNKNOWN)
        logged_tokens = np.where(has_logged_tokens, amounts.prompt[call_indices], 0)
        # A server that was not asked to report its hits has not logged that there were none.
        has_logged_hits = has_logged_tokens & usage.reports_cache()[call_indices]
        logged_hits = amounts.cache_read[call_indices]
        logged_writes = amounts.cache_write[call_indices]
        logged_long_writes = amounts.parts["cache_write_1h"][call_indices]

        all_framed = list(map(self._with_logged_tokens, requests, logged_tokens.tolist()))
        times = call_times(calls, self._clock)
        return request_table(
            call_indices,
            turn=[request.turn for request in requests],
            model=[request.model for request in requests],
            salt=[request.salt for request in requests],
            time=columns.to_arrow(times.values[call_indices], times.is_known[call_indices]),
            prompt=[framed.prompt for framed in all_framed],
            reply=[framed.reply for framed in all_framed],
            prompt_tokens=[framed.prompt_tokens for framed in all_framed],
            reason=[framed.reason for framed in all_framed],
            spans=[framed.spans for framed in all_framed],
            tool_set=[framed.tool_set for framed in all_framed],
            encoding=[framed.encoding for framed in all_framed],
            **terms_columns([framed.terms for framed in all_framed]),
            logged_prompt_tokens=columns.to_arrow(logged_tokens, has_logged_tokens),
            logged_cached_tokens=columns.to_arrow(logged_hits, has_logged_hits),
            logged_writes=np.where(has_usage, logged_writes, 0),
            logged_long_writes=np.where(has_usage, logged_long_writes, 0),
        )

    def _with_logged_tokens(self, request: _LoggedRequest, logged_tokens: int) -> FramedRequest:
        if logged_tokens > 0 and request.framed.prompt is not None:
            return self._framing.with_logged_tokens(request.framed, logged_tokens)
        return request.framed

    def _requests_of(self, turns: Turns) -> list[_LoggedRequest]:
        call = turns.call
        model = self._model_of(call)
        all_framed = []
        tokens = 0
        for framed in self._frame_each(turns, model or ""):
            all_framed.append(framed)
            tokens += framed.prompt_tokens or 0
            if tokens > MOST_IDS:
                raise ValueError(f"its requests are over the limit of {MOST_IDS:,} tokens")
        if not all_framed:
            all_framed = [FramedRequest()]  # It still counts, as a call whose prompt is not known.

        # A conversation's usage is that of its last turn. The usage of several bare prompts is
        # their sum, and so belongs to none of them.
        turn_with_usage = None
        if call.is_conversation or len(all_framed) == 1:
            turn_with_usage = len(all_framed) - 1
        given_salt = call.body.get("cache_salt") if call.body else None
        salt = str(given_salt) if given_salt else None
        return [
            _LoggedRequest(turn, model, salt, framed, has_usage=turn == turn_with_usage)
            for turn, framed in enumerate(all_framed)
        ]

    def _model_of(self, call: Call) -> str | None:
        # Each snapshot of a model has its own cache, so the response's name beats the request's.
        given = self._options.model or call.answered_by or call.model
        if not is_given(given):
            return None
        model: str = expect(given, str, "the model").strip()
        if len(model) > LONGEST_MODEL_NAME:
            raise ValueError(f"the model's name is over {LONGEST_MODEL_NAME} characters long")
        return model

    def _frame_each(self, turns: Turns, model: str) -> Iterator[FramedRequest]:
        """Yield each request that a server received for this call."""
        framing = self._framing
        if served := framing.from_served_ids(turns):
            yield served
            return
        body = turns.call.body or {}
        every_turn = self._options.turns == "all"
        for request, reply in turns.requests(framing.encoding.count, every_turn=every_turn):
            if request.api != "bare":
                yield framing.frame(model, body, request, reply)
                continue
            # A bare request may have several prompts, and then its replies cannot be matched.
            reply_text = text_of(reply) if reply and len(request.messages) == 1 else ""
            for prompt in request.messages:
                yield framing.frame_bare(model, body, prompt, reply_text)
