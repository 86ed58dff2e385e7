import math
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import counted, figure, labels_of, largest

_DRAFT_LENGTHS = (1, 2, 3, 4, 6, 8, 12, 16)
_SHARES = {
    *("top1_accuracy", "top_k_accuracy", "top_k_mass", "mean_tail_mass"),
    *("top1_agreement", "mean_accept_prob"),
}
_GROUPS = 8
# Of a group on the first screen. Where two models are compared, the main one's others give way.
_BRIEF = (
    *("scored_rows", "perplexity", "against_perplexity", "mean_kl", "mean_kl_at_least", "p99_kl"),
    *("top1_agreement", "mean_accept_prob"),
)


def answer(summary: terminal.Summary) -> str:
    """One sentence, for the terminal and the report."""
    scored = summary["scored_rows"]
    over = f"over {counted(scored, 'token' if 'perplexity' in summary else 'row')}"
    if not scored:
        return "No row was scored, so there are no figures."
    if "perplexity" not in summary:
        start = f"The mean entropy is {figure(summary['mean_entropy'])} nats {over}"
    elif (perplexity := summary["perplexity"]) is None and "tokens" in summary["totals"]:
        start = f"Perplexity is unknown {over}"
    else:
        totals = summary["totals"]
        is_bound = totals.get("floored_tokens") or totals.get("unknown_logprobs")
        start = f"Perplexity is {'at least ' * bool(is_bound)}{_finite(perplexity)} {over}"
    if "mean_kl" in summary:
        distance = f"a mean KL of {_finite(summary['mean_kl'])}"
    elif summary.get("mean_kl_at_least") is not None:
        distance = f"a mean KL of at least {figure(summary['mean_kl_at_least'])}"
    elif summary.get("top1_accuracy") is not None:
        return f"{start}, and {shown(summary, 'top1_accuracy')} are the model's first choice."
    else:
        return f"{start}."
    agrees = summary["top1_agreement"] is not None
    same = f" and the same first choice in {shown(summary, 'top1_agreement')}" * agrees
    return f"{start}; the other model has {distance}{same}."


def _finite(value: float | None) -> str:
    """JSON has null for infinity."""
    return "infinite" if value is None or math.isinf(value) else figure(value)


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    totals = summary["totals"]
    yield Text(answer(summary), "bold")
    if not summary["scored_rows"]:
        return
    main, comparison = headers_of(summary)
    for headers in filter(None, (main, comparison)):
        yield terminal.table(list(headers.values()), [cells(summary, headers)], labels=0)
    if comparison:
        main = {name: text for name, text in (main | comparison).items() if name in _BRIEF}
    yield from _groups(summary, main, _GROUPS)
    if "perplexity" not in summary:
        yield Text("Perplexity and accuracy need --token-column.")
    if masked := totals.get("masked_tokens"):
        yield Text(f"Perplexity is infinite: the token is masked in {masked:,} rows.")
    if infinite := totals.get("infinite_kl_rows"):
        yield Text(f"KL is infinite in {infinite:,} rows, where only --against masks a token.")
    if note := bounds_note(summary):
        yield Text(note)


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    for headers in filter(None, headers_of(summary)):
        yield from _groups(summary, headers, 40)
    if marks := summary["percentiles"].get("kl"):
        yield terminal.table(["per row", *marks], [["KL", *map(figure, marks.values())]])
    if steps := summary.get("expected_tokens"):
        listed = [step for step in steps if step["draft_length"] in _DRAFT_LENGTHS]
        yield terminal.table(
            ["draft length", *(str(step["draft_length"]) for step in listed)],
            [["expected tokens per step", *(f"{step['tokens']:.2f}" for step in listed)]],
        )
    yield from terminal.spreads(summary)


def bounds_note(summary: terminal.Summary) -> str:
    if "mean_tail_mass" not in summary:
        return ""
    note = "A log lists only the top tokens, so entropy and KL are bounds. The tail is the rest."
    if summary["top1_accuracy"] is None:
        return f"{note} Accuracy needs top_logprobs in every request."
    if summary.get("top_k_mass", 0) is None:
        return f"{note} Some lists are shorter than --top-k: give a lower one."
    return note


def headers_of(summary: terminal.Summary) -> list[dict[str, str]]:
    """Of the figures that the summary has: the main model's, then the comparison's."""
    top_k = summary["options"]["top_k"]
    main = {
        "scored_rows": "tokens" if "perplexity" in summary else "rows",
        "perplexity": "perplexity",
        "top1_accuracy": "top-1",
        "top_k_accuracy": f"top-{top_k}",
        "top_k_mass": f"top-{top_k} mass",
        "mean_entropy": "entropy",
        "mean_tail_mass": "tail",
        "mean_entropy_at_least": "entropy at least",
        "mean_entropy_at_most": "at most",
    }
    comparison = {
        "against_perplexity": "other's perplexity",
        "mean_kl": "mean KL",
        "mean_kl_at_least": "KL at least",
        "median_kl": "median KL",
        "p99_kl": "99% KL",
        "p999_kl": "99.9% KL",
        "top1_agreement": "same top",
        "mean_accept_prob": "acceptance",
    }
    return [
        {name: text for name, text in part.items() if name in summary}
        for part in (main, comparison)
    ]


def _groups(
    summary: terminal.Summary, headers: Mapping[str, str], most: int
) -> Iterator[RenderableType]:
    groups, notice = largest(summary["groups"], lambda group: group["scored_rows"], most=most)
    if notice:
        yield Text(notice)
    if groups:
        keys = list(groups[0]["key"])
        rows = ([*labels_of(group), *cells(group, headers)] for group in groups)
        yield terminal.table([*keys, *headers.values()], rows, len(keys))


def cells(part: dict[str, Any], headers: Mapping[str, str]) -> list[str]:
    """With their standard errors, where they have one."""
    errors = {name: part.get(f"{name}_error") for name in headers}
    return [
        shown(part, name) + (f" ± {figure(float(f'{error:.2g}'))}" if error else "")
        for name, error in errors.items()
    ]


def shown(part: dict[str, Any], name: str) -> str:
    value = part[name]
    return f"{value:.2%}" if name in _SHARES and value is not None else figure(value)
