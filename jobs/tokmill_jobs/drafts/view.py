import re
from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from tokmill.serving.drafters.shared.drafter import Setting
from tokmill.serving.specs import parse_specs
from tokmill_jobs import terminal
from tokmill_jobs.drafts import wording
from tokmill_jobs.drafts.wording import Figures
from tokmill_jobs.spelling import counted, figure, label_of, labels_of, largest, share, times

_RANKED, _GROUPS = 8, 4  # on the first screen
_LISTED_LENGTHS = 12
_FLAG_COLUMNS = 94
_SPEC_COLUMNS = 52


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    yield Text(wording.answer(summary), "bold")
    if not summary["reply_tokens"]:
        return
    if choices := wording.choices(summary):
        yield Text("\n").join(line for choice in choices for line in _advice(summary, choice))
    if not summary["searched"]:
        yield _ranking(_ranked(summary)[:_RANKED], _SPEC_COLUMNS)
    elif summary["engine"]:
        bests = [wording.entry_of(summary, best) for best in summary["best"]]
        yield _ranking(bests, _SPEC_COLUMNS)
    if summary["groups"] and (summary["engine"] or not summary["searched"]):
        yield from _groups(summary, _GROUPS, _SPEC_COLUMNS)
    yield Text("\n".join(_notes(summary)))


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    if summary["reply_tokens"]:
        ranked = _ranked(summary)
        yield _ranking(ranked)
        yield from _as_vllm_reports([wording.entry_of(summary, b) for b in summary["best"]])
        yield from _lengths(ranked[0])
        yield from _groups(summary, 40)
        for old in (best for best in summary["best"] if best["old"]):
            yield Text("\n").join(_advice(summary, old))
        yield from map(Text, summary["notes"])


def _advice(summary: terminal.Summary, choice: Figures) -> Iterator[Text]:
    name = wording.name_of(choice["drafter"])
    figures = "{tokens_per_step:.2f} tokens per step, {estimated_speedup:.2f}x".format(**choice)
    figures += " assumed" * wording.is_assumed(summary) + ", would not pay" * (not choice["pays"])
    yield Text.assemble((choice["engine"], "bold"), f": {name}, {figures}")
    if choice["pays"]:
        yield from (Text(f"  {line}") for line in _wrapped(choice["settings"]))
        if doubts := "; ".join(wording.doubts(choice)):
            yield Text(f"  ({doubts})", "dim")


def _wrapped(flags: str) -> Iterator[str]:
    """Lines that can be pasted: a break is between two flags, or after a comma in quotes."""
    line, *pieces = re.split(r" (?=--)|(?<=,) ", flags)
    for piece in pieces:
        if len(line) + len(piece) < _FLAG_COLUMNS:
            line += f" {piece}"
        else:
            yield line + " \\" * piece.startswith("--")
            line = piece
    yield line


def _notes(summary: terminal.Summary) -> Iterator[str]:
    yield wording.cost_note(summary)
    yield from summary["caveats"]
    if summary["notes"] and (files := sum(summary["shards"].values())) > 1:
        yield f"Drafters' memory starts afresh in each of {files:,} files. Join one server's files."
    if old := [wording.name_of(best["drafter"]) for best in summary["best"] if best["old"]]:
        yield f"Old, and only for earlier versions: {', '.join(old)}. Name yours with --engine."
    framing = f", {summary['framing']} framing" if summary["framing"] else ""
    served, source = summary["served_requests"], f"text{framing}"
    if served:
        source = "served ids" if served == summary["requests"] else f"{served:,} by served ids"
    if left_out := summary["null_rows"]:
        rows = counted(left_out, "row")
        yield f"Left out: {rows} with no whole prompt or no reply, or whose call failed or repeats."
    more = "the groups and more" if summary["groups"] else "more"
    yield (
        f"{counted(summary['requests'], 'request')} ({source}), "
        f"{counted(len(summary['drafters']), 'setting')}. --verbose has {more}."
    )


def _fitted(spec: str, columns: int) -> str:
    """A spec that is too long first loses the keys that have their defaults."""
    if len(spec) > columns:
        spec = "+".join(map(_without_defaults, parse_specs([spec])[0].members))
    return label_of(spec, columns)


def _without_defaults(setting: Setting) -> str:
    defaults = setting.drafter.completed({})
    pairs = (f"{key}={v}" for key, v in setting.values.items() if v != defaults.get(key))
    return f"{setting.name}:{','.join(pairs)}".rstrip(":")


def _ranked(summary: terminal.Summary) -> list[Figures]:
    return sorted(summary["drafters"], key=lambda entry: (not entry["rank"], entry["rank"] or 0))


def _ranking(entries: Sequence[Figures], spec_columns: int = 1000) -> RenderableType:
    rows = (
        [
            str(entry["rank"] or "-") + " old" * entry["old"],
            _fitted(entry["drafter"], spec_columns),
            times(entry["tokens_per_step"]),
            wording.break_even(entry),
            times(entry["estimated_speedup"]) + "?" * entry["extrapolated"],
        ]
        for entry in entries
    )
    return terminal.table(["rank", "setting", "tokens/step", "break-even", "speed-up"], rows, 2)


def _as_vllm_reports(listed: list[Figures]) -> Iterator[RenderableType]:
    yield Text(
        "As vLLM reports them. These leave out steps with no draft, and are not speed-ups.", "bold"
    )
    rows = (
        [
            _fitted(entry["drafter"], _SPEC_COLUMNS),
            share(entry["acceptance_rate"]),
            times(entry["mean_acceptance_length"]),
        ]
        for entry in listed
    )
    yield terminal.table(["drafter", "acceptance rate", "mean acceptance length"], rows)


def _lengths(entry: Figures) -> Iterator[RenderableType]:
    if not (histogram := entry["accepted_lengths"]):
        return
    rates = [None, *entry["acceptance_by_position"]]
    rows = [
        [str(length), figure(drafts), share(rates[length])]
        for length, drafts in enumerate(histogram[: _LISTED_LENGTHS + 1])
    ]
    if len(histogram) > len(rows):
        rows[-1][:2] = f"{_LISTED_LENGTHS} or more", figure(sum(histogram[_LISTED_LENGTHS:]))
    yield Text(f"Drafts of {entry['drafter']}", "bold")
    yield terminal.table(["tokens accepted", "drafts", "vLLM's rate at this position"], rows, 0)


def _groups(
    summary: terminal.Summary, most: int, spec_columns: int = 1000
) -> Iterator[RenderableType]:
    groups, notice = largest(summary["groups"], lambda group: group["reply_tokens"], most=most)
    rows = []
    for group in groups:
        best = next(iter(wording.choices(group)), {})
        spec = _fitted(best["drafter"], spec_columns) if group["pays"] else "none would pay"
        gains = (times(best.get(name)) for name in ("tokens_per_step", "estimated_speedup"))
        rows.append([*labels_of(group), spec, *gains])
    if notice:
        yield Text(notice)
    if groups:
        keys = list(groups[0]["key"])
        yield terminal.table(
            [*keys, "best setting", "tokens/step", "speed-up"], rows, len(keys) + 1
        )
