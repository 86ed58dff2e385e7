"""This module reads requests from `--prompt-column` and `--reply-column`."""

from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.serving.replay import whole_pairs
from tokmill.tasks.drafts.sources import BatchRequests, RequestChunk, RequestSource
from tokmill.tasks.token_columns import ids_of, required_tokens
from tokmill.traffic.duplicates import SeenCalls


class PairSource(RequestSource):
    """Each row that has both a prompt and a reply is one request."""

    def __init__(self, prompt_column: str, reply_column: str, encoding: Encoding) -> None:
        self._prompt_column = prompt_column
        self._reply_column = reply_column
        self._encoding = encoding
        self.required_columns = (
            required_tokens(prompt_column, "--prompt-column"),
            required_tokens(reply_column, "--reply-column"),
        )

    def resolved_options(self) -> dict[str, Any]:
        return {"prompt_column": self._prompt_column, "reply_column": self._reply_column}

    def read(self, batch: Batch, seen: SeenCalls | None) -> BatchRequests:
        prompts = ids_of(batch, self._prompt_column, self._encoding)
        replies = ids_of(batch, self._reply_column, self._encoding)
        is_whole = columns.present(prompts) & columns.present(replies)
        is_whole[list(batch.rejections)] = False
        rows = np.flatnonzero(is_whole)
        has_text = batch.is_text(self._prompt_column) | batch.is_text(self._reply_column)
        chunk = RequestChunk(
            traffic=whole_pairs(prompts, replies, is_whole),
            rows=rows,
            calls=rows,
            turns=np.zeros_like(rows),
            is_served=~has_text[rows],
        )
        return BatchRequests([chunk])
