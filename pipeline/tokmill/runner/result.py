"""What a run gives back."""

import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from tokmill.base.errors import DataError, first_line
from tokmill.inputs import column_types
from tokmill.runner.store import parts
from tokmill.runner.totals import groups
from tokmill.runner.totals.tally import ROW_COUNTS
from tokmill.runner.totals.writing import json_chunks

_SHOWN_GROUPS = 20


class Result:
    """A job's figures: `summary` for the whole, `groups` for each group, `rows` for each row."""

    def __init__(self, figures: dict[str, Any], row_parts: Sequence[Path], owner: object) -> None:
        self.figures = figures  # for the command, and not public: the summary, with exact decimals
        self._row_parts = row_parts
        self._owner = owner  # of the parts, which last as long as it does

    @functools.cached_property
    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return json.loads(b"".join(json_chunks(self.figures)))  # type: ignore[no-any-return]

    @functools.cached_property
    def groups(self) -> pa.Table:
        """A row for each group of `group_by`: its key, its counts of rows, and its totals."""
        return groups.as_table(self.figures)

    @functools.cached_property
    def rows(self) -> pa.Table:
        """What `out` stores in `rows/`, in the order of the input. It is read on first use."""
        try:
            tables = [table for path in self._row_parts for table in parts.tables_of(path)]
        except OSError as error:
            raise DataError(
                f"the stored rows have changed since this run ({first_line(error)}). Run it again."
            ) from None
        return column_types.concatenated(tables or [pa.table({})])

    def __repr__(self) -> str:
        listed = ", ".join(f"{name}={_spelt(value)}" for name, value in self._headline().items())
        return f"<tokmill {self.figures['job']}: {listed}>"

    def _repr_html_(self) -> str:
        page = f"<p><b>tokmill {self.figures['job']}</b></p>"
        page += _html_table(["total", "value"], self._headline().items())
        if count := len(self.groups):
            shown = self.groups.slice(0, _SHOWN_GROUPS)
            cells = zip(*(column.to_pylist() for column in shown.columns), strict=True)
            page += _html_table(shown.column_names, cells)
            page += f"<p>The first {len(shown)} of {count:,} groups.</p>" * (count > len(shown))
        return page

    def _headline(self) -> dict[str, Any]:
        counts = {name: self.figures[name] for name in ROW_COUNTS}
        counts["over_budget"] = len(self.figures["over_budget"])
        noteworthy = {name: count for name, count in counts.items() if count or name == "rows"}
        return noteworthy | dict(self.figures.get("totals", {}))


def _spelt(value: Any) -> str:
    return f"{value:,}" if type(value) is int else str(value)


def _html_table(headers: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    import html

    def line(tag: str, cells: Iterable[Any]) -> str:
        return f"<tr>{''.join(f'<{tag}>{html.escape(_spelt(c))}</{tag}>' for c in cells)}</tr>"

    # Without these classes, a notebook reads text between two dollar signs as a formula.
    start = '<table class="tex2jax_ignore mathjax_ignore">'
    return f"{start}{line('th', headers)}{''.join(line('td', row) for row in rows)}</table>"
