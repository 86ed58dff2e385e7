from collections.abc import Iterator

from tokmill_jobs.cache import wording
from tokmill_jobs.report import charts
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import figure, share

_CEILING = "repeats a prefix"


def answer(stored: Stored) -> str:
    return " ".join([wording.answer(stored.summary), *wording.actions(stored.summary)])


def sections(stored: Stored) -> Iterator[Section]:
    summary = stored.summary
    if notices := list(wording.notices(summary)):
        yield Section("What to bear in mind", table=Table([], [[one] for one in notices]))
    if not summary["totals"]["prompt_tokens"]:
        return
    if "curve" in summary:
        yield _curve(summary)
    else:
        note = f"Replies cost the same either way, and are left out. {wording.method(summary)}"
        yield Section("What the prompts cost", note, table=Table(*wording.costs(summary)))
    headers, misses = wording.misses(summary)
    rows = [[f"{cause.capitalize()}. {meaning}.", *rest] for cause, meaning, *rest in misses]
    yield Section("Why tokens are not served", table=Table(["cause", *headers[2:]], rows))
    yield from _breakers(summary)
    for note in wording.agreement(summary):
        yield Section("Predicted and logged", note)

    def uncached(group: common.Group) -> int:
        return int(group["totals"]["uncached_tokens"])

    yield from common.by_group(
        stored, "Uncached tokens", uncached, lambda n: figure(int(n)), "tokens"
    )
    cells = {
        "requests": lambda group: figure(group["totals"]["requests"]),
        "uncached tokens": lambda group: figure(uncached(group)),
        "tokens lost": lambda group: figure(group["totals"]["lost_tokens"]),
        "hit rate": lambda group: share(group["hit_rate"]),
        "reusable": lambda group: share(group["reusable_share"]),
    }
    yield from common.group_table(stored, uncached, cells)
    yield from common.lengths(stored, "prompt_tokens", "Length of prompts")


def _curve(summary: wording.Summary) -> Section:
    sizes = [point["capacity"] for point in summary["curve"]]
    series: dict[str, charts.Points] = {
        "hit rate": (sizes, [100 * point["hit_rate"] for point in summary["curve"]]),
        _CEILING: ([sizes[0], sizes[-1]], [100 * summary["reusable_share"]] * 2),
    }
    chart = charts.lines(series, "capacity, in tokens", "% of prompt tokens", bound=_CEILING)
    table = Table(*wording.capacities(summary), labels=0)
    return Section("Hit rate by capacity", wording.method(summary), chart, table)


def _breakers(summary: wording.Summary) -> Iterator[Section]:
    if not (count := len(summary["breakers"])):
        yield Section("What breaks the cache", "No request repeats much after its first new token.")
        return
    note = "Lost tokens repeat an earlier request, but something near them differs from it."
    headers, listed = wording.breakers(summary, count)
    rows = [[f"{cause}, at {place}", *rest] for cause, place, *rest in listed]
    yield Section("What breaks the cache", note, table=Table([headers[0], *headers[2:]], rows))
    is_quoted = "excerpt" in summary["breakers"][0]
    note = "» marks the break." if is_quoted else "Run with --excerpts to quote the prompts."
    lines = [[line] for line in wording.examples(summary, count)]
    yield Section("An example of each", note, table=Table([], lines))
