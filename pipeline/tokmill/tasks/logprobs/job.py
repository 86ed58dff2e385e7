import itertools
import logging
import os.path
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.errors import UsageError
from tokmill.calls.json_values import held_by
from tokmill.calls.streams import events_of
from tokmill.inputs.batch import Batch
from tokmill.inputs.cells.arrow import find_field
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import all_formats
from tokmill.inputs.formats import kld
from tokmill.inputs.reading import Reading
from tokmill.logits import scoring
from tokmill.runner.job import Job, Measured
from tokmill.runner.metrics import MeanMetric, Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals import tally
from tokmill.tasks import tokenizing
from tokmill.tasks.logprobs import LogprobsOptions, figures, side_dumps
from tokmill.tasks.logprobs.doubts import doubts
from tokmill.tasks.logprobs.dump_names import DumpName
from tokmill.tasks.logprobs.of_logits import Model, OfLogits, holds_logits
from tokmill.tasks.logprobs.scorer import KL_VALUES, SUMS, Scorer
from tokmill.tasks.logprobs.side_dumps import SideDump, WithSideDumps

_BLOCKS_PEEKED = 32  # of a stream, which holds them in memory until it is read
_NOT_FOR_LOGS = ("token_column", "temperature")

_log = logging.getLogger(__name__)


