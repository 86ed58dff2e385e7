"""This module makes requests of logged calls and of conversations."""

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
from tokmill.serving.id_lists import MOST_IDS
from tokmill.tasks.cache import CacheOptions
from tokmill.tasks.cache.reading.framing import Framed, Framing
from tokmill.tasks.cache.reading.requests import table_of, terms_columns
from tokmill.traffic.calls import Calls
from tokmill.traffic.routes import LONGEST_MODEL_NAME
from tokmill.traffic.times import call_times
from tokmill.traffic.turns import Turns, read_turns
from tokmill.traffic.usage import CallUsage


class _Request(NamedTuple):
    turn: int
    model: str | None
    salt: str | None
    framed: Framed
    has_usage: bool  # whether the call's usage is this request's


class Logs:
    def __init__(self, options: CacheOptions, framing: Framing, clock: Clock) -> None:
        self._options = options
        self._framing = framing
        self._clock = clock

    def requests(self, calls: Calls, usage: CallUsage) -> pa.RecordBatch:
        """A call that failed, or that a gateway answered, reached no cache and has no request."""
        requests: list[_Request] = []
        owners: list[int] = []
        for index, of_call in read_turns(calls, self._requests_of):
            requests += of_call
            owners += [index] * len(of_call)
        indices = np.array(owners, np.int64)

        logged = usage.amounts
        has_usage = np.array([request.has_usage for request in requests], bool)
        is_logged = has_usage & (logged.prompt[indices] != UNKNOWN)
        # A server that was not asked to report its hits has not logged that there were none.
        has_hits = is_logged & usage.reports_cache()[indices]
        logged_tokens = np.where(is_logged, logged.prompt[indices], 0)
        framed = list(map(self._as_logged, requests, logged_tokens.tolist()))
        of_framing = {name: [getattr(one, name) for one in framed] for name in Framed._fields}
        times = call_times(calls, self._clock)
        return table_of(
            indices,
            turn=[request.turn for request in requests],
            model=[request.model for request in requests],
            salt=[request.salt for request in requests],
            time=columns.to_arrow(times.values[indices], times.is_known[indices]),
            logged_prompt_tokens=columns.to_arrow(logged_tokens, is_logged),
            logged_cached_tokens=columns.to_arrow(logged.cache_read[indices], has_hits),
            logged_writes=np.where(has_usage, logged.cache_write[indices], 0),
            logged_long_writes=np.where(has_usage, logged.parts["cache_write_1h"][indices], 0),
            **terms_columns(of_framing.pop("terms")),
            **of_framing,
        )

    def _as_logged(self, request: _Request, logged_tokens: int) -> Framed:
        if logged_tokens > 0 and request.framed.prompt is not None:
            return self._framing.as_logged(request.framed, logged_tokens)
        return request.framed

    def _requests_of(self, turns: Turns) -> list[_Request]:
        call = turns.call
        model = self._model_of(call)
        framed = []
        tokens = 0
        for request in self._framed(turns, model or ""):
            framed.append(request)
            tokens += request.prompt_tokens or 0
            if tokens > MOST_IDS:
                raise ValueError(f"its requests are over the limit of {MOST_IDS:,} tokens")
        if not framed:
            framed = [Framed()]  # It still counts, as a request whose prompt is not known.

        # The usage of several bare prompts is their sum. That of a conversation is its last turn's.
        turn_with_usage = len(framed) - 1 if len(framed) == 1 or call.is_conversation else None
        salt = str((call.body or {}).get("cache_salt") or "") or None
        return [
            _Request(turn, model, salt, request, turn == turn_with_usage)
            for turn, request in enumerate(framed)
        ]

    def _model_of(self, call: Call) -> str | None:
        """Each snapshot of a model has its own cache, so the response's name comes first."""
        given = self._options.model or call.answered_by or call.model
        if not is_given(given):
            return None
        model: str = expect(given, str, "the model").strip()
        if len(model) > LONGEST_MODEL_NAME:
            raise ValueError(f"the model's name is over {LONGEST_MODEL_NAME} characters long")
        return model

    def _framed(self, turns: Turns, model: str) -> Iterator[Framed]:
        framing = self._framing
        if served := framing.as_served(turns):
            yield served
            return
        body = turns.call.body or {}
        every_turn = self._options.turns == "all"
        for request, reply in turns.requests(framing.encoding.count, every_turn=every_turn):
            if request.api != "bare":
                yield framing.framed(model, body, request, reply)
                continue
            # A bare request may have several prompts, and then its replies cannot be matched.
            reply_text = text_of(reply) if reply and len(request.messages) == 1 else ""
            for prompt in request.messages:
                yield framing.bare(model, body, prompt, reply_text)
