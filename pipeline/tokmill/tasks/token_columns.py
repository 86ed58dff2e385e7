"""A column of prompts or replies may hold text or token ids. This module gives ids for both."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.runner.required_columns import RequiredColumn
from tokmill.serving import id_lists
from tokmill.tasks import tokenizing


def required_tokens(name: str, option: str) -> RequiredColumn:
    return RequiredColumn((name,), _holds_tokens, "text or lists of token ids", option)


def _holds_tokens(kind: pa.DataType) -> bool:
    return columns.is_text(kind) or id_lists.holds_ids(kind)


def ids_of(batch: Batch, name: str, encoding: Encoding) -> pa.Array:
    """Return a list of ids for each row. A row may have text, whatever the other rows have."""
    is_text = batch.is_text(name)
    lists = batch.where(~is_text).integer_lists(name, "token ids")
    if is_text.any():
        _, encoded = tokenizing.over_text(batch.where(is_text), name, encoding.encode_arrow)
        lists = encoded if is_text.all() else _merged(lists, encoded, is_text)
    for row, fault in id_lists.bad_rows(lists):
        batch.reject(row, f"{name} {fault}")
    return lists


def _merged(given: pa.Array, encoded: pa.Array, is_text: np.ndarray) -> pa.Array:
    """Put the rows that had ids and the rows that had text back into their order."""
    kind = pa.large_list(pa.int64())
    given_first = pa.concat_arrays([given.cast(kind), encoded.cast(kind)])
    positions = np.argsort(np.argsort(is_text, kind="stable"))
    return given_first.take(columns.to_arrow(positions))
