from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.tasks import notes
from tokmill_jobs.report import sections as common
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import Stored
from tokmill_jobs.spelling import counted, figure, label_of, share, times

_CONTEXTS = (512, 2048, 4096, 8192, 16_384, 32_768, 128_000, 200_000, 1_000_000)


def answer(stored: Stored) -> str:
    summary = stored.summary
    marks, tokenizer = summary["percentiles"]["tokens"], label_of(summary["tokenizer"]["name"])
    return (
        f"{counted(summary['totals']['tokens'], 'token')} in {counted(stored.ok_rows, 'document')} "
        f"with {tokenizer}: the median has {marks['p50']:,}, and the longest {marks['max']:,}."
    )


def sections(stored: Stored) -> Iterator[Section]:
    yield from warnings(stored)
    if len(tokenizers := stored.summary.get("tokenizers", ())) > 1:
        yield _compared(tokenizers)
    yield from lengths_and_groups(stored, "document", list(stored.summary["totals"]))


def _compared(tokenizers: Sequence[dict[str, Any]]) -> Section:
    best = min(tokenizers, key=lambda one: one["totals"]["tokens"])
    rows = [
        [label_of(one["name"]), figure(one["totals"]["tokens"]), times(one["bytes_per_token"])]
        for one in tokenizers
    ]
    note = f"{label_of(best['name'])} makes the shortest sequences."
    return Section(
        "Tokenizers", note, table=Table(["tokenizer", "tokens", "bytes per token"], rows)
    )


def warnings(stored: Stored) -> Iterator[Section]:
    if listed := notes.warnings(stored.summary):
        yield Section("To check", " ".join(listed))


def lengths_and_groups(stored: Stored, noun: str, metrics: list[str]) -> Iterator[Section]:
    """`noun` is what a stored row is. The longest are listed with those metrics."""
    total = stored.summary["totals"]["tokens"]

    def tokens(group: common.Group) -> int:
        return int(group["totals"]["tokens"])

    yield _fit(stored, noun)
    yield from common.lengths(stored, "tokens", f"Length of {noun}s")
    yield from common.by_group(stored, "Tokens", tokens, lambda value: figure(int(value)), "tokens")
    cells = {
        "rows": lambda group: figure(group["rows"]),
        "tokens": lambda group: figure(tokens(group)),
        "share": lambda group: share(tokens(group) / total if total else None),
    }
    yield from common.group_table(stored, tokens, cells)
    kept = stored.summary["options"]["keep"]
    longest = stored.first(common.LISTED_ROWS, [("tokens", "descending")], *metrics, *kept)
    yield Section("The longest rows", table=common.row_table(stored, longest, *metrics))


def _fit(stored: Stored, noun: str) -> Section:
    documents, in_whole = np.zeros((2, len(_CONTEXTS)), np.int64)
    counted_rows = 0
    for batch in stored.batches("tokens"):
        sizes = np.sort(columns.to_numpy(batch[0].drop_null()))
        fitting = np.searchsorted(sizes, _CONTEXTS, "right")
        documents += fitting
        counted_rows += len(sizes)
        in_whole += columns.running_totals(sizes)[fitting]
    total, rows = stored.summary["totals"]["tokens"], []
    for context, fit, whole in zip(_CONTEXTS, documents.tolist(), in_whole.tolist(), strict=True):
        over = counted_rows - fit
        shares = (fit, counted_rows), (whole, total), (whole + over * context, total)
        rows.append([figure(context), figure(over), *(_part(*pair) for pair in shares)])
        if not over:
            break
    table = Table(["context", "too long", "fit", "tokens that fit", "after cutting"], rows, 0)
    note = (
        f"To keep 99% of the {noun}s whole, choose a context of at least "
        f"{stored.summary['percentiles']['tokens']['p99']:,} tokens. The last column is the share "
        "of all tokens that is left if those that are too long are cut to fit."
    )
    return Section("What fits a context window", note, table=table)


def _part(part: int, whole: int) -> str:
    """Only all is 100%."""
    return "100%" if part == whole else share(min(part / whole, 0.999))
