"""A job's Python function returns a `Result`."""

import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError, first_line
from tokmill.inputs import column_types
from tokmill.runner.store import row_order
from tokmill.runner.store.manifest import StoredShard
from tokmill.runner.store.parts import ROWS
from tokmill.runner.store.store import Store
from tokmill.runner.totals.summary import Summary, Totals
from tokmill.runner.totals.writing import json_chunks

_SHOWN_GROUPS = 20  # in a notebook


class Result:
    """A result has `summary` for the whole, `groups` for each group, and `rows` for each row."""

    def __init__(self, summary: Summary, shards: Sequence[StoredShard], store: Store) -> None:
        self.typed_summary = summary  # for the command, and not public; its decimals are exact
        self._shards = [shard for shard in shards if ROWS in shard.bundle.parts]
        self._store = store  # temporary parts are removed once nothing refers to their store

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """This is what `--json` prints."""
        text = b"".join(json_chunks(self.typed_summary.json_members()))
        summary: dict[str, Any] = json.loads(text)
        return summary

    @functools.cached_property
    def groups(self) -> pa.Table:
        """This has a row for each group of `group_by`: its key, its row counts and its totals."""
        summary = self.typed_summary
        if summary.groups:
            return pa.Table.from_pylist(list(summary.group_rows()))
        # An empty table still has its columns.
        whole_row = summary.whole_row(summary.common_options.group_by)
        return pa.Table.from_pylist([whole_row]).slice(0, 0)

    @functools.cached_property
    def rows(self) -> pa.Table:
        """This is what `out` stores in `rows/`, in input order. It is read on first use."""
        bundles = {shard.bundle for shard in self._shards}
        try:
            by_bundle = {bundle: row_order.by_member(bundle, self._store) for bundle in bundles}
        except OSError as error:
            raise DataError(
                f"the stored rows have changed since this run ({first_line(error)}). Run it again."
            ) from None
        tables = [by_bundle[shard.bundle][shard.member] for shard in self._shards]
        return column_types.concatenated(tables or [pa.table({})])

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={_as_text(value)}" for name, value in self._headline().items())
        return f"<tokmill {self.typed_summary.job}: {listed}>"

    def _repr_html_(self) -> str:
        page = f"<p><b>tokmill {self.typed_summary.job}</b></p>"
        page += _html_table(["total", "value"], self._headline().items())
        if len(self.groups):
            shown = self.groups.slice(0, _SHOWN_GROUPS)
            cells = zip(*(column.to_pylist() for column in shown.columns), strict=True)
            page += _html_table(shown.column_names, cells)
        if len(self.groups) > _SHOWN_GROUPS:
            page += f"<p>The first {_SHOWN_GROUPS} of {len(self.groups):,} groups.</p>"
        return page

    def _headline(self) -> dict[str, Any]:
        """Return the number of rows, any other count that is not zero, and the totals."""
        summary = self.typed_summary
        other_counts = {
            "null_rows": summary.null_rows,
            "rejected_rows": summary.rejected_rows,
            "duplicate_rows": summary.duplicate_rows,
            "over_budget": len(summary.over_budget),
        }
        headline: dict[str, Any] = {"rows": summary.rows}
        headline |= {name: count for name, count in other_counts.items() if count}
        if isinstance(summary.totals, Totals):
            headline |= summary.totals.by_name()
        return headline


def _as_text(value: object) -> str:
    return f"{value:,}" if type(value) is int else str(value)


def _html_table(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    import html

    def html_row(tag: str, values: Iterable[object]) -> str:
        cells = (f"<{tag}>{html.escape(_as_text(value))}</{tag}>" for value in values)
        return f"<tr>{''.join(cells)}</tr>"

    head = html_row("th", headers)
    body = "".join(html_row("td", row) for row in rows)
    # Without these classes, a notebook reads text between two dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore">{head}{body}</table>'
