"""`measure` turns rows into requests, which the runner stores. `reduce` then replays them all."""

import functools
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import asdict

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.calls.reader import CallReader
from tokmill.inputs import timestamps
from tokmill.inputs.batch import FILE_COLUMNS, Batch
from tokmill.inputs.files import InputFile
from tokmill.prices.price_book import PriceBook
from tokmill.runner.grouping import sortable_column
from tokmill.runner.job import Measured, Reduced, ReduceInput, ReducingJob
from tokmill.runner.metrics import OWN_TIME
from tokmill.runner.required_columns import RequiredColumn
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.runner.totals.summary import Group
from tokmill.serving.caches.analysis.figures import CapacityFigures
from tokmill.serving.caches.analysis.request_table import array_of, numbers_of
from tokmill.serving.caches.analysis.stream import Stream
from tokmill.serving.caches.providers import PROVIDERS, duration, maker_of
from tokmill.tasks import tokenizing
from tokmill.tasks.cache import CacheOptions
from tokmill.tasks.cache.metrics import declared_metrics
from tokmill.tasks.cache.partitions import Partitioning
from tokmill.tasks.cache.reading import traces
from tokmill.tasks.cache.reading.framing import Framing
from tokmill.tasks.cache.reading.hosted_columns import HostedColumns
from tokmill.tasks.cache.reading.hosted_framing import HostedFraming
from tokmill.tasks.cache.reading.logs import LogReader
from tokmill.tasks.cache.reading.prompt_columns import read_prompt_columns
from tokmill.tasks.cache.reading.self_hosted_framing import SelfHostedFraming
from tokmill.tasks.cache.reading.times import times_from_column
from tokmill.tasks.cache.replay import replay
from tokmill.tasks.cache.summary import (
    CacheGroup,
    CacheSummary,
    CacheTotals,
    HostedFigures,
    ReplayFigures,
)
from tokmill.tasks.cache.trace_writing import write_trace
from tokmill.tasks.call_reading import columns_of_calls, mapped_columns, required_calls
from tokmill.tasks.common_options import mapped_paths
from tokmill.tasks.token_columns import required_tokens
from tokmill.tasks.tokenizer_description import TokenizerDescription
from tokmill.traffic.billing.billed_models import BilledModels
from tokmill.traffic.billing.catalog import models_file
from tokmill.traffic.calls import Calls
from tokmill.traffic.common_fields import common_fields
from tokmill.traffic.duplicates import duplicate_keys
from tokmill.traffic.output_rows import OutputRows
from tokmill.traffic.texts import with_spaces
from tokmill.traffic.usage import CallUsage

_REVISION = 2  # Raise this with any correction to the reading of a request or to the replay.
_TIME_TYPE = pa.timestamp("us", "UTC")


class _BatchRequests(NamedTuple):
    calls: Calls
    usage: CallUsage | None  # None if no row was read as a call
    table: pa.RecordBatch  # the table of requests, in the order of the input


