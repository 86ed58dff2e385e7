"""Counting the requests of a batch: plain conversations by the column, and the rest one by one."""

import collections
from typing import Any

import numpy as np

from tokmill.base.columns import I64
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object, expect, refusing_deep_nesting
from tokmill.calls.reader import CallReader
from tokmill.calls.usage import Usage, read_usage, total_of
from tokmill.inputs.batch import Batch
from tokmill.prompts.plain import PlainConversations
from tokmill.prompts.turns import turns_to_drop
from tokmill.tasks.chat.catalog import Catalog, Model

UNKNOWN = -1
NO_LIMIT = 1 << 60

_STANDARD_SERVICES = ("", "auto", "default", "standard", "standard_only", "on_demand")


class Rows:
    """Arrays by row. Bad rows are rejected in the batch, and what they hold here is arbitrary."""

    def __init__(self, batch: Batch, reader: CallReader, catalog: Catalog):
        self._catalog = catalog
        self.models = [Model("")]  # the first stands for rows that have none
        self._codes: dict[str | None, int] = {}
        self.model_codes = np.zeros(len(batch), np.int64)
        self.prompt_tokens = np.full(len(batch), UNKNOWN)
        self.completion_tokens = np.full(len(batch), UNKNOWN)
        self.drop_turns = np.full(len(batch), UNKNOWN)
        self.has_control_token = np.zeros(len(batch), bool)
        self.services: dict[int, str] = {}
        self._amounts = np.tile(np.array(Usage(), np.int64), (len(batch), 1))
        self.amounts = dict(zip(Usage._fields, self._amounts.T, strict=True))
        self.lone_totals = np.full(len(batch), UNKNOWN)  # of usage that gives only its total
        self.reasons: dict[str, np.ndarray] = collections.defaultdict(
            lambda: np.zeros(len(batch), bool)
        )
        self.is_null = ~self._count_by_column(batch, reader)
        for row, call in reader.calls(batch, self.is_null.copy()):
            self.is_null[row] = False
            try:
                with refusing_deep_nesting():
                    self._read(row, call)
            except ValueError as error:
                batch.reject(row, str(error))
        if (is_unsplit := (self.lone_totals != UNKNOWN) & (self.prompt_tokens != UNKNOWN)).any():
            self.reasons["usage with only a total"] |= is_unsplit

    def prompt_limits(self) -> I64:
        prompt_limits = [
            NO_LIMIT if model.prompt_limit is None else model.prompt_limit for model in self.models
        ]
        return np.array(prompt_limits, np.int64)[self.model_codes]

    def _count_by_column(self, batch: Batch, reader: CallReader) -> np.ndarray:
        """Which rows were counted: those with a plain conversation and nothing but its model."""
        is_counted = np.zeros(len(batch), bool)
        for source in reader.own_log.sources:
            declared = batch.declared(source)
            is_input = source.rpartition(".")[2] == "input"  # which has no reply
            if declared is not None and not is_input and (plain := PlainConversations.of(declared)):
                is_plain = plain.is_plain.copy()
                for column in set(reader.columns) - {source, "model"}:
                    is_plain &= ~batch.present(column)
                names = {} if self._catalog.chosen else batch.by_row("model", is_plain)
                is_counted |= self._count_plain(plain, is_plain, names)
        return is_counted

    def _read(self, row: int, call: Call) -> None:
        name, service = call.model or call.answered_by, call.service
        if call.usage:
            self._read_usage(row, call.usage)
            if call.model and call.answered_by and not self._catalog.chosen:
                name = self._catalog.billed(call.model, call.answered_by)
            logged = _service_named(call.usage.get("speed")) or call.usage.get("service_tier")
            service = service if service == "batch" else logged or service
        if service:
            self.services[row] = _service_named(service)
        self._count(row, call, self._assign(row, name))

    def _read_usage(self, row: int, usage: Object) -> None:
        self._amounts[row] = read = read_usage(usage)
        if read.prompt == read.completion == UNKNOWN:
            self.lone_totals[row] = total_of(usage)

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

    def _count(self, row: int, call: Call, model: Model) -> None:
        if not ((renderer := model.renderer) and (request := call.request())):
            return
        self.has_control_token[row] = renderer.has_control_token(request)
        request, reply = request.without_reply() if call.is_conversation else (request, None)
        reasons = {*model.reasons, *request.unknowns}
        self.prompt_tokens[row] = tokens = renderer.prompt_tokens(request, reasons)
        written = renderer.reply_tokens(request, reply, reasons) if reply else 0
        if not written and self.amounts["completion"][row] < 0 and (replies := call.replies()):
            reasons.add("reply without usage")  # hidden reasoning is billed too
            written = sum(renderer.reply_tokens(request, one, reasons) for one in replies)
        self.completion_tokens[row] = written
        if model.prompt_limit is not None:
            drops = (
                turns_to_drop(request, renderer, model.prompt_limit)
                if tokens > model.prompt_limit
                else 0
            )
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
        is_counted, prompt_limits = np.zeros(len(is_plain), bool), self.prompt_limits()
        for code in np.flatnonzero(np.bincount(self.model_codes[is_plain])).tolist():
            model = self.models[code]
            if not (model.renderer and (costs := model.renderer.plain_costs)):
                continue
            rows = np.flatnonzero(is_plain & (self.model_codes == code))
            try:
                counts = plain.counted(rows, model.renderer.encoding, costs, prompt_limits[rows])
            except InvalidUtf8Error:
                continue
            is_counted[rows] = True
            self.prompt_tokens[rows], self.completion_tokens[rows] = counts[:2]
            self.drop_turns[rows] = UNKNOWN if model.prompt_limit is None else counts.drop_turns
            for reason in model.reasons:
                self.reasons[reason][rows] = True
            if costs.reply_reason:
                self.reasons[costs.reply_reason][rows] |= counts.has_earlier_reply
        return is_counted


def _service_named(name: Any) -> str:
    """As the price list names it: nothing for the standard one."""
    return "" if (name := str(name or "").strip().lower()) in _STANDARD_SERVICES else name
