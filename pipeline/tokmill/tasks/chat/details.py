"""The details of a call are those of its facts that `rows/` does not show. This stores them.

They are a table with an entry for each block of usage. A call's own block comes first, and has the
columns that go by call. A column that would be all zeros is left out. Most amounts equal a column
of `rows/`, so only their difference from that is stored.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.timestamps import Times
from tokmill.prices import pricing
from tokmill.prompts.renderer import PROMPT_PARTS
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries
from tokmill.tasks.chat.facts import CallFacts, Tokens
from tokmill.traffic.billing import stored_forms
from tokmill.traffic.billing.billable import Billable, Blocks, Doubts, Traits
from tokmill.traffic.billing.comparison import OnModel, Recounts
from tokmill.traffic.billing.money import amounts_in
from tokmill.traffic.billing.quotes import NO_QUOTE, Quotes

_Metrics = Mapping[str, pa.Array]
_QUOTE = "quote"


def details_of(facts: CallFacts) -> Entries:
    billable = facts.billable
    writer = _Writer(billable.blocks.owners)
    _write_blocks(writer, billable.blocks, facts.metrics)
    writer.add_quotes(_QUOTE, facts.quotes)
    writer.add_column("shape", facts.shapes.cast(pa.string()).dictionary_encode())
    writer.add_all("", billable.traits._asdict())
    for name, reasons in billable.doubts._asdict().items():
        if reasons:
            writer.add_texts(name, *stored_forms.reasons_as_texts(reasons, billable.size))
    writer.add("unread_cost", billable.unread_costs)
    writer.add("longest_prompt", billable.longest_prompts)

    logged_prompts = columns.with_zeros(facts.metrics["logged_prompt_tokens"])
    tokens = facts.tokens._replace(
        own_logged_prompt=logged_prompts - facts.tokens.own_logged_prompt
    )
    writer.add_all("", tokens._asdict())
    writer.add_all("part:", facts.prompt_parts)
    for model, (recounts, quotes) in facts.compared.items():
        writer.add_all(_on(model), recounts._asdict())
        writer.add_quotes(_on(model) + _QUOTE, quotes)
    return writer.entries()


def _write_blocks(writer: "_Writer", blocks: Blocks, metrics: _Metrics) -> None:
    has_long_writes = blocks.amounts["cache_write_1h"] > 0
    writer.add("has_long_writes", has_long_writes)
    usual = _usual_amounts(metrics, has_long_writes)
    for unit, amounts in blocks.amounts.items():
        writer.add(f"amount:{unit}", amounts - usual[unit] if unit in usual else amounts)
    writer.add("context", blocks.amounts["prompt"] - blocks.contexts)
    writer.add("has_amounts", blocks.has_amounts)


def facts_of(
    metrics: _Metrics, details: Entries, compared: Collection[str], *, by_part: bool
) -> CallFacts:
    """Undo `details_of`. A model of `compared` that was not stored is left out."""
    reader = _Reader(details, calls=len(metrics[OWN_TIME]))
    logged_prompts = columns.with_zeros(metrics["logged_prompt_tokens"])
    tokens = Tokens(*map(reader.of_calls, Tokens._fields))
    parts = PROMPT_PARTS if by_part else ()
    return CallFacts(
        metrics=metrics,
        billable=_billable(reader, metrics),
        quotes=reader.quotes(_QUOTE),
        shapes=reader.texts_of_calls("shape"),
        tokens=tokens._replace(own_logged_prompt=logged_prompts - tokens.own_logged_prompt),
        prompt_parts={part: reader.of_calls(f"part:{part}") for part in parts},
        compared={
            model: _on_model(reader, model)
            for model in compared
            if _on(model) + _QUOTE in details.table.column_names
        },
    )


def all_quotes(details: Entries, calls: int) -> list[tuple[I64, Quotes]]:
    """Return the calls' own quotes and those on other models, each after its blocks' calls."""
    reader = _Reader(details, calls)
    names = [name for name in details.table.column_names if name.endswith(_QUOTE)]
    return [(reader.owners, reader.quotes(name)) for name in names]


def _billable(reader: "_Reader", metrics: _Metrics) -> Billable:
    amounts = {unit: reader.of_blocks(f"amount:{unit}") for unit in pricing.UNITS}
    for unit, usual in _usual_amounts(metrics, reader.of_blocks("has_long_writes") > 0).items():
        amounts[unit] += usual
    contexts = amounts["prompt"] - reader.of_blocks("context")
    times = metrics[OWN_TIME]
    doubts = []
    for name in Doubts._fields:
        codes, texts = reader.coded(name)
        doubts.append(stored_forms.reasons_of_texts(codes[: reader.calls], texts))
    return Billable(
        blocks=Blocks(reader.owners, amounts, contexts, reader.of_blocks("has_amounts") > 0),
        times=Times(columns.with_zeros(times), columns.present(times)),
        traits=Traits(*(reader.of_calls(name) > 0 for name in Traits._fields)),
        doubts=Doubts(*doubts),
        logged_costs=amounts_in(metrics["logged_cost_usd"]),
        unread_costs=reader.of_calls("unread_cost"),
        longest_prompts=reader.of_calls("longest_prompt"),
    )


def _on_model(reader: "_Reader", model: str) -> OnModel:
    stored = Recounts(*(reader.of_calls(_on(model) + name) for name in Recounts._fields))
    recounts = stored._replace(is_counted=stored.is_counted > 0, is_estimate=stored.is_estimate > 0)
    quotes = reader.quotes(_on(model) + _QUOTE)
    return OnModel(recounts, quotes.taken(np.arange(reader.calls)))


def _on(model: str) -> str:
    return f"on:{model}:"


def _usual_amounts(metrics: _Metrics, has_long_writes: np.ndarray) -> dict[str, I64]:
    """Return, by block, the amounts that the columns of `rows/` suggest."""

    def logged_or_counted(name: str) -> I64:
        logged = metrics[f"logged_{name}"]
        return np.where(
            columns.present(logged), columns.with_zeros(logged), columns.with_zeros(metrics[name])
        )

    calls = len(metrics[OWN_TIME])
    writes = columns.with_zeros(metrics["cache_write_tokens"])
    long_writes = np.where(has_long_writes[:calls], writes, 0)
    by_call = {
        "prompt": logged_or_counted("prompt_tokens"),
        "completion": logged_or_counted("completion_tokens"),
        "cache_read": columns.with_zeros(metrics["cached_tokens"]),
        "cache_write": writes - long_writes,
        "cache_write_1h": long_writes,
        "reasoning": columns.with_zeros(metrics["reasoning_tokens"]),
        "requests": np.ones(calls, np.int64),
    }
    return {unit: _padded(amounts, len(has_long_writes)) for unit, amounts in by_call.items()}


def _padded(by_call: np.ndarray, blocks: int) -> np.ndarray:
    """Give each further block a zero."""
    return by_call if len(by_call) == blocks else np.pad(by_call, (0, blocks - len(by_call)))


class _Writer:
    """A writer takes columns that go by block or by call, and puts each call's blocks together."""

    def __init__(self, owners: I64) -> None:
        self._owners = owners
        self._columns: dict[str, pa.Array] = {}

    def add(self, name: str, values: np.ndarray) -> None:
        if values.any():
            self._columns[name] = columns.to_arrow(_padded(values, len(self._owners)))

    def add_all(self, prefix: str, named: Mapping[str, np.ndarray]) -> None:
        for name, values in named.items():
            self.add(prefix + name, values)

    def add_quotes(self, name: str, quotes: Quotes) -> None:
        self.add_texts(name, quotes.codes, list(map(stored_forms.quote_as_text, quotes.listed)))

    def add_texts(self, name: str, codes: I64, texts: list[str]) -> None:
        self.add_column(name, columns.to_arrow_coded(codes, texts))

    def add_column(self, name: str, column: pa.Array) -> None:
        if len(column) < len(self._owners):
            blocks = np.arange(len(self._owners))
            column = column.take(columns.to_arrow(blocks, blocks < len(column)))
        self._columns[name] = column

    def entries(self) -> Entries:
        table = pa.Table.from_arrays(list(self._columns.values()), list(self._columns))
        if (np.diff(self._owners) >= 0).all():
            return Entries(self._owners, table)
        order = np.argsort(self._owners, kind="stable")
        return Entries(self._owners[order], table.take(columns.to_arrow(order)))


