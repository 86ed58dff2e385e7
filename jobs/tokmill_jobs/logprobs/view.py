from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal

_LISTED_GROUPS = 40
_DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)
_SHARES = {"top1_accuracy", "top_k_accuracy", "top_k_mass", "top1_agreement", "mean_accept_prob"}


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals, scored = summary["totals"], f"{summary['scored_rows']:,} scored rows"
    if "perplexity" in summary:
        yield Text(f"Perplexity {_shown(summary, 'perplexity')} over {scored}", "bold")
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


def _tables(summary: terminal.Summary) -> Iterator[RenderableType]:
    """The main model's figures and the comparison's: overall, then by group."""
    top_k, groups = summary["options"]["top_k"], summary["groups"]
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
    if len(groups) > _LISTED_GROUPS:
        yield Text(f"The {_LISTED_GROUPS} largest of {len(groups):,} groups; --json has them all.")
        groups = sorted(groups, key=lambda group: -group["scored_rows"])[:_LISTED_GROUPS]
    keys = list(groups[0]["key"]) if groups else []
    parts = [(["(all)"] * len(keys), summary)]
    parts += [(list(map(terminal.label_of, group["key"].values())), group) for group in groups]
    for headers in (main, comparison):
        if names := [name for name in headers if name in summary]:
            rows = ([*labels, *(_shown(part, name) for name in names)] for labels, part in parts)
            yield terminal.table([*keys, *(headers[name] for name in names)], rows, len(keys))


def _shown(part: dict[str, Any], name: str) -> str:
    value = part[name]
    if name in _SHARES and value is not None:
        return f"{value:.2%}"
    return f"{value:.4g}" if isinstance(value, float) and value >= 1e9 else terminal.figure(value)
