"""What the demo runs: each job, on the sample data."""

from typing import NamedTuple


class Stop(NamedTuple):
    title: str
    arguments: str


TOUR = {
    "count": Stop(
        "This Python's standard library", "stdlib.parquet --group-by package --keep path"
    ),
    "tokenize": Stop("The same, as training files", "stdlib.parquet --format megatron --eos"),
    "chat": Stop("Made-up request logs", "requests.jsonl --time-column time --group-by team"),
    "drafts": Stop(
        "Made-up prompts and replies",
        "replies.parquet --prompt-column prompt --reply-column reply --group-by task",
    ),
    "cache": Stop(
        "A made-up log of agents",
        "agents.jsonl --policy anthropic --time-column time --group-by agent",
    ),
    "logprobs": Stop(
        "Logits of two made-up toy models",
        "logits.parquet --token-column token --against draft_logits --group-by source",
    ),
}
