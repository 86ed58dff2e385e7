"""The encoder on one thread, against gigatoken, tokenizers 1.0 and tiktoken."""

import statistics
from collections.abc import Callable
from typing import Any

from benchmarks import corpora, peers
from benchmarks.harness import WORK, in_fresh_process, print_table

TOKENIZERS = ("o200k_base", "qwen3", "gemma3", "llama2")
BYTE_LEVEL = TOKENIZERS[:2]

Speeds = list[list[float]]  # by contender and then by pass, in MB of text a second


def speeds(calls: list[Callable[..., Any]], tokenizer: str, text: str, samples: int) -> Speeds:
    """Sampled by turns, so that a slow minute of the machine hits them all."""
    rounds = [[in_fresh_process(call, tokenizer, text) for call in calls] for _ in range(samples)]
    if len(counts := {tokens for results in rounds for _, tokens in results}) > 1:
        print(f"The counts differ for {tokenizer} on {text}: {sorted(counts)}")
    return [
        list(map(statistics.median, zip(*(passes for passes, _ in results), strict=True)))
        for results in zip(*rounds, strict=True)
    ]


def draw(found: dict[tuple[str, str], Speeds]) -> None:
    """The chart of the performance page."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    series = {
        "gigatoken": "#8a8f98",
        "tokmill count_arrow": "#2f6fb0",
        "tokmill encode_arrow": "#7fb0dd",
    }
    panels = {
        "o200k_base, first pass": ("o200k_base", 0),
        "o200k_base, second pass": ("o200k_base", 1),
        "Gemma 3, first pass": ("gemma3", 0),
    }
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tokmill", "font.size": 9}):
        figure = Figure((9, 3.2), layout="constrained")
        every = figure.subplots(1, len(panels), sharey=True)
        for axes, (title, (tokenizer, pass_)) in zip(every, panels.items(), strict=True):
            for place, (name, colour) in enumerate(series.items()):
                places = [index + 0.3 * (place - 1) for index in range(len(corpora.CORPORA))]
                heights = [found[tokenizer, text][place][pass_] for text in corpora.CORPORA]
                bars = axes.bar(places, heights, 0.29, label=name, color=colour)
                axes.bar_label(bars, fmt="%.0f", fontsize=8)
            axes.set_xticks(range(len(corpora.CORPORA)), corpora.CORPORA)
            axes.set_title(title)
            axes.spines[["top", "right"]].set_visible(False)
        every[0].set_ylabel("MB of text a second, one thread")
        every[-1].legend(frameon=False)
        figure.savefig(
            WORK / "encoder.svg", metadata=dict.fromkeys(["Creator", "Date", "Type", "Format"])
        )


def against_gigatoken(samples: int) -> None:
    calls, found = [peers.gigatoken, peers.count_arrow, peers.encode_arrow], {}
    for tokenizer in TOKENIZERS:
        short_rows = [corpora.SHORT_ROWS] * (tokenizer in BYTE_LEVEL)
        for text in (*corpora.CORPORA, corpora.MESSAGES, *short_rows):
            found[tokenizer, text] = speeds(calls, tokenizer, text, samples)
    draw(found)
    headers = ["Tokenizer", "Text", "gigatoken", "`count_arrow`", "`encode_arrow`"]
    for pass_, name in enumerate(["First", "Second"]):
        rows = []
        for labels, by_call in found.items():
            peer, *ours = (passes[pass_] for passes in by_call)
            rows.append([*labels, f"{peer:.0f}", *(f"{s:.0f} ({s / peer:.1f}x)" for s in ours)])
        print_table(f"{name} pass, MB/s", headers, rows)


def with_unknown_pattern(samples: int) -> None:
    rows = []
    for text in corpora.CORPORA:
        (peer, _), (ours, _) = speeds(
            [peers.tiktoken, peers.unknown_pattern], "o200k_base", text, samples
        )
        rows.append([text, f"{peer:.1f}", f"{ours:.1f} ({ours / peer:.1f}x)"])
    print_table(
        "A pattern that is run as it is spelt, MB/s", ["Text", "tiktoken", "`encode_arrow`"], rows
    )


def on_unbroken_runs(samples: int) -> None:
    calls, rows = [peers.encode_arrow, peers.gigatoken, peers.tokenizers], []
    for tokenizer in BYTE_LEVEL:
        for text in corpora.RUNS:
            ours, *others = (first for first, _ in speeds(calls, tokenizer, text, samples))
            shown = (f"{speed:.1f}" for speed in others)
            rows.append([tokenizer, text, *shown, f"{ours:.1f} ({ours / max(others):.1f}x)"])
    headers = ["Tokenizer", "Text", "gigatoken", "tokenizers 1.0", "`encode_arrow`"]
    print_table("Unbroken runs of 1 MB, MB/s", headers, rows)


def run(samples: int) -> None:
    corpora.folder()
    against_gigatoken(samples)
    with_unknown_pattern(samples)
    on_unbroken_runs(samples)
