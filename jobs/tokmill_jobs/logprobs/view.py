from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import figure, labels_of, largest

_DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)
_SHARES = {"top1_accuracy", "top_k_accuracy", "top_k_mass", "top1_agreement", "mean_accept_prob"}


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals, scored = summary["totals"], f"{summary['scored_rows']:,} scored rows"
    if "perplexity" in summary:
        yield Text(f"Perplexity {shown(summary, 'perplexity')} over {scored}", "bold")
    else:
        yield Text(f"{scored}. Perplexity and accuracy need --token-column.", "bold")
    yield from _tables(summary)
    if steps := summary.get("expected_tokens"):
        listed = [step for step in steps if step["draft_length"] in _DRAFT_LENGTHS]
        yield terminal.table(
            ["draft length", *(str(step["draft_length"]) for step in listed)],
            [["expected tokens per step", *(f"{step['tokens']:.2f}" for step in listed)]],
        )
    if masked := totals.get("masked_tokens"):
        yield Text(f"Perplexity is infinite: the token is masked in {masked:,} rows.")
    if infinite := totals.get("infinite_kl_rows"):
        yield Text(f"KL is infinite in {infinite:,} rows, where only --against masks a token.")
    yield from terminal.spreads(summary)


def headers_of(summary: terminal.Summary) -> list[dict[str, str]]:
    """Of the figures that the summary has: the main model's, then the comparison's."""
    top_k = summary["options"]["top_k"]
    main = {
        "scored_rows": "rows",
        "perplexity": "perplexity",
        "top1_accuracy": "top-1",
        "top_k_accuracy": f"top-{top_k}",
        "top_k_mass": f"top-{top_k} mass",
        "mean_entropy": "entropy",
    }
    comparison = {
        "against_perplexity": "other's perplexity",
        "mean_kl": "KL",
        "top1_agreement": "top-1 agreement",
        "mean_accept_prob": "acceptance",
    }
    return [
        {name: text for name, text in part.items() if name in summary}
        for part in (main, comparison)
    ]


def _tables(summary: terminal.Summary) -> Iterator[RenderableType]:
    """Overall, then by group."""
    groups, notice = largest(summary["groups"], lambda group: group["scored_rows"])
    if notice:
        yield Text(notice)
    keys = list(groups[0]["key"]) if groups else []
    parts = [(["(all)"] * len(keys), summary), *((labels_of(group), group) for group in groups)]
    for headers in filter(None, headers_of(summary)):
        rows = ([*labels, *(shown(part, name) for name in headers)] for labels, part in parts)
        yield terminal.table([*keys, *headers.values()], rows, len(keys))


def shown(part: dict[str, Any], name: str) -> str:
    value = part[name]
    return f"{value:.2%}" if name in _SHARES and value is not None else figure(value)
