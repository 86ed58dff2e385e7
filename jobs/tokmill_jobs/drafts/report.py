from collections.abc import Iterator
from typing import Any

from tokmill.serving.specs import parse_specs
from tokmill_jobs.drafts import wording
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import figure, share, times

_BOUND = "ceiling"
_POSITIONS = 16
_CHARTED = 5


def answer(stored: Stored) -> str:
    return wording.answer(stored.summary)


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    if not summary["reply_tokens"]:
        return
    if wording.is_assumed(summary):
        yield Section("First, measure your server", wording.cost_note(summary))
    for choice in wording.choices(summary):
        if choice["pays"]:
            sentences = f"this gives {wording.gain(summary, choice)}", *wording.doubts(choice)
            note = " ".join(f"{one[0].upper()}{one[1:]}." for one in sentences)
            title = f"The setting to paste into {choice['engine']}"
            yield Section(title, note, code=choice["settings"])
    grounds = [wording.cost_note(summary)] * (not wording.is_assumed(summary))
    if grounds := [*grounds, *summary.get("caveats", ())]:
        yield Section("What this rests on", " ".join(grounds))
    yield _by_length(summary)
    if bests := [wording.entry_of(summary, best) for best in summary["best"]]:
        yield _each_best(summary, bests)
        yield from _by_position(summary, bests)
    cells = {
        "setting": lambda group: _best_of(group)["drafter"] if group["pays"] else "none would pay",
        "requests": lambda group: figure(group["requests"]),
        "estimated speed-up": lambda group: times(_best_of(group).get("estimated_speedup")),
    }
    title = "The best setting for each group"
    yield from common.group_table(stored, lambda g: g["reply_tokens"], cells, title, labels=1)


def _best_of(group: common.Group) -> dict[str, Any]:
    return next(iter(wording.choices(group)), {})


def _charted(summary: dict[str, Any]) -> list[str]:
    """The names of a few drafters: those that are advised, and then the next best."""
    choices = [*wording.choices(summary), *summary["best"]]
    names = (wording.name_of(choice["drafter"]) for choice in choices)
    return list(dict.fromkeys(names))[:_CHARTED]


def _by_length(summary: dict[str, Any]) -> Section:
    # In the order of the next chart, so that a drafter has one colour in both.
    best: dict[str, dict[int, float]] = {name: {} for name in [*_charted(summary), _BOUND]}
    for entry in summary["drafters"]:
        (setting,) = parse_specs([entry["drafter"]])
        by_length, length = best.get(setting.name, {}), setting.longest_draft
        by_length[length] = max(by_length.get(length, 0), entry["estimated_speedup"])
    series = {
        name: (sorted(by), [by[size] for size in sorted(by)]) for name, by in best.items() if by
    }
    note = "The leading drafters' best settings at each length."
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
            wording.name_of(entry["drafter"]) + " (old)" * entry.get("old", False),
            times(entry["estimated_speedup"]) + "?" * entry.get("extrapolated", False),
            wording.break_even(entry),
            times(entry["tokens_per_step"]),
            " - ".join(map(times, entry["tokens_per_step_interval"] or [None])),
            share(entry["draft_share"]),
            share(entry["acceptance_rate"]),
            wording.keys_of(entry["drafter"]),
        ]
        for entry in bests
    ]
    headers = ["drafter", "speed-up", "break-even verify cost", "tokens per step", "95% interval"]
    table = Table([*headers, "steps with a draft", "vLLM's acceptance rate", "keys"], rows)
    return Section("Each drafter's best setting", " ".join(summary["notes"]), table=table)


def _by_position(summary: dict[str, Any], bests: list[dict[str, Any]]) -> Iterator[Section]:
    by_name = {wording.name_of(entry["drafter"]): entry for entry in bests}
    series: dict[str, charts.Points] = {}
    for name in _charted(summary):
        if rates := by_name[name]["acceptance_by_position"][:_POSITIONS]:
            series[name] = range(1, len(rates) + 1), [100 * rate for rate in rates]
    if series:
        note = (
            "The share of drafts that were accepted at least this far, as vLLM reports it. It "
            "leaves out steps with no draft, so a drafter that seldom drafts can score high and "
            "gain little."
        )
        chart = charts.lines(series, "position in the draft", "% of drafts", level=0)
        yield Section("Acceptance by position", note, chart)
