"""This module adds `--max-tokens` and `--draft-column` to the requests of any source."""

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
from tokmill.tasks.drafts.sources import BatchRequests, RequestChunk, RequestSource
from tokmill.traffic.duplicates import SeenCalls

_LOGGED_AS_NO_LIMIT = -1  # by llama.cpp and Ollama


class WithReplyColumns(RequestSource):
    """This source gives another's requests, each with its limit and with a draft model's ids."""

    def __init__(
        self, inner: RequestSource, max_tokens: int | str | None, draft_column: str | None
    ) -> None:
        """`max_tokens` is one limit for all replies, or the name of a column of limits."""
        self._inner = inner
        self._max_tokens = max_tokens
        self._draft_column = draft_column

        required = list(inner.required_columns)
        if isinstance(max_tokens, str):
            required.append(
                RequiredColumn((max_tokens,), _may_hold_integers, "a number", "--max-tokens")
            )
        if draft_column:
            required.append(
                RequiredColumn(
                    (draft_column,), id_lists.holds_ids, "lists of token ids", "--draft-column"
                )
            )
        self.required_columns = tuple(required)
        self.optional_columns = inner.optional_columns
        self.reads_calls = inner.reads_calls
        self.framing = inner.framing

    def resolved_options(self) -> dict[str, Any]:
        return self._inner.resolved_options()

    def read(self, batch: Batch, seen: SeenCalls | None) -> BatchRequests:
        # These reject their bad rows first, so that the inner source leaves those out.
        limits = self._read_limits(batch)
        draft_lists = self._read_draft_lists(batch)
        requests = self._inner.read(batch, seen)
        chunks = self._completed_chunks(batch, requests.chunks, limits, draft_lists)
        return BatchRequests(chunks, requests.calls)

    def _read_limits(self, batch: Batch) -> I64:
        """Return each row's limit. A null stands for no limit."""
        if not isinstance(self._max_tokens, str):
            limit = self._max_tokens or NO_LIMIT
            return np.full(len(batch), min(limit, NO_LIMIT))
        given = batch.integers(self._max_tokens)
        limits = np.where(columns.present(given), columns.to_numpy(given), NO_LIMIT)
        limits[limits == _LOGGED_AS_NO_LIMIT] = NO_LIMIT
        for row in np.flatnonzero(limits < 1).tolist():
            batch.reject(row, f"{self._max_tokens} is {limits[row]}, and must be 1 or more")
        return np.minimum(limits, NO_LIMIT)

    def _read_draft_lists(self, batch: Batch) -> pa.Array | None:
        if not self._draft_column:
            return None
        draft_lists = batch.integer_lists(self._draft_column, "token ids")
        for row, fault in id_lists.bad_rows(draft_lists):
            batch.reject(row, f"{self._draft_column} {fault}")
        return draft_lists

    def _completed_chunks(
        self,
        batch: Batch,
        chunks: Iterable[RequestChunk],
        limits: I64,
        draft_lists: pa.Array | None,
    ) -> Iterator[RequestChunk]:
        for chunk in chunks:
            if draft_lists is not None:
                chunk = self._with_draft_ids(batch, chunk, draft_lists)
            traffic = chunk.traffic._replace(max_tokens=limits[chunk.rows])
            yield chunk._replace(traffic=traffic)

    def _with_draft_ids(
        self, batch: Batch, chunk: RequestChunk, draft_lists: pa.Array
    ) -> RequestChunk:
        """Give each request its row's list, and reject the rows where that does not fit a reply."""
        draft_ids = id_lists.id_rows(draft_lists.take(columns.to_arrow(chunk.rows)))
        list_lengths = np.diff(draft_ids.offsets)
        reply_lengths = np.diff(chunk.traffic.replies.offsets)
        misfits = np.flatnonzero(list_lengths != reply_lengths)
        for request in misfits.tolist():
            batch.reject(
                int(chunk.rows[request]),
                f"{self._draft_column} has {list_lengths[request]:,} ids, and the reply has "
                f"{reply_lengths[request]:,} tokens",
            )

        is_kept = ~np.isin(chunk.rows, chunk.rows[misfits])
        traffic = Traffic(
            messages=id_lists.chosen(chunk.traffic.messages, is_kept),
            prompts=id_lists.chosen(chunk.traffic.prompts, is_kept),
            replies=id_lists.chosen(chunk.traffic.replies, is_kept),
            draft_ids=id_lists.chosen(draft_ids, is_kept),
        )
        return RequestChunk(
            traffic=traffic,
            rows=chunk.rows[is_kept],
            calls=chunk.calls[is_kept],
            turns=chunk.turns[is_kept],
            is_served=chunk.is_served[is_kept],
        )


def _may_hold_integers(column_type: pa.DataType) -> bool:
    is_number = pa.types.is_integer(column_type) or pa.types.is_floating(column_type)
    return bool(is_number or column_type == pa.null() or columns.is_text(column_type))
