import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Breakdown, Measured, RememberingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.serving import id_lists, metrics, replay
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.drafters.shared.requests import IdRows
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, Costs, StepCost
from tokmill.tasks import tokenizing
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts import summary as summaries
from tokmill.tasks.drafts.conversations import Conversations
from tokmill.tasks.drafts.reply_columns import WithReplyColumns
from tokmill.tasks.drafts.sources import Pairs, Source
from tokmill.tasks.drafts.sweep import Sweep

_OUTPUT_ROWS = 1 << 18  # of a batch, if each row is one request
_METRICS = Metrics(
    [
        Metric("turn", pa.int64()),
        Metric("drafter", pa.string()),
        *(Metric(name, pa.int64()) for name in replay.METRICS),
        # These count a request once, however many settings replay it.
        Metric.total("requests"),
        Metric.total("reply_tokens", is_main=True),
        Metric.total("served_requests"),
    ]
)


class Drafts(RememberingJob):
    options: DraftsOptions
    _replayer: replay.Replayer | None = None

    def __init__(self, options: DraftsOptions) -> None:
        super().__init__(options)
        verify_cost = ASSUMED_VERIFY_COST if options.verify_cost is None else options.verify_cost
        step_cost = options.step_cost or StepCost.linear(verify_cost)
        self.costs = Costs(step_cost, bool(options.step_cost), options.draft_cost or 0.0)
        self._seen = set[str]()
        self._sweep = Sweep(options, self.costs)
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        self.source = WithReplyColumns(self._source(), options.max_tokens, options.draft_column)

    @property
    def settings(self) -> list[Setting]:
        return self._sweep.settings

    def _source(self) -> Source:
        prompts, replies = self.options.prompt_column, self.options.reply_column
        column, turns = self.options.column, self.options.turns
        with_messages = replay.needs_conversations(self.settings)
        if self.options.draft_column and turns == "all":
            raise UsageError("--draft-column is for one reply a row, and not for --turns all.")
        if not (prompts or replies):
            return Conversations(self.options, self.encoding, with_messages=with_messages)
        if not (prompts and replies):
            raise UsageError("--prompt-column and --reply-column go together. Give both.")
        for name, is_given in (
            ("--column", column),
            ("--shape", self.options.shape),
            ("--map", self.options.map),
            ("--turns all", turns == "all"),
            (f"scope={LAST_USER}", with_messages),
        ):
            if is_given:
                raise UsageError(
                    f"{name} is for conversations, and cannot go with --prompt-column."
                )
        return Pairs(prompts, replies, self.encoding)

    def preflight(self) -> Preflight:
        return Preflight(metrics=_METRICS, previews_rows=self._sweep.is_searched)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        if self._sweep.is_searched and inputs.preview:
            self._sweep.search(earlier.options, inputs.preview(self._spec()), self.source)
        return self._spec()

    def _spec(self) -> Spec:
        """Return the spec for the present settings, which a search narrows."""
        tokenizer = {"tokenizer": self.encoding.fingerprint}
        return Spec(
            metrics=_METRICS,
            required_columns=self.source.required_columns,
            optional_columns=self.source.optional_columns,
            batch_rows=_OUTPUT_ROWS // len(self.settings),
            reads_files_whole=any(setting.remembers for setting in self.settings),
            resolved_options=self._sweep.stored_options() | tokenizer | self.source.options(),
            revision="2",  # has the steps by size
        )

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))
        empty = id_lists.joined([id_lists.NO_IDS])
        replay.Replayer(self.settings).replay(replay.Traffic.of_pairs(empty, empty))

    def for_shard(self) -> Self:
        """The replayer is made on first use, so that only shards under way hold its tables."""
        job = copy.copy(self)
        job._seen = set()
        return job

    def measure(self, batch: Batch) -> Measured:
        (rows, turns, is_served, folds), (counts, lengths, sizes) = self._replayed(batch)
        settings, specs = len(self.settings), np.arange(len(self.settings))

        # A row with no request still has one output row, of which the runner keeps only the place.
        requests_by_row = np.bincount(rows, minlength=len(batch))
        sources = np.repeat(np.arange(len(batch)), np.maximum(1, requests_by_row * settings))
        is_replayed = requests_by_row[sources] > 0

        def by_output_row(by_request_and_setting: np.ndarray) -> I64:
            spread = np.zeros(len(sources), np.int64)
            spread[is_replayed] = np.broadcast_to(
                by_request_and_setting, (len(rows), settings)
            ).ravel()
            return spread

        numbers = by_output_row(specs)
        shown = dict(zip(replay.METRICS, counts, strict=True)) | {
            "turn": turns[:, None],
            "requests": specs == 0,
            "served_requests": is_served[:, None] * (specs == 0),
            "reply_tokens": counts[0] * (specs == 0),
        }
        by_row = {name: columns.to_arrow(by_output_row(values)) for name, values in shown.items()}
        by_row["drafter"] = replay.spec_column(self.settings, numbers)
        terms = metrics.terms(counts.reshape(len(counts), -1))
        setting, length, fold = summaries.SETTING, summaries.LENGTH, summaries.FOLD
        breakdowns = {
            summaries.SUMS: _breakdown(
                sources[is_replayed], {setting: numbers[is_replayed]}, terms
            ),
            summaries.LENGTHS: _breakdown(
                rows[lengths[0]], {setting: lengths[1], length: lengths[2]}, {"drafts": lengths[3]}
            ),
            summaries.SIZES: _breakdown(
                rows[sizes[0]],
                {setting: sizes[1], fold: folds[sizes[0]], length: sizes[2]},
                {"steps": sizes[3]},
            ),
        }
        return Measured(by_row, requests_by_row == 0, sources, breakdowns)

    def _replayed(self, batch: Batch) -> tuple[I64, replay.Outcome]:
        """Each request's row, turn, whether it is served, and fold; and the outcome of all."""
        self._replayer = self._replayer or replay.Replayer(self.settings, with_lengths=True)
        no_counts = np.empty((len(replay.METRICS), 0, len(self.settings)), np.int64)
        places, done = [np.empty((4, 0), np.int64)], 0
        outcomes = [replay.Outcome(no_counts, replay.NO_LENGTHS, replay.NO_LENGTHS)]
        for traffic, *place in self.source.runs(batch, self._seen):
            try:
                outcomes.append(outcome := self._replayer.replay(traffic))
            except MemoryError as error:
                raise DataError(
                    f"{batch.constants['_file']}: out of memory from row {batch.rows[0]} on "
                    f"({error}). Give suffix a lower history or depth, or use fewer --workers."
                ) from None
            outcome.lengths[0] += done
            outcome.sizes[0] += done
            places.append(np.stack([*place, _folds(traffic.replies)]))
            done += places[-1].shape[1]
        return np.hstack(places), replay.Outcome(*map(np.hstack, zip(*outcomes, strict=True)))

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        summaries.add_figures(summary, breakdowns, groups, self.settings, self.costs, self.options)
        summary["searched"] = self._sweep.is_searched
        summary["caveats"] += self._sweep.caveats()
        summary["tokenizer"] = tokenizing.describe(self.encoding)
        source = self.source.inner
        summary["framing"] = source.renderer.framing if isinstance(source, Conversations) else None

    def main_table(self, summary: Mapping[str, Any]) -> Iterable[Mapping[str, Any]]:
        for part in summary["groups"] or [summary]:
            for entry in part["drafters"]:
                figures = {name: v for name, v in entry.items() if not isinstance(v, list | dict)}
                yield figures | part.get("key", {})


def _folds(replies: IdRows) -> I64:
    """By a hash of each reply, so that neither its place nor its repeats make a difference."""
    first, last = replies.offsets[[0, -1]]
    sums = np.diff(columns.running_totals(replies.ids[first:last])[replies.offsets - first])
    folds: I64 = (sums % 65_521 * 40_503 >> 8) % summaries.FOLDS
    return folds


def _breakdown(sources: I64, *parts: Mapping[str, np.ndarray]) -> Breakdown:
    keys, sums = ({name: columns.to_arrow(a) for name, a in part.items()} for part in parts)
    return Breakdown(sources, keys, sums)