class _Reader:
    """A reader gives stored columns by block. A row that has no details gets zeros."""

    def __init__(self, details: Entries, calls: int) -> None:
        self.calls = calls
        self._table = details.table
        is_further = np.diff(details.rows, prepend=-1) == 0
        self.owners = np.concatenate([np.arange(calls), details.rows[is_further]])
        self._blocks = np.where(is_further, calls + np.cumsum(is_further) - 1, details.rows)

    def of_blocks(self, name: str) -> I64:
        values = np.zeros(len(self.owners), np.int64)
        if name in self._table.column_names:
            values[self._blocks] = tally.numbers_of(self._table, name)
        return values

    def of_calls(self, name: str) -> I64:
        return self.of_blocks(name)[: self.calls]

    def coded(self, name: str) -> tuple[I64, Sequence[str]]:
        """Return each block's index into a list of texts, or -1 if it has no text."""
        codes = np.full(len(self.owners), -1)
        if name not in self._table.column_names:
            return codes, []
        column = tally.one_array(self._table[name])
        codes[self._blocks] = np.where(
            columns.present(column), columns.with_zeros(column.indices), -1
        )
        return codes, column.dictionary.to_pylist()

    def texts_of_calls(self, name: str) -> pa.Array:
        codes, texts = self.coded(name)
        own_codes = codes[: self.calls]
        return columns.to_arrow_strings(list(texts)).take(
            columns.to_arrow(own_codes, own_codes >= 0)
        )

    def quotes(self, name: str) -> Quotes:
        codes, texts = self.coded(name)
        return Quotes(codes + 1, [NO_QUOTE, *map(stored_forms.quote_of_text, texts)])
