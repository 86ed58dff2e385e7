"""The job stores each row's sequences, and then puts the token files together from them."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import UNSET, UnsetType

from tokmill.base import columns
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured, Reduced, ReduceInput, ReducingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, ReduceColumn, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.tasks import row_warnings, tokenizing
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.tasks.row_warnings import RowWarning
from tokmill.tasks.tokenize import TokenizeOptions, mix
from tokmill.tasks.tokenize.files import SPLIT, TokenFileWriter, has_token_files, id_type_name
from tokmill.tasks.tokenize.model_limit import warnings_about_limit
from tokmill.tasks.tokenize.source import EncodedBatch, SequenceSource
from tokmill.tasks.tokenize.summary import (
    LabelRun,
    TokenizeFigures,
    TokenizeSummary,
    TokenizeTotals,
)
from tokmill.tasks.tokenize.texts import TextSource
from tokmill.tasks.tokenize.warnings import warnings_about
from tokmill.tasks.tokenizer_description import TokenizerDescription
from tokmill.training import splits

# Raise these with any correction to the results.
_REVISION_OF_TEXT = "1"
_REVISION_OF_CALLS = "3"

# Each turn repeats those before it, so a batch can grow to hundreds of times its input.
_BATCH_BYTES_OF_ALL_TURNS = 1 << 18

_log = logging.getLogger(__name__)


class Tokenize(ReducingJob):
    options: TokenizeOptions

    def __init__(self, options: TokenizeOptions) -> None:
        super().__init__(options)
        encoding = tokenizing.open_tokenizer(options.tokenizer)
        self._encoder = tokenizing.TextEncoder(encoding, options)
        self._source = _source_for(options, self._encoder)
        self._may_lose_tokens = bool(options.labels or options.max_tokens)
        self._metrics = Metrics(self._declared_metrics())
        self._list_schema = pa.schema(self._source.list_fields)
        self._mix: mix.Mix | None = None  # until the rows are stored

    def _declared_metrics(self) -> Iterator[Metric]:
        options = self.options
        yield Metric("tokens", pa.int64(), summed=True, ranked=True, is_main=True)
        for field in self._source.list_fields:
            yield Metric(
                field.name,
                field.type,
                in_rows=options.format == "parquet",
                reduce_input=has_token_files(options),
            )
        yield from self._source.other_metrics
        if self._may_lose_tokens:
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

    def preflight(self) -> Preflight:
        options = self.options
        is_arranged = bool(options.shuffle or options.shard_tokens or options.mix)
        is_for_files = options.format != "parquet" or is_arranged
        return Preflight(metrics=self._metrics, is_for_files=is_for_files, is_for_rows=True)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        revision = _REVISION_OF_CALLS if self._source.reads_calls else _REVISION_OF_TEXT
        return Spec(
            metrics=self._metrics,
            required_columns=self._source.required_columns,
            optional_columns=self._source.optional_columns,
            has_duplicate_keys=self._source.reads_calls,
            batch_bytes=_BATCH_BYTES_OF_ALL_TURNS if self.options.turns == "all" else 0,
            revision=revision + self._source.revision_suffix,
            resolved_options=self._resolved_options(),
            reduce_options=self._reduce_options(),
            reduce_column=ReduceColumn(self.options.mix, "--mix") if self.options.mix else None,
        )

    def _resolved_options(self) -> dict[str, Any]:
        added_ids: dict[str, Any] = self._encoder.resolved_options()
        # This job's folders store the end token's id as `eos`, which is null if none is added.
        added_ids["eos"] = added_ids.pop("eos_id", None)
        return {
            "tokenizer": self._encoder.encoding.fingerprint,
            **added_ids,
            **self._source.resolved_options(),
        }

    def _reduce_options(self) -> dict[str, Any]:
        reduce_options: dict[str, Any] = {}
        if self.options.shuffle:
            reduce_options["shuffle"] = str(self.options.seed)
        if self.options.shard_tokens:
            reduce_options["shards"] = self.options.shard_tokens
        if self.options.mix:
            reduce_options["mix"] = [self.options.share, self.options.total_tokens]
            reduce_options["seed"] = str(self.options.seed)
        return reduce_options

    def warm_up(self) -> None:
        self._encoder.warm_up()

    def measure(self, batch: Batch) -> Measured:
        encoded = self._source.encode(batch)
        tokens = columns.to_arrow(encoded.kept_tokens, is_present=~encoded.is_dropped)
        metrics = encoded.metrics | {"tokens": tokens}
        if self._may_lose_tokens:
            metrics |= _loss_metrics(encoded)
        if self.options.validation:
            metrics |= _validation_metrics(encoded, self.options.validation)
        has_one_sequence_per_row = len(encoded.input_rows) == len(batch)
        return Measured(
            metrics=metrics,
            is_null=encoded.is_null,
            sources=None if has_one_sequence_per_row else encoded.input_rows,
            breakdowns=row_warnings.breakdowns(encoded.warning_flags) | encoded.breakdowns,
            duplicate_keys=encoded.duplicate_keys,
            cut_column=encoded.cut_column,
        )

    def refuse_early(self, column_values: Iterator[pa.Array] | None) -> None:
        if self.options.mix:
            mix.refuse_early(self.options, self._list_schema, column_values)

    def prepare_to_reduce(self, read_input: ReduceInput) -> None:
        if self.options.mix:
            self._mix = mix.Mix(self.options, self._list_schema, read_input)

    def reduce(self, read_input: ReduceInput, folder: Path) -> Reduced:
        if not self.options.out:
            return Reduced()
        writer = TokenFileWriter(self.options, self._list_schema, folder)
        mixed = self._mix.sequences(folder) if self._mix else None
        figures = TokenizeFigures(token_files=writer.write(read_input, mixed))
        if self._mix:
            figures.mix = self._mix.drawn()
            figures.mix_left_out = self._mix.left_out() or UNSET
        return Reduced.of(figures)

    def summarise(self, totals: RunTotals) -> TokenizeSummary:
        figures = totals.reduced(TokenizeFigures)
        make_totals = _totals_without_pieces if totals.common.outdated_rows else TokenizeTotals
        summary = TokenizeSummary(
            **totals.common_fields(),
            totals=totals.whole(make_totals),
            groups=totals.groups(make_totals),
            token_files=figures.token_files,
            mix=figures.mix,
            mix_left_out=figures.mix_left_out,
            example=self._example(figures),
            has_excerpts=self.options.excerpts or UNSET,
            tokenizer=TokenizerDescription.of(self._encoder.encoding),
            dtype=id_type_name(self._source.list_fields[0]),
            notes=row_warnings.count_and_warn(totals.breakdowns),
        )
        if self.options.labels:
            from tokmill.tasks.tokenize import unread_columns  # only --labels needs its imports

            # --mix can change without a new tally, so its column is taken out only here.
            mix_column = self.options.mix.column if self.options.mix else None
            unread = unread_columns.counted(totals.breakdowns, but=mix_column)
            summary.unread_columns = unread or UNSET
        if RowWarning.REASONING_LEFT_OUT in summary.notes:
            summary.reasoning_flags = self._source.reasoning_flags()
        for message in warnings_about(summary, self.options):
            _log.warning("%s", message)
        for message in mix.warnings_about_sources(self.options, figures.mix or []):
            _log.warning("%s", message)
        for message in warnings_about_limit(self.options, self._encoder.encoding, totals.now):
            _log.warning("%s", message)
        return summary

    def _example(self, figures: TokenizeFigures) -> list[LabelRun] | UnsetType:
        """Return the first sequence that a trainer reads, if it has labels."""
        out = self.options.out
        if not (self.options.labels and out and figures.token_files):
            return UNSET
        from tokmill.tasks.tokenize.label_runs import label_runs  # only --labels needs its imports

        return label_runs(out / figures.token_files[0].name, self._encoder.encoding)


def _source_for(options: TokenizeOptions, encoder: tokenizing.TextEncoder) -> SequenceSource:
    if not options.labels:
        return TextSource(options, encoder)
    from tokmill.tasks.tokenize.conversations import ConversationSource  # Jinja is slow to import

    return ConversationSource(options, encoder)


def _totals_without_pieces(**sums: Any) -> TokenizeTotals:
    """Some rows were stored with no count of their pieces, so any sum would be too low."""
    sums.pop("pieces", None)
    return TokenizeTotals(**sums)


def _loss_metrics(encoded: EncodedBatch) -> dict[str, pa.Array]:
    lost_tokens = encoded.full_tokens - encoded.kept_tokens
    is_truncated = (lost_tokens > 0) & ~encoded.is_dropped
    return {
        "dropped": columns.to_arrow(encoded.is_dropped),
        "truncated": columns.to_arrow(is_truncated),
        "dropped_rows": _as_counts(encoded.is_dropped),
        "truncated_rows": _as_counts(is_truncated),
        "dropped_tokens": columns.to_arrow(lost_tokens),
    }


def _validation_metrics(encoded: EncodedBatch, share: float) -> dict[str, pa.Array]:
    documents = encoded.input_rows if encoded.documents is None else encoded.documents
    is_held_out = splits.is_held_out(encoded.contents, share)[documents]
    split_names = columns.to_arrow_strings([splits.TRAIN, splits.VALIDATION])
    name_indices = np.where(is_held_out, 1, 0)
    return {
        SPLIT: split_names.take(columns.to_arrow(name_indices)),
        "validation_rows": _as_counts(is_held_out & ~encoded.is_dropped),
        "validation_tokens": columns.to_arrow(np.where(is_held_out, encoded.kept_tokens, 0)),
    }


def _as_counts(flags: np.ndarray) -> pa.Array:
    """Return 1 for each true flag and 0 for each false one, so that their total is a count."""
    return columns.to_arrow(flags.astype(np.int64))
