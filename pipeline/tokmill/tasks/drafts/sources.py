"""A source finds the requests of a batch. The one here has prompts and replies in two columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving.replay import Traffic, whole_pairs
from tokmill.tasks.token_columns import ids_of, required_tokens
from tokmill.traffic.calls import Calls
from tokmill.traffic.duplicates import SeenCalls


class Run(NamedTuple):
    """A run is the requests of some whole rows, which are replayed together."""

    traffic: Traffic
    rows: I64  # each request's row in the batch
    calls: I64  # the index of each request's call, which is its row if there are no calls
    turns: I64
    is_served: np.ndarray  # whether its ids are the log's own, and not from our tokenizer


class Requests(NamedTuple):
    """These are the requests of a batch, in order. A null or rejected row has none."""

    runs: Iterable[Run]
    calls: Calls | None = None


class Source(ABC):
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()
    reads_calls = False

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """Return all that decides the requests, but for the tokenizer."""

    @abstractmethod
    def read(self, batch: Batch, seen: SeenCalls | None) -> Requests:
        """With `seen`, a call that repeats an earlier one of its file has no request."""


class Pairs(Source):
    def __init__(self, prompt_column: str, reply_column: str, encoding: Encoding) -> None:
        self._prompt_column = prompt_column
        self._reply_column = reply_column
        self._encoding = encoding
        self.required_columns = (
            required_tokens(prompt_column, "--prompt-column"),
            required_tokens(reply_column, "--reply-column"),
        )

    def options(self) -> dict[str, Any]:
        return {"prompt_column": self._prompt_column, "reply_column": self._reply_column}

    def read(self, batch: Batch, seen: SeenCalls | None) -> Requests:
        prompts = ids_of(batch, self._prompt_column, self._encoding)
        replies = ids_of(batch, self._reply_column, self._encoding)
        is_whole = columns.present(prompts) & columns.present(replies)
        is_whole[list(batch.rejections)] = False
        rows = np.flatnonzero(is_whole)
        has_text = batch.is_text(self._prompt_column) | batch.is_text(self._reply_column)
        traffic = whole_pairs(prompts, replies, is_whole)
        return Requests([Run(traffic, rows, rows, np.zeros_like(rows), ~has_text[rows])])
