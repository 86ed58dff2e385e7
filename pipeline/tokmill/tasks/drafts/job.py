import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import DataError, UsageError
from tokmill.inputs.batch import BATCH_ROWS, Batch
from tokmill.jit.arrays import I64
from tokmill.runner.job import Breakdown, Job, Measured
from tokmill.serving import id_lists, metrics, replay
from tokmill.serving.drafters.input_lookup import LAST_USER
from tokmill.serving.specs import default_specs, parse_specs
from tokmill.tasks import tokenizing
from tokmill.tasks.drafts import DraftsOptions
from tokmill.tasks.drafts import summary as summaries
from tokmill.tasks.drafts.conversations import Conversations
from tokmill.tasks.drafts.sources import Pairs, Source

_OUTPUT_ROWS = 1 << 18  # of a batch, if each row is one request


class Drafts(Job):
    options: DraftsOptions
    metrics = pa.schema(
        [("turn", pa.int64()), ("drafter", pa.string())]
        + [(metric, pa.int64()) for metric in replay.METRICS]
    )
    # These count a request once, however many settings replay it.
    summed = ("requests", "reply_tokens")
    _replayer: replay.Replayer | None = None

    def __init__(self, options: DraftsOptions) -> None:
        super().__init__(options)
        try:
            self.settings = parse_specs(options.drafter or default_specs())
        except ValueError as error:
            raise UsageError(f"--drafter: {error}.") from None
        self.encoding = tokenizing.open_tokenizer(options.tokenizer)
        self.source = self._source()
        self.required_columns, self.optional_columns = (
            self.source.required_columns,
            self.source.optional_columns,
        )
        self.reads_files_whole = any(setting.remembers for setting in self.settings)
        self.batch_rows = min(BATCH_ROWS, _OUTPUT_ROWS // len(self.settings))

    def _source(self) -> Source:
        prompts, replies = self.options.prompt_column, self.options.reply_column
        column, turns = self.options.column, self.options.turns
        with_messages = replay.needs_conversations(self.settings)
        if not (prompts or replies):
            return Conversations(column, turns, self.encoding, with_messages=with_messages)
        if not (prompts and replies):
            raise UsageError("--prompt-column and --reply-column go together. Give both.")
        for name, is_given in (
            ("--column", column),
            ("--turns all", turns == "all"),
            (f"scope={LAST_USER}", with_messages),
        ):
            if is_given:
                raise UsageError(
                    f"{name} is for conversations, and cannot go with --prompt-column."
                )
        return Pairs(prompts, replies, self.encoding)

    def resolved_options(self) -> dict[str, Any]:
        specs = [setting.spec for setting in self.settings]
        return {"drafters": specs, "tokenizer": self.encoding.fingerprint, **self.source.options()}

    def warm_up(self) -> None:
        self.encoding.encode_arrow(columns.to_arrow_strings([""]))
        empty = id_lists.joined([id_lists.NO_IDS])
        replay.Replayer(self.settings).replay(replay.Traffic.of_pairs(empty, empty))

    def for_shard(self) -> "Drafts":
        """The replayer is made on first use, so that only shards under way hold its tables."""
        return copy.copy(self)

    def measure(self, batch: Batch) -> Measured:
        rows, turns, counts, lengths = self._replayed(batch)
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
            "reply_tokens": counts[0] * (specs == 0),
        }
        by_row = {name: columns.to_arrow(by_output_row(values)) for name, values in shown.items()}
        terms = metrics.terms(counts.reshape(len(counts), -1))
        request, setting, length, drafts = lengths
        breakdowns = {
            summaries.SUMS: _breakdown(
                sources[is_replayed], {summaries.SETTING: numbers[is_replayed]}, terms
            ),
            summaries.LENGTHS: _breakdown(
                rows[request],
                {summaries.SETTING: setting, summaries.LENGTH: length},
                {"drafts": drafts},
            ),
        }
        by_row["drafter"] = replay.spec_column(self.settings, numbers)
        return Measured(by_row, requests_by_row == 0, sources, breakdowns)

    def _replayed(self, batch: Batch) -> tuple[I64, I64, I64, I64]:
        """Each request's row and turn, and the two parts of their `replay.Outcome`."""
        self._replayer = self._replayer or replay.Replayer(self.settings, with_lengths=True)
        rows, turns, lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [replay.NO_LENGTHS]
        counts, done = [np.empty((len(replay.METRICS), 0, len(self.settings)), np.int64)], 0
        for run in self.source.runs(batch):
            try:
                outcome = self._replayer.replay(run.traffic)
            except MemoryError as error:
                raise DataError(
                    f"{batch.constants['_file']}: out of memory from row {batch.rows[0]} on "
                    f"({error}). Give suffix a lower history or depth, or use fewer --workers."
                ) from None
            outcome.lengths[0] += done
            done += len(run.rows)
            rows.append(run.rows)
            turns.append(run.turns)
            counts.append(outcome.counts)
            lengths.append(outcome.lengths)
        return np.hstack(rows), np.hstack(turns), np.hstack(counts), np.hstack(lengths)

    def summarise(
        self, summary: dict[str, Any], breakdowns: Mapping[str, pa.Table], groups: Sequence[str]
    ) -> None:
        summaries.add_figures(summary, breakdowns, groups, self.settings, self.options.verify_cost)
        summary["tokenizer"] = tokenizing.describe(self.encoding)
        summary["framing"] = (
            self.source.renderer.framing if isinstance(self.source, Conversations) else None
        )


def _breakdown(sources: I64, *parts: Mapping[str, np.ndarray]) -> Breakdown:
    keys, sums = ({name: columns.to_arrow(a) for name, a in part.items()} for part in parts)
    return Breakdown(sources, keys, sums)
