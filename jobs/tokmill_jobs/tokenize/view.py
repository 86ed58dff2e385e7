from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import counted, figure, share

_PLACES = {"parquet": "rows/", "megatron": "tokens.bin and tokens.idx", "bin": "tokens.bin"}
_GROUPS_IN_DETAIL = 1000


def answer(summary: terminal.Summary) -> str:
    totals, options = summary["totals"], summary["options"]
    rows = counted(summary["rows"] - summary.get("duplicate_rows", 0), "row")
    place = " and ".join(row[0] for row in by_split(summary)) or _PLACES[options["format"]]
    said = f"{counted(totals['tokens'], 'id')} of {rows}, as {summary['dtype']} in {place}."
    if "label_tokens" in totals and totals["tokens"]:
        said += f" {share(totals['label_tokens'] / totals['tokens'])} have a label."
    return said


def losses(summary: terminal.Summary) -> str:
    """What became of the rows that did not fit; nothing if all did."""
    totals = summary["totals"]
    unlabelled = totals.get("unlabelled_rows", 0)
    counts = {
        "dropped as too long": totals.get("dropped_rows", 0) - unlabelled,
        "dropped with no label": unlabelled,
        "truncated": totals.get("truncated_rows"),
        "split": totals.get("split_rows"),
    }
    said = ", ".join(f"{counted(rows, 'row')} {what}" for what, rows in counts.items() if rows)
    if lost := totals.get("dropped_tokens"):
        said += f": {counted(lost, 'token')} lost ({share(lost / (lost + totals['tokens']))})"
    return said and f"{said}."


def by_split(summary: terminal.Summary) -> list[list[str]]:
    """For each split: its files, how many there are, their sequences and their tokens."""
    splits: dict[str, list[dict[str, int]]] = {}
    for file in summary.get("token_files", ()):
        splits.setdefault(file["split"], []).append(file)
    rows = []
    for files in splits.values():
        stem, _, suffix = str(files[0]["name"]).partition(".")
        suffix = "{bin,idx}" if summary["options"]["format"] == "megatron" else suffix
        name = f"{stem.partition('-')[0]}-*" if len(files) > 1 else stem
        sums = (sum(file[key] for file in files) for key in ("sequences", "tokens"))
        rows.append([f"{name}.{suffix}", *map(figure, (len(files), *sums))])
    return rows


def blocks(summary: terminal.Summary) -> Iterator[RenderableType]:
    yield Text(answer(summary), "bold")
    if lost := losses(summary):
        yield Text(lost)
    if files := by_split(summary):
        yield terminal.table(["written", "files", "sequences", "tokens"], files)
    if (marks := summary["percentiles"]["tokens"])["max"] is not None:
        yield terminal.table(["per sequence", *marks], [["tokens", *map(figure, marks.values())]])
    yield from terminal.groups(summary, _by_group(summary))


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    yield from terminal.histograms(summary)
    if len(summary["groups"]) > terminal.GROUPS_ON_A_SCREEN:
        yield from terminal.groups(summary, _by_group(summary), _GROUPS_IN_DETAIL)


def _by_group(summary: terminal.Summary) -> list[str]:
    return [
        name for name in ("tokens", "label_tokens", "dropped_rows") if name in summary["totals"]
    ]
