from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.cache import wording
from tokmill_jobs.spelling import figure, labels_of, largest, share

_BREAKERS, _GROUPS = 3, 6


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    yield Text("\n").join(
        [Text(wording.answer(summary), "bold"), *map(Text, wording.actions(summary))]
    )
    notes = list(wording.notices(summary))
    if summary["totals"]["prompt_tokens"]:
        notes = [
            *wording.main_misses(summary),
            *wording.agreement(summary),
            *notes,
            wording.method(summary),
        ]
        is_sized = "curve" in summary
        table = wording.capacities(summary) if is_sized else wording.costs(summary)
        yield terminal.table(*table, labels=0 if is_sized else 1)
    if summary["breakers"]:
        yield terminal.table(*wording.breakers(summary, _BREAKERS), labels=2)
        if "excerpt" in summary["breakers"][0]:
            yield _examples(summary, 1)
    yield from _groups(summary, _GROUPS)
    if notes:
        yield Text("\n".join(notes))


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    if summary["totals"]["prompt_tokens"] and "curve" in summary:
        yield terminal.table(*wording.capacities(summary, "curve"), labels=0)
    if summary["totals"]["uncached_tokens"]:
        headers, rows = wording.misses(summary)
        yield terminal.table(["not served", *headers[2:]], ([row[0], *row[2:]] for row in rows))
    if len(summary["breakers"]) > _BREAKERS:
        yield terminal.table(*wording.breakers(summary, len(summary["breakers"])), labels=2)
    if summary["breakers"]:
        yield _examples(summary, len(summary["breakers"]))
    if len(summary["groups"]) > _GROUPS:
        yield from _groups(summary, 200)
    yield from terminal.spreads(summary)


def _examples(summary: terminal.Summary, most: int) -> Text:
    return Text("\n".join(wording.examples(summary, most)))


def _groups(summary: terminal.Summary, most: int) -> Iterator[RenderableType]:
    listed, notice = largest(summary["groups"], lambda g: g["totals"]["prompt_tokens"], most=most)
    if notice:
        yield Text(notice)
    if listed:
        names = ("requests", "prompt_tokens", "lost_tokens")
        rows = (
            labels_of(group)
            + [figure(group["totals"][name]) for name in names]
            + [share(group[name]) for name in ("hit_rate", "reusable_share")]
            for group in listed
        )
        headers = ["requests", "prompt tokens", "tokens lost", "hit rate", "reusable"]
        yield terminal.table([*listed[0]["key"], *headers], rows, labels=len(listed[0]["key"]))
