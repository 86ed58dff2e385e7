from pathlib import Path

from demo import (
    cache_data,
    chat_data,
    count_data,
    drafts_data,
    logprobs_data,
    retrieval_data,
    tokenize_data,
)

_WRITERS = (
    count_data,
    tokenize_data,
    retrieval_data,
    chat_data,
    drafts_data,
    cache_data,
    logprobs_data,
)


def write_all(folder: Path) -> None:
    """Write every file that the tour, the manual's commands and `configs/` read."""
    for module in _WRITERS:
        module.write(folder)
