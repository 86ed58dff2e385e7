from collections.abc import Iterator
from functools import partial
from typing import Any

from tokmill_jobs.logprobs import view
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import LISTED_ROWS, Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import figure


def answer(stored: Stored) -> str:
    return view.answer(stored.summary)


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    for warning in summary.get("warnings", ()):
        yield Section("Check this first", warning)
    parts = view.headers_of(summary)
    headers = parts[0] | parts[1]
    rows = list(zip(headers.values(), view.cells(summary, headers), strict=True))
    yield Section(
        "Overall", view.bounds_note(summary), table=Table([], rows), code=_budget(summary)
    )
    if "mean_kl" in summary:
        yield from _comparison(stored)
    if summary.get("mean_kl_at_least") is not None:
        title = "Lower bound of the KL divergence"
        yield from common.spread(stored, "kl_at_least", title, "KL is at least, nats")
        yield _extremes(stored, "Where the models differ most", "kl_at_least", "descending")
    if "perplexity" in summary:
        title = "Log-probability of each token"
        yield from common.spread(stored, "logprob", title, "logprob, nats")
        yield _extremes(stored, "The least expected tokens", "logprob", "ascending")
    if "mean_entropy" in summary:
        yield from common.spread(stored, "entropy", "Entropy", "entropy, nats")
    else:
        title = "Lower bound of the entropy"
        yield from common.spread(stored, "entropy_at_least", title, "entropy is at least, nats")
    for title, part in zip(("Groups", "Groups, against the other model"), parts, strict=True):
        cells: dict[str, Any] = {
            text: partial(view.shown, name=name) for name, text in part.items()
        }
        if cells:
            yield from common.group_table(stored, lambda group: group["scored_rows"], cells, title)


def _budget(summary: dict[str, Any]) -> str:
    """The flag that holds a later run to this one's figure, give or take two standard errors."""
    name = "mean_kl" if "mean_kl" in summary else "perplexity"
    if not (error := summary.get(f"{name}_error")) or summary["warnings"]:
        return ""
    limit = summary[name] + 2 * error
    return f"# To fail a run that is clearly worse:\n--budget {name}={limit:.4g}"


def _comparison(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    for section in common.spread(stored, "kl", "KL divergence from the other model", "KL, nats"):
        if marks := summary["percentiles"].get("kl"):
            section.table = Table(list(marks), [list(map(figure, marks.values()))], labels=0)
        yield section
    yield _extremes(stored, "Where the models differ most", "kl", "descending")
    across = "probability that a draft token is accepted"
    yield from common.spread(stored, "accept_prob", "Acceptance in speculative sampling", across)
    steps = summary["expected_tokens"]
    points = [step["draft_length"] for step in steps], [step["tokens"] for step in steps]
    chart = charts.lines({"": points}, "draft length", "tokens per step", level=1)
    note = "An estimate that takes positions as independent, and leaves out the draft's cost."
    yield Section("Expected tokens per step", note, chart)


def _extremes(stored: Stored, title: str, metric: str, order: str) -> Section:
    options = stored.summary["options"]
    is_log, has_tokens = options.get("reads") == "responses", "perplexity" in stored.summary
    names = ["position"] * is_log + ["token_text"] * (
        is_log or bool(has_tokens and options["tokenizer"])
    )
    rows = stored.first(LISTED_ROWS, [(metric, order)], *names, *options["keep"])
    return Section(title, table=common.row_table(stored, rows, *names, metric))
