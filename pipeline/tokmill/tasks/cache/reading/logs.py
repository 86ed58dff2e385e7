"""The requests of logged calls and of conversations."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.calls import turns
from tokmill.calls.call import Call
from tokmill.calls.content.requests import Request, text_of
from tokmill.calls.json_values import Object, expect, is_given, refusing_deep_nesting
from tokmill.calls.reader import CallReader
from tokmill.calls.times import times_of
from tokmill.calls.usage import read_usages
from tokmill.inputs.batch import Batch
from tokmill.inputs.timestamps import Clock
from tokmill.serving.id_lists import MOST_IDS
from tokmill.tasks.cache import CacheOptions
from tokmill.tasks.cache.reading.framing import Framed, Framing
from tokmill.tasks.cache.reading.requests import table_of, terms_columns
from tokmill.tasks.chat.routes import service_named
from tokmill.tasks.common_options import mapped_paths

_MOST_NAME_LENGTH = 500


class _Found(NamedTuple):
    row: int
    call: Call
    turn: int
    model: str | None
    framed: Framed
    has_usage: bool  # whether the call's usage is this request's


class Logs:
    def __init__(self, options: CacheOptions, framing: Framing, clock: Clock) -> None:
        self._options, self._framing, self._clock = options, framing, clock
        self.reader = CallReader(options.column, None, options.shape, mapped_paths(options.map))

    def requests(self, batch: Batch, only: np.ndarray) -> tuple[pa.RecordBatch, list[Call]]:
        """With the call of each. One that failed, or that a gateway answered, reached no cache."""
        found: list[_Found] = []
        for row, call in self.reader.calls(batch, only):
            try:
                with refusing_deep_nesting():
                    found += self._of_call(row, call) if call.outcome == "ok" else ()
            except ValueError as error:
                batch.reject(row, str(error))
        usages = read_usages([one.call.usage if one.has_usage else None for one in found])
        for index, fault in usages.faults.items():
            batch.reject(found[index].row, fault)
        framed = [
            self._framing.as_logged(one.framed, tokens)
            if tokens > 0 and one.framed.prompt is not None
            else one.framed
            for one, tokens in zip(found, usages.prompt.tolist(), strict=True)
        ]
        given = {name: [getattr(one, name) for one in framed] for name in Framed._fields}
        calls, is_logged = [one.call for one in found], usages.prompt >= 0
        # A server that was not asked to report its hits has not logged that there were none.
        has_hits = is_logged & np.array(["cache" in repr(c.usage).lower() for c in calls], bool)
        long_writes = usages.parts.get("cache_write_1h", np.zeros(len(found), np.int64))
        table = table_of(
            np.array([one.row for one in found]),
            turn=[one.turn for one in found],
            model=[one.model for one in found],
            salt=[str((call.body or {}).get("cache_salt") or "") or None for call in calls],
            host=[call.host[:_MOST_NAME_LENGTH] for call in calls],
            service=[service_named(call.service) for call in calls],
            time=columns.to_arrow(*times_of(calls, self._clock)),
            logged_prompt_tokens=columns.to_arrow(usages.prompt, is_logged),
            logged_cached_tokens=columns.to_arrow(usages.cache_read, has_hits),
            logged_writes=usages.cache_write,
            logged_long_writes=long_writes,
            **terms_columns(given.pop("terms")),
            **given,
        )
        return table, calls

    def _of_call(self, row: int, call: Call) -> list[_Found]:
        model = self._options.model or call.answered_by or call.model
        model = expect(model, str, "the model").strip() if is_given(model) else None
        if model and len(model) > _MOST_NAME_LENGTH:
            raise ValueError(f"the model's name is over {_MOST_NAME_LENGTH} characters long")
        made, size = [], 0
        for framed in self._framed(call, model or ""):
            made.append(framed)
            if (size := size + (framed.prompt_tokens or 0)) > MOST_IDS:
                raise ValueError(f"its requests are over the limit of {MOST_IDS:,} tokens")
        made = made or [Framed()]
        used = len(made) - 1 if len(made) == 1 or call.is_conversation else None
        return [
            _Found(row, _for_turn(call, turn), turn, model, framed, turn == used)
            for turn, framed in enumerate(made)
        ]

    def _framed(self, call: Call, model: str) -> Iterator[Framed]:
        """There are none if the log, or the request, does not have the whole prompt."""
        if served := self._framing.as_served(call):
            yield served
            return
        request, body = call.request(), call.body or {}
        if not request or "server-side state" in request.unknowns:
            return
        reply = call.api.first_reply(call.response) if call.api and call.response else None
        if request.api == "bare":
            text = text_of(reply) if reply and len(request.messages) == 1 else ""
            yield from (self._framing.bare(model, body, one, text) for one in request.messages)
            return
        made = self._turns(request, reply) if call.is_conversation else [(request, reply)]
        yield from (self._framing.framed(model, body, *turn) for turn in made)

    def _turns(self, whole: Request, reply: Object | None) -> list[tuple[Request, Object | None]]:
        last, own_reply = whole.without_reply()
        places = turns.reply_places(last) if self._options.turns == "all" else []
        ends = [*places, len(last.messages)]
        turns.check_size(whole, ends, self._framing.encoding.count, MOST_IDS)
        earlier = [(whole.before(place), whole.messages[place]) for place in places]
        return [*earlier, (last, own_reply or reply)]


def _for_turn(call: Call, turn: int) -> Call:
    """The requests of one call are not repeats of each other."""
    if not turn:
        return call
    first, second = (key and f"{key} turn {turn}" for key in (call.identity, call.second_identity))
    return msgspec.structs.replace(call, identity=first, second_identity=second)