class Logprobs(Job):
    """Its inputs decide whether it scores logits, llama.cpp's files or logged responses."""

    options: LogprobsOptions

    def __init__(self, options: LogprobsOptions) -> None:
        super().__init__(options)
        try:
            scoring.scale_for(options.temperature)
        except ValueError as error:
            raise UsageError(f"--{error}.") from None
        self._encoding = tokenizing.open_tokenizer(options.tokenizer) if options.tokenizer else None
        self._sides: dict[str, SideDump] = {}
        self._tokens = self._column_for("--token-column", options.token_column, kld.TOKEN)
        is_kld = options.input_format == kld.Kld.name
        against = side_dumps.as_kld(options.against) if is_kld else options.against
        is_kld &= against != options.against  # else it has an extension
        self._against = self._column_for("--against", against, options.column, is_kld=is_kld)
        self._formats = all_formats(options.column)
        if self._sides or options.shift:
            sides, shifted = list(self._sides.values()), self._tokens if options.shift else None
            self._formats = [WithSideDumps(inner, sides, shifted) for inner in self._formats]
        self._scorer = self._of_logits(is_kld=False)  # until `bind` has seen the inputs

    def _column_for(
        self, option: str, source: str | DumpName | None, tensor: str, *, is_kld: bool = False
    ) -> str | None:
        if not isinstance(source, DumpName):
            return source
        side = SideDump(option, source, tensor, is_kld)
        self._sides[side.column] = side
        return side.column

    def _of_logits(self, *, is_kld: bool) -> Scorer:
        options, side = self.options, self._sides.get(self._against or "")
        other = Model(self._against, bool(side and side.is_kld)) if self._against else None
        tokens = self._tokens or (kld.TOKEN if is_kld else None)
        scorer = OfLogits(options, Model(options.column, is_kld), other, tokens, self._encoding)
        if scorer.has_kld and options.temperature != 1:
            raise UsageError(
                "a .kld file lacks the unlikely tokens that another --temperature would need. "
                "Leave it out."
            )
        return scorer

    def _of_logs(self) -> Scorer:
        from tokmill.tasks.logprobs.of_logs import OfLogs

        for name in _NOT_FOR_LOGS:
            if not self.options.is_default(name):
                flag = self.options.declared()[name].flag
                raise UsageError(f"{flag} is for logits, and these are logged responses.")
        if self._against and "." in self._against and os.path.isfile(self._against):
            raise UsageError(
                "for logged responses, --against names a column and not a file. Join the two logs, "
                "so that each row has both models' responses to one request."
            )
        return OfLogs(self.options)

    def preflight(self) -> Preflight:
        return Preflight(metrics=None, formats=self._formats)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        for side in self._sides.values():
            side.check_pairs_with(inputs.files)
        self._scorer = self._scorer_for(inputs.files, earlier)
        return Spec(
            metrics=_with_means(self._scorer.metrics),
            required_columns=self._scorer.required_columns,
            optional_columns=self._scorer.optional_columns,
            has_duplicate_keys=self._scorer.has_duplicate_keys,
            resolved_options=self._resolved_options(),
            revision=self._revision,
        )

    def _scorer_for(self, files: Sequence[InputFile], earlier: EarlierRun) -> Scorer:
        earlier_kind = (earlier.options or {}).get("reads")
        if earlier_kind and not files:  # a ledger whose input is gone
            return self._of_logits(is_kld=True) if earlier_kind == "kld" else self._of_logs()
        if self.options.shape or self.options.map:  # These say that the rows are calls.
            return self._of_logs()
        if side_dumps.are_kld(files):
            return self._of_logits(is_kld=True)
        if not self._sides and self._are_logs(files):
            return self._of_logs()
        return self._of_logits(is_kld=False)

    def _are_logs(self, files: Sequence[InputFile]) -> bool:
        """The first row that has either logits or logprobs tells."""
        column, logs, has_responses = self.options.column, None, False
        for file in files:
            schema, shards = file.format.layout(file, one_shard=True)
            path = None if schema is None else find_field(schema, column)
            is_dump = file.format.holds_arrays
            if is_dump or (path and path[-1].type != pa.null() and holds_logits(path[-1].type)):
                return False
            blocks = (b for shard in shards for b in Reading(file, shard, (), is_peek=True))
            for block in itertools.islice(blocks, _BLOCKS_PEEKED if file.is_stream else None):
                batch = block.decode()
                if (is_present := batch.present(column)).any():
                    (value,) = batch.where(np.arange(len(batch)) == is_present.argmax()).values(
                        column
                    )
                    return _is_response(value)
                if batch.has(column) or not self.options.is_default("column"):
                    continue
                if logs is None:
                    from tokmill.tasks.logprobs.of_logs import OfLogs

                    logs = OfLogs(self.options)
                if any(logs.required_columns[0].found(batch.has, batch.constants)):
                    unreadable, has_responses = set(batch.rejections), True
                    if logs.read(batch).logprobs or set(batch.rejections) > unreadable:
                        return True
        if has_responses and not self.options.is_ledger:
            raise UsageError(
                f"there is no column {column}, and no response has logprobs. Name the column of "
                'either with --column, or make the requests with "logprobs": true.'
            )
        return has_responses

    def _resolved_options(self) -> dict[str, Any]:
        places: dict[str | None, str] = {name: side.place for name, side in self._sides.items()}
        return {
            "token_column": places.get(self._tokens, self._tokens),
            "against": places.get(self._against, self._against),
            "tokenizer": self._encoding.fingerprint if self._encoding else None,
        } | ({} if self._scorer.kind == "logits" else {"reads": self._scorer.kind})

    def _revision(self, file: InputFile) -> str:
        return " ".join(
            [self._scorer.revision, *(side.identity_for(file) for side in self._sides.values())]
        )

    def warm_up(self) -> None:
        self._scorer.warm_up()

    def measure(self, batch: Batch) -> Measured:
        return self._scorer.measure(batch)

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        kl = figures.KlPercentiles(breakdowns.get(KL_VALUES), list(groups))

        def add_figures(part: dict[str, Any]) -> None:
            part.update(figures.derived_from(part))
            if "mean_kl" in part:
                part.update(figures.kl_figures(kl.of(part)))

        add_figures(summary)
        summary["groups"].add_figures(add_figures)
        if "mean_kl" in summary:
            summary["percentiles"]["kl"] = kl.of(summary)
        sums = (
            tally.rows_of(tally.regrouped(breakdowns[SUMS], []))[0][1] if SUMS in breakdowns else {}
        )
        summary |= figures.standard_errors(summary, sums)
        summary["warnings"] = list(doubts(self.options, summary, sums))
        for warning in summary["warnings"]:
            _log.warning("%s", warning)
        if self._encoding:
            summary["tokenizer"] = tokenizing.describe(self._encoding)

    def main_table(self, summary: Mapping[str, Any]) -> list[dict[str, Any]] | None:
        """With no groups, the figures of the whole."""
        if self.options.group_by:
            return None
        names = (*tally.ROW_COUNTS, "scored_rows", *figures.MEANS, *figures.KL_FIGURES)
        return [summary["totals"] | {name: summary[name] for name in names if name in summary}]


def _with_means(metrics: Sequence[Metric]) -> Metrics:
    totals = [metric.name for metric in metrics if metric.summed]
    means = [
        MeanMetric(name, mean.of, ("unknown_logprobs",) if mean.is_perplexity else ())
        for name, mean in figures.for_budgets(totals).items()
    ]
    return Metrics(metrics, means)


def _is_response(value: Any) -> bool:
    value = held_by(value)
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) or bool(isinstance(first, str) and events_of(value))
