"""What the input says about each reply besides its tokens: its limit, and a draft model's ids."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.drafters.shared.requests import NO_LIMIT, Traffic
from tokmill.tasks.drafts.sources import Requests, Run, Source
from tokmill.traffic.duplicates import SeenCalls


class WithReplyColumns(Source):
    def __init__(self, inner: Source, max_tokens: int | str | None, draft_ids: str | None) -> None:
        self.inner, self._max_tokens, self._draft_ids = inner, max_tokens, draft_ids
        needs = [*inner.required_columns]
        if isinstance(max_tokens, str):
            needs.append(RequiredColumn((max_tokens,), _may_be_whole, "a number", "--max-tokens"))
        if draft_ids:
            what = "lists of token ids"
            needs.append(RequiredColumn((draft_ids,), id_lists.holds_ids, what, "--draft-column"))
        self.required_columns, self.optional_columns = tuple(needs), inner.optional_columns
        self.reads_calls = inner.reads_calls

    def options(self) -> dict[str, Any]:
        return self.inner.options()

    def read(self, batch: Batch, seen: SeenCalls | None) -> Requests:
        limits, draft_ids = self._limits(batch), None
        if self._draft_ids:
            draft_ids = batch.integer_lists(self._draft_ids, "token ids")
            for row, fault in id_lists.bad_rows(draft_ids):
                batch.reject(row, f"{self._draft_ids} {fault}")
        requests = self.inner.read(batch, seen)
        return requests._replace(runs=self._completed(batch, requests.runs, limits, draft_ids))

    def _completed(
        self, batch: Batch, runs: Iterable[Run], limits: I64, draft_ids: pa.Array | None
    ) -> Iterator[Run]:
        for run in runs:
            if draft_ids is not None:
                run = self._with_draft_ids(batch, run, draft_ids)
            yield run._replace(traffic=run.traffic._replace(max_tokens=limits[run.rows]))

    def _limits(self, batch: Batch) -> I64:
        """A null is no limit."""
        if not isinstance(self._max_tokens, str):
            return np.full(len(batch), min(self._max_tokens or NO_LIMIT, NO_LIMIT))
        given = batch.integers(self._max_tokens)
        limits = np.where(columns.present(given), columns.to_numpy(given), NO_LIMIT)
        limits[limits == -1] = NO_LIMIT  # as llama.cpp and Ollama spell it
        for row in np.flatnonzero(limits < 1).tolist():
            batch.reject(row, f"{self._max_tokens} is {limits[row]}, and must be 1 or more")
        return np.minimum(limits, NO_LIMIT)

    def _with_draft_ids(self, batch: Batch, run: Run, lists: pa.Array) -> Run:
        draft_ids = id_lists.id_rows(lists.take(columns.to_arrow(run.rows)))
        sizes, wanted = np.diff(draft_ids.offsets), np.diff(run.traffic.replies.offsets)
        for place in np.flatnonzero(sizes != wanted).tolist():
            fault = f"has {sizes[place]:,} ids, and the reply has {wanted[place]:,} tokens"
            batch.reject(int(run.rows[place]), f"{self._draft_ids} {fault}")
        is_kept = ~np.isin(run.rows, run.rows[sizes != wanted])
        messages, prompts, replies, draft_ids = (
            id_lists.chosen(part, is_kept) for part in (*run.traffic[:3], draft_ids)
        )
        traffic = Traffic(messages, prompts, replies, draft_ids=draft_ids)
        return Run(
            traffic,
            run.rows[is_kept],
            run.calls[is_kept],
            run.turns[is_kept],
            run.is_served[is_kept],
        )


def _may_be_whole(kind: pa.DataType) -> bool:
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
    return bool(is_number or kind == pa.null() or columns.is_text(kind))
