from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import figure, labels_of, largest, share, times

_LISTED_SETTINGS = 12  # beyond them, only each drafter's best and the bounds
_LISTED_LENGTHS = 12

Entry = dict[str, Any]


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    framing = f", framing: {summary['framing']}" if summary["framing"] else ""
    counts = "{reply_tokens:,} reply tokens in {requests:,} requests".format(**summary)
    yield Text(f"{counts} ({len(summary['drafters']):,} settings{framing})", "bold")
    if not summary["reply_tokens"]:
        yield Text("There is no reply to replay.")
        return
    listed = _listed(summary)
    yield from _ranking(summary, listed)
    yield from _as_vllm_reports(listed)
    yield from _lengths(listed[0])
    yield from _groups(summary, listed[0]["drafter"])
    yield from _advice(summary)
    yield from map(Text, summary["notes"])


def _listed(summary: terminal.Summary) -> list[Entry]:
    bests = {best["drafter"] for best in summary["best"]}
    ranked = sorted(summary["drafters"], key=lambda entry: (not entry["rank"], entry["rank"] or 0))
    return [e for e in ranked if (e["rank"] or 0) <= _LISTED_SETTINGS or e["drafter"] in bests]


_GAIN_HEADERS = ("est. speed-up", "tokens/step", "95% interval")


def _gain(entry: Entry) -> list[str]:
    interval = " - ".join(map(times, entry["tokens_per_step_interval"] or [None]))
    return [times(entry["estimated_speedup"]), times(entry["tokens_per_step"]), interval]


def _ranking(summary: terminal.Summary, listed: list[Entry]) -> Iterator[RenderableType]:
    rows = (
        [
            str(entry["rank"] or "bound"),
            entry["drafter"],
            *_gain(entry),
            share(entry["draft_share"]),
            figure(entry["wasted"]),
        ]
        for entry in listed
    )
    yield terminal.table(
        ["rank", "drafter", *_GAIN_HEADERS, "steps with a draft", "wasted"], rows, 2
    )
    unlisted = len(summary["drafters"]) - len(listed)
    price = summary["cost_model"]["verify_cost"]
    yield Text(
        f"The speed-up is an estimate: a step costs 1, plus {price:g} for each drafted token "
        "(--verify-cost)." + (f"\n--json has {unlisted:,} more settings." if unlisted else "")
    )


def _as_vllm_reports(listed: list[Entry]) -> Iterator[RenderableType]:
    yield Text(
        "As vLLM reports them. These leave out steps with no draft, and are not speed-ups.", "bold"
    )
    rows = (
        [
            entry["drafter"],
            share(entry["acceptance_rate"]),
            times(entry["mean_acceptance_length"]),
        ]
        for entry in listed
    )
    yield terminal.table(["drafter", "acceptance rate", "mean acceptance length"], rows)


def _lengths(entry: Entry) -> Iterator[RenderableType]:
    if not (histogram := entry["accepted_lengths"]):
        return
    rates = [None, *entry["acceptance_by_position"]]
    rows = [
        [str(length), figure(drafts), share(rates[length])]
        for length, drafts in enumerate(histogram[: _LISTED_LENGTHS + 1])
    ]
    if len(histogram) > len(rows):
        rows[-1][:2] = (
            f"{_LISTED_LENGTHS} or more",
            figure(sum(histogram[_LISTED_LENGTHS:])),
        )
    yield Text(f"Drafts of {entry['drafter']}", "bold")
    yield terminal.table(["tokens accepted", "drafts", "vLLM's rate at this position"], rows, 0)


def _groups(summary: terminal.Summary, spec: str) -> Iterator[RenderableType]:
    if not summary["groups"]:
        return
    number = [entry["drafter"] for entry in summary["drafters"]].index(spec)
    groups, notice = largest(summary["groups"], lambda group: group["reply_tokens"])
    rows = (
        [
            *labels_of(group),
            figure(group["requests"]),
            *_gain(group["drafters"][number]),
            _own_best(group),
        ]
        for group in groups
    )
    keys = list(groups[0]["key"])
    yield Text(f"By group, with {spec}", "bold")
    if notice:
        yield Text(notice)
    yield terminal.table([*keys, "requests", *_GAIN_HEADERS, ""], rows, len(keys))


def _own_best(group: Entry) -> str:
    if not group["pays"]:
        return "speculation would not pay" if group["best"] else ""
    return "best: {estimated_speedup:.2f} with {drafter}".format(**group["best"][0])


def _advice(summary: terminal.Summary) -> Iterator[RenderableType]:
    if summary["pays"] is False:
        least = summary["cost_model"]["least_paying_speedup"]
        yield Text(
            f"Speculation would not pay here: no setting has an estimated speed-up of {least}.",
            "bold",
        )
        return
    for best in summary["best"]:
        title = "{engine}: {drafter}, an estimated {estimated_speedup:.2f}x".format(**best)
        advice = f"\n  {best['settings']}" if best["pays"] else ", would not pay"
        yield Text.assemble((title, "bold"), advice)
