"""This module turns a written sequence back into text, for a person to check its labels.

It is read from the token files in each run, so the manifest need hold none of its text.
"""

import itertools
from pathlib import Path

import pyarrow as pa

from tokmill.bpe.encoding import Encoding
from tokmill.tasks.tokenize.summary import LabelRun
from tokmill.training.labels import NO_LOSS


def label_runs(token_file: Path, encoding: Encoding) -> list[LabelRun]:
    """Return the runs of the first sequence in a token file that has labels."""
    ids, labels = _first_sequence(token_file)
    runs = []
    start = 0
    for has_label, run in itertools.groupby(labels, lambda label: label != NO_LOSS):
        tokens = len(list(run))
        text = encoding.decode(ids[start : start + tokens])
        runs.append(LabelRun(labelled=has_label, tokens=tokens, text=text))
        start += tokens
    return runs


def _first_sequence(token_file: Path) -> tuple[list[int], list[int]]:
    import pyarrow.parquet as pq

    with pa.OSFile(bytes(token_file)) as stream:
        first_row = next(pq.ParquetFile(stream).iter_batches(batch_size=1, use_threads=False))
    return first_row["input_ids"][0].as_py(), first_row["labels"][0].as_py()
