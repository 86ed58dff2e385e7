"""Shards turn rows into requests and store them. The replay comes after, in `reduce`."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.calls.reader import CallReader
from tokmill.inputs import column_types, timestamps
from tokmill.inputs.batch import PLACE_COLUMNS, Batch
from tokmill.inputs.files import InputFile
from tokmill.prices.price_book import PriceBook
from tokmill.runner.grouping import sortable_column
from tokmill.runner.job import Measured, Reduced, ReduceInput, ReducingJob
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.serving.caches.providers import PROVIDERS, duration, maker_of
from tokmill.tasks import tokenizing
from tokmill.tasks.cache import CacheOptions, costs, figures
from tokmill.tasks.cache.metrics import declared_metrics, share_of_prompts
from tokmill.tasks.cache.reading import columns as by_column
from tokmill.tasks.cache.reading.columns import TRACE_SIGN
from tokmill.tasks.cache.reading.framing import Framing, HostedFraming, SelfHostedFraming
from tokmill.tasks.cache.reading.hosting import Hosting
from tokmill.tasks.cache.reading.logs import Logs
from tokmill.tasks.cache.reading.requests import array_of, numbers
from tokmill.tasks.cache.stream import Stream
from tokmill.tasks.cache.trace import write_trace
from tokmill.tasks.call_reading import columns_of_calls, is_any_type, mapped_columns
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.token_columns import required_tokens
from tokmill.traffic.billing.billed_models import BilledModels
from tokmill.traffic.billing.catalog import models_file
from tokmill.traffic.calls import Calls
from tokmill.traffic.common_fields import COMMON_FIELDS, common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.usage import CallUsage

_REVISION = 2  # raise it with any correction to the reading of a request or to the replay
_OF_MODEL = ("model", "maker")  # each has its own cache in any case
_TIME = pa.timestamp("us", "UTC")


class _Requests(NamedTuple):
    calls: Calls
    usage: CallUsage | None  # None if no row was read as a call
    table: pa.RecordBatch  # in the order of the input


class Cache(ReducingJob):
    options: CacheOptions

    def __init__(self, options: CacheOptions) -> None:
        super().__init__(options)
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        own = models_file(options.models)
        self._aliases = {name: model.alias for name, model in own.models.items()}
        self._revision, self._hosting = str(_REVISION), None
        self._framing: Framing
        if options.is_hosted:
            try:
                ttl = duration(options.ttl) if options.ttl else None
            except ValueError as error:
                raise UsageError(f"--ttl {error}.") from None
            provider = PROVIDERS[options.policy](ttl, self._aliases)
            book = PriceBook(own, None, reprice=False)
            self._revision += f"-{costs.edition(book)}"
            self._hosting = Hosting(
                options, provider, book, BilledModels(own.models, options.model)
            )
            self._framing = HostedFraming(provider, self.encoding)
        else:
            self._framing = SelfHostedFraming(self.encoding)
        self._paths = mapped_paths(options.map)
        self._reader = CallReader(options.column, None, options.shape, self._paths)
        self._logs = Logs(options, self._framing, self.clock)
        self._trace = trace = Path(options.trace).expanduser() if options.trace else None
        if trace and (trace.is_dir() or not trace.parent.is_dir()):
            raise UsageError(f"--trace {trace}: name a file in a folder that exists.")
        self._metrics = declared_metrics(
            is_hosted=options.is_hosted, reads_calls=not options.prompt_column
        )

    def preflight(self) -> Preflight:
        return Preflight(metrics=self._metrics)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        self._check_trace_is_no_input(inputs.files)
        of_logs = (*by_column.TRACE_COLUMNS, *columns_of_calls(self._reader))
        return Spec(
            metrics=self._metrics,
            required_columns=tuple(self._required()),
            optional_columns=("model", *(() if self.options.prompt_column else of_logs)),
            has_duplicate_keys=True,
            resolved_options=self._resolved_options(),
            # Costs are at today's list, so that stored rows and new ones can be compared.
            revision=self._revision,
            reduce_options=self._reduce_options(),
        )

    def _required(self) -> Iterator[RequiredColumn]:
        options = self.options
        for name, flag in (options.prompt_column, "prompt"), (options.reply_column, "reply"):
            if name:
                yield required_tokens(name, f"--{flag}-column")
        if not options.prompt_column:
            signs = [*self._reader.required, (TRACE_SIGN,)]
            signs = [(options.column,)] if options.column else signs
            yield RequiredColumn(signs, is_any_type, "requests", "--column or --prompt-column")
            yield from mapped_columns(self._paths)
        if options.time_column not in (None, OWN_TIME):
            names = (str(options.time_column),)
            yield RequiredColumn(names, timestamps.holds_times, "times", "--time-column")
        for name in self._partition_columns():
            if name not in PLACE_COLUMNS:
                yield RequiredColumn((name,), _is_flat, "single values", "--partition-by")

    def _resolved_options(self) -> dict[str, Any]:
        return {
            "tokenizer": self.encoding.fingerprint,
            "framing": self.options.policy if self._hosting else self._framing.fingerprint or None,
        }

    def _reduce_options(self) -> dict[str, Any]:
        options = self.options
        # A trace is outside the output folder, so nothing tells whether it is still there.
        trace = options.trace and uuid.uuid4().hex
        names = ("policy", "capacity", "excerpts")
        return {name: getattr(options, name) for name in names} | {"trace": trace}

    def _check_trace_is_no_input(self, files: Sequence[InputFile]) -> None:
        if self._trace and str(self._trace.resolve()) in {
            os.path.realpath(f.location) for f in files
        }:
            raise UsageError(f"--trace {self._trace} is also an input. Write it somewhere else.")

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        calls, usage, table = self._requests(batch)
        named = dict(zip(table.column_names, table.columns, strict=True))
        indices = columns.to_numpy(named.pop("call"))
        named["time"] = self._times(batch, calls.rows[indices], named)
        partition_keys = {name: sortable_column(batch, name) for name in self._partition_columns()}

        # No row is rejected from here on, and `named` goes by output row.
        output = OutputRows(batch, calls.rows, np.bincount(indices, minlength=len(calls)))
        named = _by_output_row(named, output)
        sources = columns.to_arrow(output.sources)
        partition_keys = {name: keys.take(sources) for name, keys in partition_keys.items()}
        if not self.options.prompt_column:
            named |= common_fields(calls, output)
        if self.options.model:
            named["model"] = columns.repeated(self.options.model, len(output))
        named["partition"] = self._partitions(named, partition_keys)
        named["depth"] = pc.list_value_length(named["prompt"])
        named["turn"] = columns.to_arrow(numbers(named["turn"]))
        named["file"] = batch.column("_file").cast(pa.string()).take(sources)
        named["row"] = columns.to_arrow(batch.rows[output.sources])
        named["maker"] = self._makers(named["model"])
        if self._hosting:
            tariffs = self._hosting.tariffs(calls, usage, output, named["model"])
            named |= self._hosting.columns(named, tariffs)
        has_prompt = columns.present(named["prompt"])
        named |= {
            OWN_TIME: named["time"].view(_TIME),
            "requests": columns.to_arrow(has_prompt),
            "promptless_rows": columns.to_arrow(~has_prompt),
            "estimated": columns.to_arrow(columns.present(named["reason"])),
        }

        is_usable = np.zeros(len(calls), bool)
        is_usable[output.calls[has_prompt]] = True
        keys = duplicate_keys(calls, output, is_usable)
        return Measured(named, output.is_empty, output.sources, duplicate_keys=keys)

    def _requests(self, batch: Batch) -> _Requests:
        options = self.options
        if options.prompt_column:
            pairs = by_column.pairs(
                batch, options.prompt_column, options.reply_column, self.encoding
            )
            return _Requests(Calls(batch, self._reader, by_row=()), None, pairs)

        is_traced = batch.present(TRACE_SIGN) & (not options.column)
        traces = by_column.traces(batch, options.block_size) if is_traced.any() else None
        if traces is not None and is_traced.all():
            return _Requests(Calls(batch, self._reader, by_row=()), None, traces)

        calls = Calls(batch, self._reader, by_row=self._reader.calls(batch, ~is_traced))
        usage = CallUsage(calls)
        table = self._logs.requests(calls, usage)
        if traces is not None:
            table = pa.concat_batches([table, traces])
            order = np.argsort(calls.rows[columns.to_numpy(table["call"])], kind="stable")
            table = table.take(columns.to_arrow(order))
        return _Requests(calls, usage, table)

    def _times(self, batch: Batch, rows: np.ndarray, named: Mapping[str, pa.Array]) -> pa.Array:
        if not (name := self.options.time_column):
            return named["time"]
        times, is_known = numbers(named["time"]), columns.present(named["time"])
        is_given = np.full(len(batch), name != OWN_TIME or batch.has(name))
        if name == by_column.TRACE_TIME:  # which counts from the trace's start
            is_given[rows[columns.present(named["trace_block"])]] = False
        given = self.clock.times(batch.where(is_given), name)
        at, has = (np.cumsum(is_given) - 1)[rows[is_given[rows]]], is_given[rows]
        times[has], is_known[has] = given.values[at], given.is_known[at]
        for row in rows[~is_known & columns.present(named["prompt"])].tolist():
            batch.reject(row, f"{name} is missing, so the request has no place in the order")
        return columns.to_arrow(times, is_known)

    def _partition_columns(self) -> list[str]:
        """Return the names in --partition-by that are columns of the input."""
        of_calls = () if self.options.prompt_column else COMMON_FIELDS
        return sorted(set(self.options.partition_by) - {*_OF_MODEL, *of_calls})

    def _partitions(
        self, named: Mapping[str, pa.Array], of_input: Mapping[str, pa.Array]
    ) -> pa.Array:
        """Each part follows its length, so that no two keys can be confused."""
        parts = [pc.utf8_lower(named["model"]), named["salt"], named["trace_block"]]
        for name in sorted(set(self.options.partition_by) - set(_OF_MODEL)):
            parts.append(column_types.as_texts(of_input[name]) if name in of_input else named[name])
        texts = [part.cast(pa.string()) for part in parts]
        sizes = [pc.binary_length(text).cast(pa.string()) for text in texts]
        separator = columns.to_arrow_strings([","])[0]
        return pc.binary_join_element_wise(*sizes, *texts, separator, null_handling="replace")

    def _makers(self, models: pa.Array) -> pa.Array:
        coded = models.dictionary_encode()
        makers = [maker_of(model, self._aliases) for model in coded.dictionary.to_pylist()]
        return array_of(makers, pa.string()).take(coded.indices)

    def reduce(self, read_input: ReduceInput, folder: Path) -> Reduced:
        stream = Stream(
            read_input, self._metrics.reduce_input_schema, by_time=bool(self.options.time_column)
        )
        if self._trace:
            write_trace(stream, self.options.block_size, self._trace)
        return figures.replayed(stream, self.options, self.encoding)

    def summarise(self, summary: dict[str, Any], *_: Any) -> None:
        def add_rates(part: dict[str, Any]) -> None:
            part["hit_rate"] = share_of_prompts("cached_tokens", part["totals"])
            part["reusable_share"] = share_of_prompts("reusable_tokens", part["totals"])

        add_rates(summary)
        summary["groups"].add_figures(add_rates)
        summary["tokenizer"] = tokenizing.describe(self.encoding)
        summary["framing"] = None if self.options.prompt_column else self._framing.name

    def main_table(self, summary: Mapping[str, Any]) -> Iterable[Mapping[str, Any]] | None:
        return None if self.options.group_by else summary["capacities"] or None


def _by_output_row(named: dict[str, pa.Array], output: OutputRows) -> dict[str, pa.Array]:
    """Leave out the requests of rejected rows, and put in nulls for the fillers."""
    if not output.is_filler.any():
        return named
    kept = np.flatnonzero(output.positions() >= 0)
    requests = np.zeros(len(output), np.int64)
    requests[~output.is_filler] = kept
    taken = columns.to_arrow(requests, ~output.is_filler)
    return {name: column.take(taken) for name, column in named.items()}


def _is_flat(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(getattr(kind, "storage_type", kind))
