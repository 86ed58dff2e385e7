"""This job replays each request of its input under each setting of a sweep."""

import copy
from typing import Self

import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import UsageError
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.job import Measured, RememberingJob
from tokmill.runner.metrics import Metric, Metrics
from tokmill.runner.spec import EarlierRun, Inputs, Preflight, Spec
from tokmill.runner.totals.run_totals import RunTotals
from tokmill.serving import id_lists, replay
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.step_cost import ASSUMED_VERIFY_COST, ReplayCosts, StepCost
from tokmill.tasks import tokenizing
from tokmill.tasks.call_reading import COMMON_METRICS
from tokmill.tasks.drafts import DraftsOptions, caveats
from tokmill.tasks.drafts.advising import GroupAdviser, cost_model_of
from tokmill.tasks.drafts.call_source import CallSource
from tokmill.tasks.drafts.pair_source import PairSource
from tokmill.tasks.drafts.replaying import measure_requests
from tokmill.tasks.drafts.reply_columns import WithReplyColumns
from tokmill.tasks.drafts.sources import RequestSource
from tokmill.tasks.drafts.summary import DraftsSummary, DraftsTotals
from tokmill.tasks.drafts.sweep import Sweep
from tokmill.tasks.tokenizer_description import TokenizerDescription
from tokmill.traffic.duplicates import SeenCalls

# Raise these with any correction to the results.
_REVISION_OF_PAIRS = "2"
_REVISION_OF_CALLS = "3"

_OUTPUT_ROWS_IN_A_BATCH = 1 << 18  # if each input row is one request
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

    def __init__(self, options: DraftsOptions) -> None:
        super().__init__(options)
        self._costs = _costs_of(options)
        self._sweep = Sweep(options, self._costs)
        self._encoding = tokenizing.open_tokenizer(options.tokenizer)
        source = _source_of(options, self._encoding, self._settings)
        self._source = WithReplyColumns(source, options.max_tokens, options.draft_column)
        metrics_of_calls = COMMON_METRICS if source.reads_calls else ()
        self._metrics = Metrics([*_OWN_METRICS, *metrics_of_calls])

        # Each shard's copy of the job has its own of these. The replayer is made on first use, so
        # that only the shards under way hold its tables.
        self._replayer: replay.Replayer | None = None
        self._seen: SeenCalls | None = None

    @property
    def _settings(self) -> list[Setting]:
        return self._sweep.settings

    @property
    def _some_setting_remembers(self) -> bool:
        return any(setting.remembers for setting in self._settings)

    def preflight(self) -> Preflight:
        return Preflight(metrics=self._metrics, previews_rows=self._sweep.is_searched)

    def bind(self, inputs: Inputs, earlier: EarlierRun) -> Spec:
        if self._sweep.is_searched and inputs.preview:
            files = inputs.preview(self._spec())
            self._sweep.search(earlier.options, files, self._source)
        return self._spec()

    def _spec(self) -> Spec:
        """Return the spec for the present settings, which a search changes."""
        return Spec(
            metrics=self._metrics,
            required_columns=self._source.required_columns,
            optional_columns=self._source.optional_columns,
            has_duplicate_keys=self._source.reads_calls,
            batch_rows=_OUTPUT_ROWS_IN_A_BATCH // len(self._settings),
            reads_files_whole=self._some_setting_remembers,
            resolved_options={
                **self._sweep.resolved_options(),
                "tokenizer": self._encoding.fingerprint,
                **self._source.resolved_options(),
            },
            revision=_REVISION_OF_CALLS if self._source.reads_calls else _REVISION_OF_PAIRS,
        )

    def warm_up(self) -> None:
        self._encoding.encode_arrow(columns.to_arrow_strings([""]))
        empty = id_lists.joined([id_lists.NO_IDS])
        replay.Replayer(self._settings).replay(replay.Traffic.of_pairs(empty, empty))

    def for_shard(self) -> Self:
        job = copy.copy(self)
        if self._some_setting_remembers:
            job._seen = SeenCalls()
        return job

    def measure(self, batch: Batch) -> Measured:
        if self._replayer is None:
            self._replayer = replay.Replayer(self._settings, with_histograms=True)
        requests = self._source.read(batch, self._seen)
        return measure_requests(batch, requests, self._replayer, self._settings)

    def summarise(self, totals: RunTotals) -> DraftsSummary:
        engine = self.options.engine
        adviser = GroupAdviser(self._settings, self._costs, engine, totals)
        whole = totals.whole(DraftsTotals)
        advice = adviser.advice_on_whole()
        return DraftsSummary(
            **totals.common_fields(),
            groups=totals.groups(DraftsTotals).map(adviser.with_advice),
            requests=whole.requests,
            reply_tokens=whole.reply_tokens,
            served_requests=whole.served_requests,
            drafters=advice.drafters,
            best=advice.best,
            recommended=advice.recommended,
            pays=advice.pays,
            engine=engine.title if engine else None,
            cost_model=cost_model_of(self.options),
            notes=caveats.notes_on_memory(self._settings),
            caveats=[
                *caveats.caveats_on_advice(advice, self._settings, self.options),
                *self._sweep.caveats(),
            ],
            searched=self._sweep.is_searched,
            tokenizer=TokenizerDescription.of(self._encoding),
            framing=self._source.framing,
        )


def _costs_of(options: DraftsOptions) -> ReplayCosts:
    draft_cost = options.draft_cost or 0.0
    if options.step_cost:
        return ReplayCosts(options.step_cost, is_curve=True, draft_model=draft_cost)
    verify_cost = ASSUMED_VERIFY_COST if options.verify_cost is None else options.verify_cost
    return ReplayCosts(StepCost.linear(verify_cost), is_curve=False, draft_model=draft_cost)


def _source_of(
    options: DraftsOptions, encoding: Encoding, settings: list[Setting]
) -> RequestSource:
    """Choose how requests are read, and refuse the options that do not go with that."""
    needs_user_messages = replay.needs_conversations(settings)
    if options.draft_column and options.turns == "all":
        raise UsageError(
            "--draft-column has the ids for one reply in each row, so it cannot go with "
            "--turns all. Use --turns last, with a row for each turn."
        )
    if not options.prompt_column and not options.reply_column:
        return CallSource(options, encoding, needs_user_messages=needs_user_messages)
    if not options.prompt_column or not options.reply_column:
        raise UsageError("--prompt-column and --reply-column go together. Give both.")

    only_for_conversations = {
        "--column": bool(options.column),
        "--shape": bool(options.shape),
        "--map": bool(options.map),
        "--turns all": options.turns == "all",
        f"scope={LAST_USER}": needs_user_messages,
    }
    for name, is_given in only_for_conversations.items():
        if is_given:
            raise UsageError(
                f"{name} is for conversations, and cannot go with --prompt-column. Leave it out, "
                "or leave out --prompt-column and --reply-column."
            )
    return PairSource(options.prompt_column, options.reply_column, encoding)
