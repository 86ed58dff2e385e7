"""The encoder on one thread, against gigatoken and tokenizers 1.0."""

import functools
from collections.abc import Callable
from typing import Any

from benchmarks import corpora, peers
from benchmarks.harness import WORK, folder_from, in_fresh_process, medians, print_table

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


def draw(found: dict[str, list[float]]) -> None:
    """The chart of the performance page."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series = {
        "gigatoken": "#8a8f98",
        "tokmill count_arrow": "#2f6fb0",
        "tokmill encode_arrow": "#7fb0dd",
    }
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tokmill"}):
        figure = Figure((8, 3.2), layout="constrained")
        axes = figure.add_subplot()
        for place, (name, colour) in enumerate(series.items()):
            places = [index + 0.27 * (place - 1) for index in range(len(found))]
            heights = [speeds[place] for speeds in found.values()]
            axes.bar_label(axes.bar(places, heights, 0.26, label=name, color=colour), fmt="%.0f")
        axes.set_xticks(range(len(found)), list(found))
        axes.set(ylabel="MB of text a second", title="o200k_base, one thread, first pass")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        figure.savefig(
            WORK / "encoder.svg", metadata=dict.fromkeys(["Creator", "Date", "Type", "Format"])
        )


def run(samples: int) -> None:
    corpora.folder()
    rows, charted = [], dict[str, list[float]]()
    for tokenizer in TOKENIZERS:
        others = (corpora.SHORT_ROWS, corpora.MESSAGES) if tokenizer in TUNED else ()
        for text in (*corpora.CORPORA, *others):
            calls = [peers.gigatoken, peers.count_arrow, peers.encode_arrow]
            peer, *ours = found = speeds(calls, tokenizer, text, samples)
            rows.append(
                [tokenizer, text, f"{peer:.0f}", *(f"{s:.0f} ({s / peer:.2f}x)" for s in ours)]
            )
            charted.setdefault(text, found)
    draw(charted)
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
