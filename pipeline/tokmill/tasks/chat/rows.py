"""Counting the requests of a batch: plain conversations by the column, and the rest one by one."""

import collections
from typing import Any

import numpy as np

from tokmill.base.columns import I64
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.calls.json_values import Object, expect, parsed, shown
from tokmill.calls.replies import read_replies
from tokmill.calls.requests import SETTINGS, read_request
from tokmill.inputs.batch import Batch
from tokmill.prompts.counting import refusing_deep_nesting
from tokmill.prompts.plain import PlainConversations
from tokmill.prompts.turns import turns_to_drop
from tokmill.tasks.chat import flat_bodies
from tokmill.tasks.chat.catalog import Catalog, Model
from tokmill.tasks.chat.logs import Logs

SOURCES = ("request", "messages", "conversations", "body")
UNKNOWN = -1
NO_LIMIT = 1 << 60


def fields_beside(source: str) -> dict[str, str]:
    """The fields of a body that may stand beside its messages or its input, and their columns."""
    parent, dot, _ = source.rpartition(".")
    fields = flat_bodies.FIELDS if flat_bodies.is_source(source) else (*SETTINGS, "system")
    return {field: parent + dot + field for field in (*fields, "model")}


class Rows:
    """Arrays by row. Bad rows are rejected in the batch, and what they hold here is arbitrary."""

    def __init__(self, batch: Batch, column: str | None, catalog: Catalog, logs: Logs):
        self._batch, self._catalog, self._logs = batch, catalog, logs
        self.models = [Model("")]  # the first stands for rows that have none
        self._codes: dict[str | None, int] = {}
        self.model_codes = np.zeros(len(batch), np.int64)
        self.prompt_tokens = np.full(len(batch), UNKNOWN)
        self.completion_tokens = np.full(len(batch), UNKNOWN)
        self.drop_turns = np.full(len(batch), UNKNOWN)
        self.has_control_token = np.zeros(len(batch), bool)
        self.is_batch_line = np.zeros(len(batch), bool)
        self.services: dict[int, Any] = {}  # that requests ask for
        self.reasons: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(len(batch), bool)
        )
        self.is_null = np.ones(len(batch), bool)
        for source in (column,) if column else SOURCES:
            if (is_here := self.is_null & batch.present(source)).any():
                self.is_null &= ~is_here
                self._read(source, is_here)
        if not column and self.is_null.any():
            self._read_flat_bodies()
        self._read_bare_usage(self.is_null & logs.has_usage)
        if logs.has_envelope.any():
            self.is_batch_line |= logs.has_envelope & batch.present("custom_id")
        if (is_unsplit := (logs.lone_totals != UNKNOWN) & (self.prompt_tokens != UNKNOWN)).any():
            self.reasons["usage with only a total"] |= is_unsplit

    def rooms(self) -> I64:
        rooms = [NO_LIMIT if model.room is None else model.room for model in self.models]
        return np.array(rooms, np.int64)[self.model_codes]

    def _read(self, source: str, is_left: np.ndarray) -> None:
        batch, beside = self._batch, fields_beside(source)
        model_columns = dict.fromkeys((beside.pop("model"), "model"))
        names: dict[int, Any] = {}
        for column in () if self._catalog.chosen else model_columns:
            names |= self._names(column, is_left)
        is_flat = flat_bodies.is_source(source)
        declared = None if is_flat else batch.declared(source)
        if declared is not None and (plain := PlainConversations.of(declared)):
            is_plain = is_left & plain.is_plain
            for column in beside.values():
                is_plain &= ~batch.present(column)
            billed = {row: self._name(row, names.get(row)) for row in self._logs.models}
            is_left = is_left & ~self._count_plain(plain, is_plain, names | billed)
        if source.rpartition(".")[2] == "body":
            self.is_batch_line |= is_left & batch.present("custom_id")

        settings = {field: batch.by_row(name, is_left) for field, name in beside.items()}
        for row, value in batch.by_row(source, is_left).items():
            try:
                with refusing_deep_nesting():
                    given = {field: got[row] for field, got in settings.items() if row in got}
                    value = flat_bodies.body_of(value, given) if is_flat else parsed(value, source)
                    if is_conversation := isinstance(value, list):
                        value = given | {"messages": value}
                    elif not isinstance(value, dict):
                        raise ValueError(f"{source} is not messages or a request: {shown(value)}")
                    name = self._name(row, names.get(row) or value.get("model"))
                    self._count(row, value, self._assign(row, name), is_conversation)
            except ValueError as error:
                batch.reject(row, str(error))

    def _read_flat_bodies(self) -> None:
        """Also refuses the rows whose columns only look like a request's or like usage."""
        if (is_here := self.is_null & flat_bodies.recognised(self._batch)).any():
            self.is_null &= ~is_here
            self._read(flat_bodies.SOURCE, is_here)
        is_doubtful = self._logs.has_no_count | self._batch.present("instructions")
        for row in np.flatnonzero(is_doubtful & self.is_null & ~self._logs.has_usage).tolist():
            self._batch.reject(
                row,
                "there is neither a request nor usage. Name the request's column with --column, "
                "as in --column input for a Responses body that names no model",
            )

    def _read_bare_usage(self, is_bare: np.ndarray) -> None:
        """A log may leave a request out. What it cost is known all the same."""
        self.is_null &= ~is_bare
        names = self._names("model", is_bare)
        self.is_batch_line |= is_bare & self._batch.present("custom_id")
        for row in np.flatnonzero(is_bare).tolist():
            try:
                self._assign(row, self._name(row, names.get(row)))
            except ValueError as error:
                self._batch.reject(row, str(error))

    def _names(self, column: str, is_wanted: np.ndarray) -> dict[int, Any]:
        given = self._batch.by_row(column, is_wanted)
        return {row: name for row, name in given.items() if name != ""}

    def _name(self, row: int, asked: Any) -> Any:
        answered = self._logs.models.get(row)
        if asked and answered and self._logs.has_usage[row] and not self._catalog.chosen:
            return self._catalog.billed(asked, answered)
        return asked or answered

    def _code(self, name: Any) -> int:
        name = self._catalog.chosen or name
        name = None if name is None else expect(name, str, "the model").strip() or None
        if name not in self._codes:
            self._codes[name] = len(self.models)
            self.models.append(self._catalog.model(name))
        return self._codes[name]

    def _assign(self, row: int, name: Any) -> Model:
        self.model_codes[row] = code = self._code(name)
        if fault := self.models[code].fault:
            raise ValueError(fault)
        return self.models[code]

    def _count(self, row: int, body: Object, model: Model, is_conversation: bool) -> None:
        if service := body.get("service_tier"):
            self.services[row] = service
        if not (counter := model.counter):
            return
        request = read_request(body)
        self.has_control_token[row] = counter.has_control_token(request)
        request, reply = request.without_reply() if is_conversation else (request, None)
        reasons = {*model.reasons, *request.unknowns}
        self.prompt_tokens[row] = tokens = counter.prompt_tokens(request, reasons)
        written = counter.reply_tokens(request, reply, reasons) if reply else 0
        if not written and (response := self._logs.replies.get(row)):
            reasons.add("reply without usage")  # hidden reasoning is billed too
            replies = read_replies(response)
            written = sum(counter.reply_tokens(request, one, reasons) for one in replies)
        self.completion_tokens[row] = written
        if model.room is not None:
            drops = turns_to_drop(request, counter, model.room) if tokens > model.room else 0
            self.drop_turns[row] = UNKNOWN if drops is None else drops
        for reason in reasons:
            self.reasons[reason][row] = True

    def _count_plain(
        self, plain: PlainConversations, is_plain: np.ndarray, names: dict[int, Any]
    ) -> np.ndarray:
        """Which rows were counted. The others, bad ones among them, are left to `_count`."""
        self.model_codes[is_plain] = self._code(None)
        by_name = {name: self._code(name) for name in {n for n in names.values() if type(n) is str}}
        codes = [by_name[name] if type(name) is str else 0 for name in names.values()]
        named = np.array(list(names), np.int64)
        self.model_codes[named] = np.where(is_plain[named], codes, self.model_codes[named])
        is_counted, rooms = np.zeros(len(is_plain), bool), self.rooms()
        for code in np.flatnonzero(np.bincount(self.model_codes[is_plain])).tolist():
            model = self.models[code]
            if not (model.counter and (costs := model.counter.plain_costs)):
                continue
            rows = np.flatnonzero(is_plain & (self.model_codes == code))
            try:
                counts = plain.counted(rows, model.counter.encoding, costs, rooms[rows])
            except InvalidUtf8Error:
                continue
            is_counted[rows] = True
            self.prompt_tokens[rows], self.completion_tokens[rows] = counts[:2]
            self.drop_turns[rows] = UNKNOWN if model.room is None else counts.drop_turns
            for reason in model.reasons:
                self.reasons[reason][rows] = True
            if costs.reply_reason:
                self.reasons[costs.reply_reason][rows] |= counts.has_earlier_reply
        answered = np.array(list(self._logs.replies), np.int64)
        is_counted[answered] &= self.completion_tokens[answered] > 0
        return is_counted