class Cache(ReducingJob):
    options: CacheOptions

    def __init__(self, options: CacheOptions) -> None:
        super().__init__(options)
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        users_models = models_file(options.models)
        self._aliases = {name: model.alias for name, model in users_models.models.items()}

        self._framing: Framing
        self._hosted_columns: HostedColumns | None
        if options.is_hosted:
            provider = PROVIDERS[options.policy](_parse_ttl(options.ttl), self._aliases)
            book = PriceBook(users_models)
            billed_models = BilledModels(users_models.models, options.model)
            self._framing = HostedFraming(provider, self.encoding)
            self._hosted_columns = HostedColumns(options, provider, book, billed_models)
            # When the rates change, stored rows are read again, so all costs are from one table.
            self._revision = f"{_REVISION}-{book.edition}"
        else:
            self._framing = SelfHostedFraming(self.encoding, options.template_choice())
            self._hosted_columns = None
            self._revision = str(_REVISION)

        self._mapped_paths = mapped_paths(options.map)
        self._call_reader = CallReader(options.column, None, options.shape, self._mapped_paths)
        self._log_reader = LogReader(options, self._framing, self.clock)
        self._partitioning = Partitioning(options)
        self._trace_path = _checked_trace_path(options.trace)
        self._metrics = declared_metrics(
            is_hosted=options.is_hosted, reads_calls=not options.prompt_column
        )

    def preflight(self) -> Preflight:
        return Preflight(metrics=self._metrics)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        self._check_trace_is_no_input(inputs.files)
        optional_columns = ["model"]
        if not self.options.prompt_column:
            optional_columns += [*traces.COLUMNS, *columns_of_calls(self._call_reader)]
        return Spec(
            metrics=self._metrics,
            required_columns=tuple(self._required_columns()),
            optional_columns=tuple(optional_columns),
            has_duplicate_keys=True,
            resolved_options=self._resolved_options(),
            revision=self._revision,
            reduce_options=self._reduce_options(),
        )

    def _check_trace_is_no_input(self, files: Sequence[InputFile]) -> None:
        if not self._trace_path:
            return
        input_paths = {os.path.realpath(file.location) for file in files}
        if str(self._trace_path.resolve()) in input_paths:
            raise UsageError(
                f"--trace {self._trace_path} is also an input. Write it somewhere else."
            )

    def _required_columns(self) -> Iterator[RequiredColumn]:
        options = self.options
        if options.prompt_column:
            yield required_tokens(options.prompt_column, "--prompt-column")
            if options.reply_column:
                yield required_tokens(options.reply_column, "--reply-column")
        else:
            yield self._column_of_requests()
            yield from mapped_columns(self._mapped_paths)
        if options.time_column not in (None, OWN_TIME):
            names = (str(options.time_column),)
            yield RequiredColumn(names, timestamps.holds_times, "times", "--time-column")
        for name in self._partitioning.input_columns:
            if name not in FILE_COLUMNS:
                yield RequiredColumn((name,), _is_flat, "single values", "--partition-by")

    def _column_of_requests(self) -> RequiredColumn:
        alternatives = [*self._call_reader.required, (traces.HASHES,)]
        if self.options.column:
            alternatives = [(self.options.column,)]
        return required_calls(alternatives, "requests", "--column or --prompt-column")

    def _resolved_options(self) -> dict[str, Any]:
        framing = self.options.policy if self.options.is_hosted else self._framing.fingerprint
        return {"tokenizer": self.encoding.fingerprint, "framing": framing or None}

    def _reduce_options(self) -> dict[str, Any]:
        options = self.options
        return {
            "policy": options.policy,
            "capacity": options.capacity,
            "excerpts": options.excerpts,
            # A trace is outside the output folder, and may be gone. So every run writes it anew.
            "trace": uuid.uuid4().hex if options.trace else None,
        }

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))

    def measure(self, batch: Batch) -> Measured:
        calls, usage, table = self._read_requests(batch)
        requests = dict(zip(table.column_names, table.columns, strict=True))
        call_indices = columns.to_numpy(requests.pop("call"))
        if self.options.time_column:
            requests["time"] = times_from_column(
                batch, self.options.time_column, self.clock, table, calls.rows[call_indices]
            )
        partition_inputs = {
            name: sortable_column(batch, name) for name in self._partitioning.input_columns
        }

        # No row is rejected from here on, so the output rows can be laid out.
        output = OutputRows(batch, calls.rows, np.bincount(call_indices, minlength=len(calls)))
        metrics = _by_output_row(requests, output)
        if not self.options.prompt_column:
            metrics |= common_fields(calls, output)
        if self.options.model:
            metrics["model"] = columns.repeated(self.options.model, len(output))
        metrics["maker"] = self._makers(metrics["model"])
        metrics["turn"] = columns.to_arrow(numbers_of(metrics["turn"]))
        metrics[OWN_TIME] = metrics["time"].view(_TIME_TYPE)

        # The replay needs these beside the table of requests.
        sources = columns.to_arrow(output.sources)
        partition_inputs = {name: keys.take(sources) for name, keys in partition_inputs.items()}
        metrics["partition"] = self._partitioning.keys(metrics, partition_inputs)
        metrics["depth"] = pc.list_value_length(metrics["prompt"])
        metrics["file"] = batch.column("_file").cast(pa.string()).take(sources)
        metrics["row"] = columns.to_arrow(batch.rows[output.sources])
        if self._hosted_columns:
            metrics |= self._hosted_columns.of(metrics, calls, usage, output)

        has_prompt = columns.present(metrics["prompt"])
        metrics["requests"] = columns.to_arrow(has_prompt)
        metrics["promptless_rows"] = columns.to_arrow(~has_prompt)
        metrics["estimated"] = columns.to_arrow(columns.present(metrics["reason"]))

        call_has_prompt = np.zeros(len(calls), bool)
        call_has_prompt[output.calls[has_prompt]] = True
        part_names = functools.partial(_names_of_later_turns, metrics["turn"])
        keys = duplicate_keys(
            calls, output, call_has_prompt, part_names if self.options.is_ledger else None
        )
        return Measured(metrics, output.is_empty, output.sources, duplicate_keys=keys)

    def _read_requests(self, batch: Batch) -> _BatchRequests:
        options = self.options
        if options.prompt_column:
            table = read_prompt_columns(
                batch, options.prompt_column, options.reply_column, self.encoding
            )
            return self._without_calls(batch, table)

        is_trace_row = batch.present(traces.HASHES) & (not options.column)
        if not is_trace_row.any():
            return self._read_calls(batch, ~is_trace_row)
        trace_table = traces.read_trace_rows(batch, options.block_size)
        if is_trace_row.all():
            return self._without_calls(batch, trace_table)

        calls, usage, log_table = self._read_calls(batch, ~is_trace_row)
        table = pa.concat_batches([log_table, trace_table])
        input_order = np.argsort(calls.rows[columns.to_numpy(table["call"])], kind="stable")
        return _BatchRequests(calls, usage, table.take(columns.to_arrow(input_order)))

    def _read_calls(self, batch: Batch, is_read: np.ndarray) -> _BatchRequests:
        calls = Calls(batch, self._call_reader, by_row=self._call_reader.calls(batch, is_read))
        usage = CallUsage(calls)
        return _BatchRequests(calls, usage, self._log_reader.requests(calls, usage))

    def _without_calls(self, batch: Batch, table: pa.RecordBatch) -> _BatchRequests:
        return _BatchRequests(Calls(batch, self._call_reader, by_row=()), None, table)

    def _makers(self, models: pa.Array) -> pa.Array:
        encoded = models.dictionary_encode()
        makers = [maker_of(model, self._aliases) for model in encoded.dictionary.to_pylist()]
        return array_of(makers, pa.string()).take(encoded.indices)

    def reduce(self, read_input: ReduceInput, folder: Path) -> Reduced:
        schema = self._metrics.reduce_input_schema
        stream = Stream(read_input, schema, by_time=bool(self.options.time_column))
        if self._trace_path:
            write_trace(stream, self.options.block_size, self._trace_path)
        return replay(stream, self.options, self.encoding)

    def summarise(self, totals: RunTotals) -> CacheSummary:
        whole = totals.whole(CacheTotals)
        figures_of_policy = HostedFigures if self.options.is_hosted else CapacityFigures
        return CacheSummary(
            **totals.common_fields(),
            totals=whole,
            groups=totals.groups(CacheTotals).map(_with_rates),
            **asdict(totals.reduced(ReplayFigures)),
            **asdict(totals.reduced(figures_of_policy)),
            hit_rate=whole.share_of_prompts(whole.cached_tokens),
            reusable_share=whole.share_of_prompts(whole.reusable_tokens),
            tokenizer=TokenizerDescription.of(self.encoding),
            framing=None if self.options.prompt_column else self._framing.name,
        )


