"""This suite times the encoder on one thread, against gigatoken, tokenizers 1.0 and tiktoken."""

import statistics
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks import corpora, peers
from benchmarks.harness import WORK, in_fresh_process, print_table

BYTE_LEVEL_TOKENIZERS = ("o200k_base", "qwen3")
TOKENIZERS = (*BYTE_LEVEL_TOKENIZERS, "gemma3", "llama2")
FIRST_PASS = 0
SECOND_PASS = 1

Encoder = Callable[[str, str], peers.Measurement]  # a function of `peers`
Speeds = dict[Encoder, list[float]]  # the MB of text a second, for each pass
SpeedsByCase = dict[tuple[str, str], Speeds]  # by tokenizer and text

_CHART_SERIES = (
    (peers.gigatoken, "gigatoken", "#8a8f98"),
    (peers.count_arrow, "tokmill count_arrow", "#2f6fb0"),
    (peers.encode_arrow, "tokmill encode_arrow", "#7fb0dd"),
)
_CHART_PANELS = {
    "o200k_base, first pass": ("o200k_base", FIRST_PASS),
    "o200k_base, second pass": ("o200k_base", SECOND_PASS),
    "Gemma 3, first pass": ("gemma3", FIRST_PASS),
}


def run(samples: int) -> None:
    corpora.folder()
    against_gigatoken(samples)
    with_unknown_pattern(samples)
    on_unbroken_runs(samples)


def median_speeds(encoders: Sequence[Encoder], tokenizer: str, text: str, samples: int) -> Speeds:
    """Time the encoders by turns, so that a slow minute of the machine hits them all."""
    sampled: dict[Encoder, list[list[float]]] = {encoder: [] for encoder in encoders}
    token_counts = set()
    for _ in range(samples):
        for encoder in encoders:
            measurement = peers.Measurement(*in_fresh_process(encoder, tokenizer, text))
            sampled[encoder].append(measurement.mb_per_second)
            token_counts.add(measurement.tokens)
    if len(token_counts) > 1:
        print(f"The counts differ for {tokenizer} on {text}: {sorted(token_counts)}")

    speeds = {}
    for encoder in encoders:
        samples_by_pass = zip(*sampled[encoder], strict=True)
        speeds[encoder] = [statistics.median(values) for values in samples_by_pass]
    return speeds


def against_gigatoken(samples: int) -> None:
    encoders = [peers.gigatoken, peers.count_arrow, peers.encode_arrow]
    cases: SpeedsByCase = {}
    for tokenizer in TOKENIZERS:
        texts = [*corpora.CORPORA, corpora.MESSAGES]
        if tokenizer in BYTE_LEVEL_TOKENIZERS:
            texts.append(corpora.SHORT_ROWS)
        for text in texts:
            cases[tokenizer, text] = median_speeds(encoders, tokenizer, text, samples)
    draw_chart(cases)
    _print_pass("First pass, MB/s", cases, FIRST_PASS)
    _print_pass("Second pass, MB/s", cases, SECOND_PASS)


def _print_pass(title: str, cases: SpeedsByCase, pass_index: int) -> None:
    rows = []
    for (tokenizer, text), speeds in cases.items():
        peer_speed = speeds[peers.gigatoken][pass_index]
        row = [tokenizer, text, f"{peer_speed:.0f}"]
        for encoder in (peers.count_arrow, peers.encode_arrow):
            speed = speeds[encoder][pass_index]
            row.append(f"{speed:.0f} ({speed / peer_speed:.1f}x)")
        rows.append(row)
    headers = ["Tokenizer", "Text", "gigatoken", "`count_arrow`", "`encode_arrow`"]
    print_table(title, headers, rows)


def draw_chart(cases: SpeedsByCase) -> None:
    """Write the chart of the performance page to the work folder."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # With a fixed salt and no metadata, the same figures give the same file.
    no_metadata = dict.fromkeys(["Creator", "Date", "Type", "Format"])
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "tokmill", "font.size": 9}):
        figure = Figure((9, 3.2), layout="constrained")
        panels = figure.subplots(1, len(_CHART_PANELS), sharey=True)
        for axes, title in zip(panels, _CHART_PANELS, strict=True):
            _draw_panel(axes, title, cases)
        panels[0].set_ylabel("MB of text a second, one thread")
        panels[-1].legend(frameon=False)
        figure.savefig(WORK / "encoder.svg", metadata=no_metadata)


def _draw_panel(axes: Any, title: str, cases: SpeedsByCase) -> None:
    tokenizer, pass_index = _CHART_PANELS[title]
    ticks = range(len(corpora.CORPORA))
    for offset, (encoder, label, colour) in zip((-0.3, 0, 0.3), _CHART_SERIES, strict=True):
        positions = [tick + offset for tick in ticks]
        heights = [cases[tokenizer, text][encoder][pass_index] for text in corpora.CORPORA]
        bars = axes.bar(positions, heights, width=0.29, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set_xticks(ticks, corpora.CORPORA)
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)


def with_unknown_pattern(samples: int) -> None:
    rows = []
    for text in corpora.CORPORA:
        speeds = median_speeds([peers.tiktoken, peers.unknown_pattern], "o200k_base", text, samples)
        theirs = speeds[peers.tiktoken][FIRST_PASS]
        ours = speeds[peers.unknown_pattern][FIRST_PASS]
        rows.append([text, f"{theirs:.1f}", f"{ours:.1f} ({ours / theirs:.1f}x)"])
    headers = ["Text", "tiktoken", "`encode_arrow`"]
    print_table("A pattern that is run as it is spelt, MB/s", headers, rows)


def on_unbroken_runs(samples: int) -> None:
    encoders = [peers.encode_arrow, peers.gigatoken, peers.tokenizers]
    rows = []
    for tokenizer in BYTE_LEVEL_TOKENIZERS:
        for text in corpora.UNBROKEN_RUNS:
            speeds = median_speeds(encoders, tokenizer, text, samples)
            ours = speeds[peers.encode_arrow][FIRST_PASS]
            gigatoken = speeds[peers.gigatoken][FIRST_PASS]
            tokenizers = speeds[peers.tokenizers][FIRST_PASS]
            ours_with_ratio = f"{ours:.1f} ({ours / max(gigatoken, tokenizers):.1f}x)"
            rows.append([tokenizer, text, f"{gigatoken:.1f}", f"{tokenizers:.1f}", ours_with_ratio])
    headers = ["Tokenizer", "Text", "gigatoken", "tokenizers 1.0", "`encode_arrow`"]
    print_table("Unbroken runs of 1 MB, MB/s", headers, rows)
