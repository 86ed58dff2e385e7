"""The tour runs each job once on the sample data."""

from typing import NamedTuple


class Stop(NamedTuple):
    """A stop of the tour has a heading, and the arguments that follow `tokmill JOB`."""

    title: str
    arguments: str


TOUR = {
    "count": Stop(
        title="This Python's standard library",
        arguments="stdlib.parquet --group-by package --keep path",
    ),
    "tokenize": Stop(
        title="The same, as training files",
        arguments="stdlib.parquet --format megatron --eos",
    ),
    "chat": Stop(
        title="Made-up request logs",
        arguments="requests.jsonl --time-column time --group-by team",
    ),
    "drafts": Stop(
        title="Made-up prompts and replies",
        arguments="replies.parquet --prompt-column prompt --reply-column reply --group-by task",
    ),
    "cache": Stop(
        title="A made-up log of agents",
        arguments="agents.jsonl --policy anthropic --time-column time --group-by agent",
    ),
    "logprobs": Stop(
        title="Logits of two made-up toy models",
        arguments="logits.parquet --token-column token --against draft_logits --group-by source",
    ),
}
