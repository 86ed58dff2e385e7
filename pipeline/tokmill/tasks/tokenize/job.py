import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured, Reduced, ReduceInput, ReducingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.tasks import notes, tokenizing
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.tasks.tokenize import TokenizeOptions
from tokmill.tasks.tokenize.files import SPLIT, Files, are_assembled
from tokmill.tasks.tokenize.source import Encoded, Source
from tokmill.tasks.tokenize.texts import Texts
from tokmill.training import splits

# Raise these with any correction to the results.
_REVISION_OF_TEXT = "1"
_REVISION_OF_CALLS = "2"

_log = logging.getLogger(__name__)


class Tokenize(ReducingJob):
    options: TokenizeOptions

    def __init__(self, options: TokenizeOptions) -> None:
        super().__init__(options)
        self._encoder = tokenizing.TextEncoder(
            tokenizing.open_tokenizer(options.tokenizer), options
        )
        self._source = self._source_of_rows()
        self._may_drop = bool(options.labels or options.max_tokens)
        self._metrics = Metrics(self._declared_metrics())

    def _declared_metrics(self) -> Iterator[Metric]:
        options = self.options
        yield Metric("tokens", pa.int64(), summed=True, ranked=True, is_main=True)
        for field in self._source.sequences:
            in_rows = options.format == "parquet"
            yield Metric(
                field.name, field.type, in_rows=in_rows, reduce_input=are_assembled(options)
            )
        yield from self._source.others
        if self._may_drop:
            yield Metric("dropped", pa.bool_())
            yield Metric("truncated", pa.bool_())
            yield Metric.total("dropped_rows")
            yield Metric.total("truncated_rows")
            yield Metric.total("dropped_tokens")
        if options.validation:
            yield Metric(SPLIT, pa.string(), reduce_input=True)
            yield Metric.total("validation_rows")
            yield Metric.total("validation_tokens")
        if self._source.reads_calls:
            yield from COMMON_METRICS

    def _source_of_rows(self) -> Source:
        if not self.options.labels:
            return Texts(self.options, self._encoder)
        from tokmill.tasks.tokenize.conversations import Conversations  # Jinja is slow to import

        return Conversations(self.options, self._encoder)

    def preflight(self) -> Preflight:
        options = self.options
        is_for_files = bool(options.format != "parquet" or options.shuffle or options.shard_tokens)
        return Preflight(metrics=self._metrics, is_for_files=is_for_files, is_for_rows=True)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        return Spec(
            metrics=self._metrics,
            required_columns=self._source.required_columns,
            optional_columns=self._source.optional_columns,
            has_duplicate_keys=self._source.reads_calls,
            revision=_REVISION_OF_CALLS if self._source.reads_calls else _REVISION_OF_TEXT,
            resolved_options=self._resolved_options(),
            reduce_options=self._reduce_options(),
        )

    def _resolved_options(self) -> dict[str, Any]:
        added: dict[str, Any] = self._encoder.resolved_options()
        added["eos"] = added.pop("eos_id", None)
        own = self._source.resolved_options()
        return {"tokenizer": self._encoder.encoding.fingerprint, **added, **own}

    def warm_up(self) -> None:
        self._encoder.warm_up()

    def measure(self, batch: Batch) -> Measured:
        encoded = self._source.encode(batch)
        own = self._lengths(encoded) if self._may_drop else {}
        metrics = {name: columns.to_arrow(values) for name, values in own.items()}
        metrics |= encoded.metrics | {"tokens": columns.to_arrow(encoded.kept, ~encoded.is_dropped)}
        if self.options.validation:
            metrics |= self._sides(encoded, self.options.validation)
        sources = None if len(encoded.sources) == len(batch) else encoded.sources
        breakdowns = notes.breakdown(encoded.notes)
        return Measured(metrics, encoded.is_null, sources, breakdowns, encoded.duplicate_keys)

    def _lengths(self, encoded: Encoded) -> dict[str, np.ndarray]:
        is_truncated = (encoded.kept < encoded.tokens) & ~encoded.is_dropped
        return {
            "dropped": encoded.is_dropped,
            "truncated": is_truncated,
            "dropped_rows": encoded.is_dropped.astype(np.int64),
            "truncated_rows": is_truncated.astype(np.int64),
            "dropped_tokens": encoded.tokens - encoded.kept,
        }

    def _sides(self, encoded: Encoded, share: float) -> dict[str, pa.Array]:
        is_held_out = splits.is_held_out(encoded.contents, share)[encoded.sources]
        names = columns.to_arrow_strings([splits.TRAIN, splits.VALIDATION])
        return {
            SPLIT: names.take(columns.to_arrow(is_held_out.astype(np.int64))),
            "validation_rows": columns.to_arrow(
                (is_held_out & ~encoded.is_dropped).astype(np.int64)
            ),
            "validation_tokens": columns.to_arrow(encoded.kept * is_held_out),
        }

    def _reduce_options(self) -> dict[str, Any]:
        options = self.options
        chosen = {"shuffle": str(options.seed) * options.shuffle, "shards": options.shard_tokens}
        return {name: value for name, value in chosen.items() if value}

    def reduce(self, read_input: ReduceInput, folder: Path) -> Reduced:
        if not self.options.out:
            return Reduced()
        files = Files(self.options, pa.schema(self._source.sequences))
        return Reduced(
            {"token_files": files.write(read_input, folder)} | self._source.shown(read_input)
        )

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        summary["tokenizer"] = tokenizing.describe(self._encoder.encoding)
        summary["dtype"] = str(self._source.sequences[0].type.value_type)
        notes.summarise(summary, breakdowns)
        totals = summary["totals"]
        if unlabelled := totals.get("unlabelled_rows", 0):
            _log.warning(
                "Conversations that were dropped since no token had a label: %s. They have no "
                "reply of the assistant's to learn from%s.",
                f"{unlabelled:,}",
                " within --max-tokens" * (self.options.overflow == "truncate"),
            )
        if too_long := totals.get("dropped_rows", 0) - unlabelled:
            _log.warning(
                "Sequences that were dropped for their length: %s. To keep them, raise "
                "--max-tokens or choose another --overflow.",
                f"{too_long:,}",
            )
        if totals.get("validation_rows") == 0:
            _log.warning("No document fell to the validation side. Raise --validation.")
