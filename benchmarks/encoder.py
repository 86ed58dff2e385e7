"""The encoder on one thread, against gigatoken and tokenizers 1.0."""

import functools
from collections.abc import Callable
from typing import Any

from benchmarks import corpora, peers
from benchmarks.harness import folder_from, in_fresh_process, medians, print_table

TOKENIZERS = ("o200k_base", "cl100k_base", "qwen3", "llama3_1")
TUNED = ("o200k_base", "qwen3")


def speeds(calls: list[Callable[..., Any]], tokenizer: str, text: str, samples: int) -> list[float]:
    """In MB of text a second."""
    token_counts = set()

    def sample(call: Callable[..., Any]) -> float:
        seconds, tokens, size = in_fresh_process(call, tokenizer, text)
        token_counts.add(tokens)
        return float(size / seconds / 1e6)

    found = medians({call.__name__: functools.partial(sample, call) for call in calls}, samples)
    if len(token_counts) > 1:
        print(f"The counts differ for {tokenizer} on {text}: {sorted(token_counts)}")
    return list(found.values())


def run(samples: int) -> None:
    corpora.folder()
    cases = [(tokenizer, text) for tokenizer in TOKENIZERS for text in corpora.CORPORA]
    rows = []
    for tokenizer, text in (*cases, *((tokenizer, corpora.SHORT_ROWS) for tokenizer in TUNED)):
        calls = [peers.gigatoken, peers.count_arrow, peers.encode_arrow]
        peer, *ours = speeds(calls, tokenizer, text, samples)
        rows.append([tokenizer, text, f"{peer:.0f}", *(f"{s:.0f} ({s / peer:.2f}x)" for s in ours)])
    headers = ["Tokenizer", "Text", "gigatoken", "`count_arrow`", "`encode_arrow`"]
    print_table("One thread, MB/s", headers, rows)

    folder_from("TOKMILL_TOKENIZERS_1")
    rows = []
    for tokenizer in TUNED:
        for text in corpora.RUNS:
            calls = [peers.encode_arrow, peers.gigatoken, peers.tokenizers]
            ours, *others = speeds(calls, tokenizer, text, samples)
            shown = (f"{speed:.1f}" for speed in others)
            rows.append([tokenizer, text, *shown, f"{ours:.1f} ({ours / max(others):.1f}x)"])
    headers = ["Tokenizer", "Text", "gigatoken", "tokenizers 1.0", "`encode_arrow`"]
    print_table("Unbroken runs of 1 MB, MB/s", headers, rows)
