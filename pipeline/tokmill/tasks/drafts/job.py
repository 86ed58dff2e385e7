import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured, RememberingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.serving import id_lists, replay
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, ReplayCosts, StepCost
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.tasks.drafts import DraftsOptions, replaying
from tokmill.tasks.drafts import summary as summaries
from tokmill.tasks.drafts.conversations import Conversations
from tokmill.tasks.drafts.reply_columns import WithReplyColumns
from tokmill.tasks.drafts.sources import Pairs, Source
from tokmill.tasks.drafts.sweep import Sweep
from tokmill.traffic.duplicates import SeenCalls

# Raise these with any correction to the results.
_REVISION_OF_PAIRS = "2"
_REVISION_OF_CALLS = "3"
_OUTPUT_ROWS = 1 << 18  # of a batch, if each row is one request
_OWN_METRICS = (
    Metric("turn", pa.int64()),
    Metric("drafter", pa.string()),
    *(Metric(name, pa.int64()) for name in replay.METRICS),
    # These count a request once, however many settings replay it.
    Metric.total("requests"),
    Metric.total("reply_tokens", is_main=True),
    Metric.total("served_requests"),
)


class Drafts(RememberingJob):
    options: DraftsOptions
    _replayer: replay.Replayer | None = None

    def __init__(self, options: DraftsOptions) -> None:
        super().__init__(options)
        verify_cost = ASSUMED_VERIFY_COST if options.verify_cost is None else options.verify_cost
        step_cost = options.step_cost or StepCost.linear(verify_cost)
        self.costs = ReplayCosts(step_cost, bool(options.step_cost), options.draft_cost or 0.0)
        self._seen: SeenCalls | None = None
        self._sweep = Sweep(options, self.costs)
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        self.source = WithReplyColumns(self._source(), options.max_tokens, options.draft_column)
        of_calls = COMMON_METRICS if self.source.reads_calls else ()
        self._metrics = Metrics([*_OWN_METRICS, *of_calls])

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
        return Preflight(metrics=self._metrics, previews_rows=self._sweep.is_searched)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        if self._sweep.is_searched and inputs.preview:
            self._sweep.search(earlier.options, inputs.preview(self._spec()), self.source)
        return self._spec()

    def _spec(self) -> Spec:
        """Return the spec for the present settings, which a search narrows."""
        tokenizer = {"tokenizer": self.encoding.fingerprint}
        return Spec(
            metrics=self._metrics,
            required_columns=self.source.required_columns,
            optional_columns=self.source.optional_columns,
            has_duplicate_keys=self.source.reads_calls,
            batch_rows=_OUTPUT_ROWS // len(self.settings),
            reads_files_whole=self._remembers(),
            resolved_options=self._sweep.stored_options() | tokenizer | self.source.options(),
            revision=_REVISION_OF_CALLS if self.source.reads_calls else _REVISION_OF_PAIRS,
        )

    def _remembers(self) -> bool:
        return any(setting.remembers for setting in self.settings)

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))
        empty = id_lists.joined([id_lists.NO_IDS])
        replay.Replayer(self.settings).replay(replay.Traffic.of_pairs(empty, empty))

    def for_shard(self) -> Self:
        """The replayer is made on first use, so that only shards under way hold its tables."""
        job = copy.copy(self)
        job._seen = SeenCalls() if self._remembers() else None
        return job

    def measure(self, batch: Batch) -> Measured:
        self._replayer = self._replayer or replay.Replayer(self.settings, with_histograms=True)
        requests = self.source.read(batch, self._seen)
        return replaying.measured(batch, requests, self._replayer, self.settings)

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
