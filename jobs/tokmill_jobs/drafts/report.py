import collections
from collections.abc import Iterator
from typing import Any

from tokmill.serving.specs import parse_specs
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, share, times

_BOUND = "ceiling"
_POSITIONS = 16


def answer(stored: Stored) -> str:
    summary = stored.summary
    requests = counted(summary["requests"], "request")
    if not summary["best"]:
        return f"{requests} were replayed, but through no drafter that an engine serves."
    best = summary["best"][0]
    gain = f"an estimated speed-up of {best['estimated_speedup']:.2f}×"
    if not best["pays"]:
        return f"Speculation would not pay on {requests}: the best setting has {gain}."
    name = best["drafter"].partition(":")[0]
    return f"The best drafter for {requests} is {name} in {best['engine']}, with {gain}."


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    if not summary["reply_tokens"]:
        return
    by_spec = {entry["drafter"]: entry for entry in summary["drafters"]}
    bests = [by_spec[best["drafter"]] for best in summary["best"]]
    if summary["pays"]:
        yield Section(
            "The setting to paste", bests[0]["drafter"], code=summary["best"][0]["settings"]
        )
    yield _by_length(summary)
    if bests:
        yield _each_best(summary, bests)
        yield from _by_position(bests)
    cells = {
        "setting": lambda group: _best_of(group)["drafter"] if group["pays"] else "none would pay",
        "requests": lambda group: figure(group["requests"]),
        "estimated speed-up": lambda group: times(_best_of(group).get("estimated_speedup")),
    }
    title = "The best setting for each group"
    yield from common.group_table(stored, lambda g: g["reply_tokens"], cells, title, labels=1)


def _best_of(group: common.Group) -> dict[str, Any]:
    return group["best"][0] if group["best"] else {}


def _by_length(summary: dict[str, Any]) -> Section:
    # In the order of the next chart, so that a drafter has one colour in both.
    names = (entry["drafter"].partition(":")[0] for entry in summary["best"])
    best = collections.defaultdict[str, dict[int, float]](dict, {name: {} for name in names})
    for entry in summary["drafters"]:
        ((drafter, values),) = parse_specs([entry["drafter"]])
        name, length = drafter.name, drafter.longest_draft(values)
        best[name][length] = max(best[name].get(length, 0), entry["estimated_speedup"])
    series = {
        name: (sorted(by), [by[length] for length in sorted(by)]) for name, by in best.items()
    }
    note = (
        "Each drafter's best setting at each length. The speed-up is an estimate: a step costs 1, "
        f"plus {summary['cost_model']['verify_cost']:g} for each drafted token."
    )
    if _BOUND in series:
        note += (
            " The ceiling is the most that copying one span of a request's own history can give."
        )
    chart = charts.lines(
        series, "longest draft, tokens", "estimated speed-up", bound=_BOUND, level=1
    )
    return Section("Speed-up against draft length", note, chart)


def _each_best(summary: dict[str, Any], bests: list[dict[str, Any]]) -> Section:
    rows = [
        [
            entry["drafter"],
            times(entry["estimated_speedup"]),
            times(entry["tokens_per_step"]),
            " - ".join(map(times, entry["tokens_per_step_interval"] or [None])),
            share(entry["draft_share"]),
            share(entry["acceptance_rate"]),
        ]
        for entry in bests
    ]
    headers = ["setting", "estimated speed-up", "tokens per step", "95% interval"]
    table = Table([*headers, "steps with a draft", "vLLM's acceptance rate"], rows)
    return Section("Each drafter's best setting", " ".join(summary["notes"]), table=table)


def _by_position(bests: list[dict[str, Any]]) -> Iterator[Section]:
    series: dict[str, charts.Points] = {}
    for entry in bests:
        if rates := entry["acceptance_by_position"][:_POSITIONS]:
            points = range(1, len(rates) + 1), [100 * rate for rate in rates]
            series[entry["drafter"].partition(":")[0]] = points
    if series:
        note = (
            "The share of drafts that were accepted at least this far, as vLLM reports it. It "
            "leaves out steps with no draft, so a drafter that seldom drafts can score high and "
            "gain little."
        )
        chart = charts.lines(series, "position in the draft", "% of drafts", level=0)
        yield Section("Acceptance by position", note, chart)
