"""This module reads requests from `--prompt-column` and `--reply-column`."""

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.bpe.encoding import Encoding
from tokmill.inputs.batch import Batch
from tokmill.serving import id_lists
from tokmill.serving.caches.analysis.request_table import id_lists_of, request_table
from tokmill.tasks.cache.reading.by_column import at_rows, is_accepted, model_names
from tokmill.tasks.token_columns import ids_of


def read_prompt_columns(
    batch: Batch, prompt_column: str, reply_column: str | None, encoding: Encoding
) -> pa.RecordBatch:
    """Return a request for each row that has a prompt, with or without a reply."""
    prompts = ids_of(batch, prompt_column, encoding)
    replies = ids_of(batch, reply_column, encoding) if reply_column else None
    models = model_names(batch)

    rows = np.flatnonzero(columns.present(prompts) & is_accepted(batch))
    prompt_ids = id_lists.id_rows(at_rows(prompts, rows))
    if replies is not None:
        replies = id_lists_of(id_lists.id_rows(at_rows(replies, rows)))
    return request_table(
        rows,
        model=at_rows(models, rows),
        prompt=id_lists_of(prompt_ids),
        reply=replies,
        prompt_tokens=np.diff(prompt_ids.offsets),
    )