def _with_rates(group: Group[CacheTotals]) -> CacheGroup:
    totals = group.totals
    return CacheGroup(
        **group.common_fields(),
        totals=totals,
        hit_rate=totals.share_of_prompts(totals.cached_tokens),
        reusable_share=totals.share_of_prompts(totals.reusable_tokens),
    )


def _parse_ttl(ttl: str | None) -> int | None:
    try:
        return duration(ttl) if ttl else None
    except ValueError as error:
        raise UsageError(f"--ttl {error}.") from None


def _checked_trace_path(trace: str | None) -> Path | None:
    if not trace:
        return None
    path = Path(trace).expanduser()
    if path.is_dir() or not path.parent.is_dir():
        raise UsageError(f"--trace {path} must name a file in a folder that exists.")
    return path


def _by_output_row(requests: dict[str, pa.Array], output: OutputRows) -> dict[str, pa.Array]:
    """Leave out the requests of rejected rows, and put in nulls for the fillers."""
    if not output.is_filler.any():
        return requests
    request_indices = np.zeros(len(output), np.int64)
    request_indices[~output.is_filler] = np.flatnonzero(output.positions() >= 0)
    taken = columns.to_arrow(request_indices, ~output.is_filler)
    return {name: column.take(taken) for name, column in requests.items()}


def _names_of_later_turns(turns: pa.Array) -> pa.Array:
    names = with_spaces(columns.repeated("turn", len(turns)), turns)
    return columns.null_unless(names, numbers_of(turns) > 0)


def _is_flat(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return not pa.types.is_nested(kind)
