"""The terminal and the report both compare tokenizers in this table."""

from collections.abc import Sequence

from tokmill.tasks.count.summary import TokenizerCount
from tokmill_jobs.spelling import figure, label_of, times

TOKENIZER_HEADERS = ("tokenizer", "tokens", "bytes per token")


def tokenizer_rows(counts: Sequence[TokenizerCount]) -> list[list[str]]:
    return [
        [label_of(count.name), figure(count.totals.tokens), times(count.bytes_per_token)]
        for count in counts
    ]
