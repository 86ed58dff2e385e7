from collections.abc import Iterator
from functools import partial
from typing import Any

from tokmill_jobs.logprobs.view import headers_of, shown
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, share


def answer(stored: Stored) -> str:
    summary, rows = stored.summary, counted(stored.ok_rows, "row")
    if "perplexity" in summary:
        start = (
            f"Perplexity is {_finite(summary['perplexity'])} over {rows}, "
            f"and the first choice is right in {share(summary['top1_accuracy'])}"
        )
    else:
        start = f"The mean entropy is {figure(summary['mean_entropy'])} nats over {rows}"
    if "mean_kl" not in summary:
        return f"{start}."
    return (
        f"{start}; the other model is a KL of {_finite(summary['mean_kl'])} away, and "
        f"{share(summary['mean_accept_prob'])} of its draft tokens would be accepted."
    )


def _finite(value: float | None) -> str:
    return "infinite" if value is None else figure(value)


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    parts = headers_of(summary)
    headers = parts[0] | parts[1]
    overall = [shown(summary, name) for name in headers]
    yield Section("Overall", table=Table(list(headers.values()), [overall], labels=0))
    if "perplexity" in summary:
        yield from common.spread(
            stored, "logprob", "Log-probability of each row's token", "logprob, nats"
        )
    yield from common.spread(stored, "entropy", "Entropy", "entropy, nats")
    if "mean_kl" in summary:
        yield from common.spread(stored, "kl", "KL divergence from the other model", "KL, nats")
        across = "probability that a draft token is accepted"
        yield from common.spread(
            stored, "accept_prob", "Acceptance in speculative sampling", across
        )
        steps = summary["expected_tokens"]
        points = [step["draft_length"] for step in steps], [step["tokens"] for step in steps]
        chart = charts.lines({"": points}, "draft length", "tokens per step", level=1)
        note = "An estimate that takes positions as independent, and leaves out the draft's cost."
        yield Section("Expected tokens per step", note, chart)
    for title, part in zip(("Groups", "Groups, against the other model"), parts, strict=True):
        cells: dict[str, Any] = {text: partial(shown, name=name) for name, text in part.items()}
        if cells:
            yield from common.group_table(stored, lambda group: group["scored_rows"], cells, title)
