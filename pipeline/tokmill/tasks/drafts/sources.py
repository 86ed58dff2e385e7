"""Where a batch's requests come from. This file has prompts and replies in two columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import I64
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.replay import Traffic, whole_pairs
from tokmill.tasks import tokenizing


class PlacedTraffic(NamedTuple):
    """Some requests, and for each its row in the batch and its turn in that row."""

    traffic: Traffic
    rows: I64
    turns: I64
    is_served: np.ndarray  # whether its ids are the log's own, and not from our tokenizer


class Source(ABC):
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """All that decides the requests, but for the tokenizer."""

    @abstractmethod
    def runs(self, batch: Batch, seen: set[str]) -> Iterator[PlacedTraffic]:
        """In order. A null or rejected row has no request, so no drafter remembers it.

        `seen` gathers the identities of the shard's calls, of which only the first is replayed.
        """


class Pairs(Source):
    def __init__(self, prompt_column: str, reply_column: str, encoding: Encoding) -> None:
        self._columns, self._encoding = (prompt_column, reply_column), encoding
        self.required_columns = tuple(
            RequiredColumn((name,), holds_tokens, "text or lists of token ids", option)
            for name, option in zip(
                self._columns, ("--prompt-column", "--reply-column"), strict=True
            )
        )

    def options(self) -> dict[str, Any]:
        return dict(zip(("prompt_column", "reply_column"), self._columns, strict=True))

    def runs(self, batch: Batch, seen: set[str]) -> Iterator[PlacedTraffic]:
        prompts, replies = (ids_of(batch, name, self._encoding) for name in self._columns)
        is_whole = columns.present(prompts) & columns.present(replies)
        is_whole[list(batch.rejections)] = False
        rows = np.flatnonzero(is_whole)
        is_served = ~(batch.is_text(self._columns[0]) | batch.is_text(self._columns[1]))[rows]
        yield PlacedTraffic(
            whole_pairs(prompts, replies, is_whole), rows, np.zeros_like(rows), is_served
        )


def ids_of(batch: Batch, name: str, encoding: Encoding) -> pa.Array:
    """Each row has text or ids, whatever the other rows have."""
    is_text = batch.is_text(name)
    lists = batch.where(~is_text).integer_lists(name, "token ids")
    if is_text.any():
        _, encoded = tokenizing.over_text(batch.where(is_text), name, encoding.encode_arrow)
        if not is_text.all():
            both = [one.cast(pa.large_list(pa.int64())) for one in (lists, encoded)]
            places = np.argsort(np.argsort(is_text, kind="stable"))
            encoded = pa.concat_arrays(both).take(columns.to_arrow(places))
        lists = encoded
    for row, fault in id_lists.bad_rows(lists):
        batch.reject(row, f"{name} {fault}")
    return lists


def holds_tokens(kind: pa.DataType) -> bool:
    return columns.is_text(kind) or id_lists.holds_ids(kind)
