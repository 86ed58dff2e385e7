"""Where a batch's requests come from. This file has prompts and replies in two columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.errors import quoted
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.inputs.formats.jsonl import JsonBatch
from tokmill.jit.arrays import I32, I64
from tokmill.runner.job import RequiredColumn
from tokmill.serving import id_lists
from tokmill.serving.replay import Traffic, whole_pairs
from tokmill.tasks import tokenizing


class Run(NamedTuple):
    """Some requests, and for each its row in the batch and its turn in that row."""

    traffic: Traffic
    rows: I64
    turns: I64


class Source(ABC):
    required_columns: tuple[RequiredColumn, ...]
    optional_columns: tuple[str, ...] = ()

    @abstractmethod
    def options(self) -> dict[str, Any]:
        """All that decides the requests, but for the tokenizer."""

    @abstractmethod
    def runs(self, batch: Batch) -> Iterator[Run]:
        """In order. A null or rejected row has no request, so no drafter remembers it."""


class Pairs(Source):
    def __init__(self, prompt_column: str, reply_column: str, encoding: Encoding) -> None:
        self._columns, self._encoding = (prompt_column, reply_column), encoding
        self.required_columns = tuple(
            RequiredColumn((name,), _holds_tokens, "text or lists of token ids", option)
            for name, option in zip(
                self._columns, ("--prompt-column", "--reply-column"), strict=True
            )
        )

    def options(self) -> dict[str, Any]:
        return dict(zip(("prompt_column", "reply_column"), self._columns, strict=True))

    def runs(self, batch: Batch) -> Iterator[Run]:
        prompts, replies = (self._ids(batch, name) for name in self._columns)
        is_whole = columns.present(prompts) & columns.present(replies)
        is_whole[list(batch.rejections)] = False
        rows = np.flatnonzero(is_whole)
        yield Run(whole_pairs(prompts, replies, is_whole), rows, np.zeros_like(rows))

    def _ids(self, batch: Batch, name: str) -> pa.Array:
        if isinstance(batch, JsonBatch):
            is_text = all(isinstance(value, str | None) for value in batch.values(name))
            lists = None if is_text else self._from_json(batch, name)
        else:
            lists = None if columns.is_text(batch.column(name).type) else batch.column(name)
        if lists is None:
            _, lists = tokenizing.over_text(batch, name, self._encoding.encode_arrow)
        for row, fault in id_lists.bad_rows(lists):
            batch.reject(row, f"{name} {fault}")
        return lists

    def _from_json(self, batch: Batch, name: str) -> pa.Array:
        """Each line has its own type."""
        values, rows = batch.values(name), list[I32]()
        for row, value in enumerate(values):
            try:
                if not isinstance(value, str | list | None):
                    raise ValueError(f"is neither text nor a list of token ids but {quoted(value)}")
                ids = self._encoding.encode_ordinary(value) if isinstance(value, str) else value
                rows.append(id_lists.checked_ids(ids or ()))
            except ValueError as fault:
                batch.reject(row, f"{name} {fault}")
                rows.append(id_lists.NO_IDS)
        flat, offsets = id_lists.joined(rows)
        is_present = np.array([value is not None for value in values])
        return columns.to_arrow_lists(offsets, columns.to_arrow(flat), is_present)


def _holds_tokens(kind: pa.DataType) -> bool:
    return columns.is_text(kind) or id_lists.holds_ids(kind)
