"""The reports of `count` and `tokenize` share these sections, on the stored column `tokens`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tokmill.base import columns
from tokmill.runner.totals.summary import Distribution, GroupT
from tokmill.tasks import row_warnings
from tokmill.tasks.row_warnings import WarningCounts
from tokmill_jobs.report import sections
from tokmill_jobs.report.sections import Section, Table
from tokmill_jobs.report.stored import StoredRun
from tokmill_jobs.spelling import figure, share

_CONTEXTS = (512, 2048, 4096, 8192, 16_384, 32_768, 128_000, 200_000, 1_000_000)


def warnings(counts: WarningCounts) -> Iterator[Section]:
    if counts:
        yield Section("To check", " ".join(row_warnings.messages(counts)))


def lengths(
    run: StoredRun[Any], distribution: Distribution, total_tokens: int, noun: str
) -> Iterator[Section]:
    """Show what fits each context window, and a histogram. `noun` is what a stored row is."""
    note = (
        f"To keep 99% of the {noun}s whole, choose a context of at least "
        f"{distribution.percentiles.p99:,} tokens. The last column is the share of all tokens that "
        "is left if those that are too long are cut to fit."
    )
    yield Section("What fits a context window", note, table=_fit_table(run, total_tokens))
    yield from sections.length_histogram(distribution, f"Length of {noun}s")


def _fit_table(run: StoredRun[Any], total_tokens: int) -> Table:
    """Return a row for each context window, up to the first that every stored row fits."""
    all_rows = 0
    fitting_rows = np.zeros(len(_CONTEXTS), np.int64)
    fitting_tokens = np.zeros(len(_CONTEXTS), np.int64)
    for batch in run.batches("tokens"):
        sizes = np.sort(columns.to_numpy(batch[0].drop_null()))
        fitting_in_batch = np.searchsorted(sizes, _CONTEXTS, "right")
        all_rows += len(sizes)
        fitting_rows += fitting_in_batch
        fitting_tokens += columns.running_totals(sizes)[fitting_in_batch]

    table_rows = []
    by_context = zip(_CONTEXTS, fitting_rows.tolist(), fitting_tokens.tolist(), strict=True)
    for context, rows, tokens in by_context:
        too_long = all_rows - rows
        tokens_after_cutting = tokens + too_long * context
        table_rows.append(
            [
                figure(context),
                figure(too_long),
                _share_of(rows, all_rows),
                _share_of(tokens, total_tokens),
                _share_of(tokens_after_cutting, total_tokens),
            ]
        )
        if not too_long:
            break
    headers = ["context", "too long", "fit", "tokens that fit", "after cutting"]
    return Table(headers, table_rows, labels=0)


def _share_of(part: int, whole: int) -> str:
    """Spell a share, but never round it up to 100%."""
    return "100%" if part == whole else share(min(part / whole, 0.999))


def by_group(
    groups: Sequence[GroupT],
    tokens_of: Callable[[GroupT], int],
    total_tokens: int,
    more_cells: Mapping[str, Callable[[GroupT], str]] = {},
) -> Iterator[Section]:
    """Show the groups' tokens, in charts and in a table."""

    def share_of(group: GroupT) -> str:
        return share(tokens_of(group) / total_tokens if total_tokens else None)

    yield from sections.group_charts(
        groups, "Tokens", tokens_of, lambda tokens: figure(int(tokens)), "tokens"
    )
    cells: dict[str, Callable[[GroupT], str]] = {
        "rows": lambda group: figure(group.rows),
        "tokens": lambda group: figure(tokens_of(group)),
        **more_cells,
        "share": share_of,
    }
    yield from sections.largest_groups(groups, tokens_of, cells)


def longest_rows(run: StoredRun[Any], metrics: Sequence[str], *, with_kept: bool = True) -> Section:
    """List the stored rows that have the most tokens, with these metrics."""
    table = sections.extreme_rows(run, ("tokens", "descending"), metrics, with_kept=with_kept)
    return Section("The longest rows", table=table)
