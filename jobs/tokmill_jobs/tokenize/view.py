from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from tokmill_jobs import terminal
from tokmill_jobs.spelling import counted, figure, label_of, share

_PLACES = {"parquet": "rows/", "megatron": "tokens.bin and tokens.idx", "bin": "tokens.bin"}
_GROUPS_IN_DETAIL = 1000
_EXAMPLE_WIDTH, _RUNS_ON_A_SCREEN = 80, 4
FILE_HEADERS = ("written", "files", "sequences", "tokens")
EXAMPLE_HEADERS = ("label", "the first conversation", "tokens")


def answer(summary: terminal.Summary) -> str:
    """Of the files for training if there are any, since they lack rejected replies."""
    totals, files = summary["totals"], summary.get("token_files")
    if files == []:
        return "No sequence was left to write."
    if files:
        tokens, sequences = (sum(file[key] for file in files) for key in ("tokens", "sequences"))
        held = f"{counted(tokens, 'id')} in {counted(sequences, 'sequence')}"
    else:
        rows = summary["rows"] - summary.get("duplicate_rows", 0)
        held = f"{counted(totals['tokens'], 'id')} of {counted(rows, 'row')}"
    place = " and ".join(row[0] for row in by_split(summary))
    said = f"{held}, as {summary['dtype']} in {place or _PLACES[summary['options']['format']]}."
    if "label_tokens" in totals and totals["tokens"]:
        said += f" {share(totals['label_tokens'] / totals['tokens'])} have a label."
    return said


def example(summary: terminal.Summary, longest: int) -> list[list[str]]:
    """The runs of the first conversation."""
    return [
        ["yes" if run["labelled"] else "no", label_of(run["text"], longest), figure(run["tokens"])]
        for run in summary.get("example", ())
    ]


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
    if (marks := summary["percentiles"]["tokens"])["max"] is not None:
        yield terminal.table(["per sequence", *marks], [["tokens", *map(figure, marks.values())]])
    if summary["groups"]:  # which take the room of the other tables
        yield from terminal.groups(summary, _by_group(summary))
    else:
        yield from _what_was_written(summary)


def details(summary: terminal.Summary) -> Iterator[RenderableType]:
    if summary["groups"]:
        yield from _what_was_written(summary)
    yield from terminal.histograms(summary)
    if len(summary["groups"]) > terminal.GROUPS_ON_A_SCREEN:
        yield from terminal.groups(summary, _by_group(summary), _GROUPS_IN_DETAIL)


def _what_was_written(summary: terminal.Summary) -> Iterator[RenderableType]:
    if len(summary.get("token_files", ())) > 1:
        yield terminal.table(FILE_HEADERS, by_split(summary))
    if runs := example(summary, _EXAMPLE_WIDTH):
        yield terminal.table(EXAMPLE_HEADERS, runs[:_RUNS_ON_A_SCREEN], labels=2)


def _by_group(summary: terminal.Summary) -> list[str]:
    return [
        name for name in ("tokens", "label_tokens", "dropped_rows") if name in summary["totals"]
    ]
