"""When a column is missing, this module guesses from the first rows which one was meant."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base.errors import TokmillError, nearest_names
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Layout
from tokmill.inputs.reading import Reading
from tokmill.runner.command_line import Changes, values_as_text
from tokmill.runner.options import RunOptions
from tokmill.runner.required_columns import Examples, RequiredColumn

_EXAMPLE_ROWS = 8


def examples_in(file: InputFile, layout: Layout, names: Sequence[str]) -> Examples:
    """Return a value of each of these columns that has one in the file's first rows."""
    if file.format.holds_arrays:  # a dump can be read only once its tensors are known to be there
        return {}
    examples = {}
    with contextlib.suppress(TokmillError):  # a guess must not hide the error that it is for
        shard = layout.shards[0]._replace(rows=_EXAMPLE_ROWS)
        batch = next(iter(Reading(file, shard, names, is_peek=True))).decode()
        for name in names:
            first_present = np.cumsum(batch.present(name)) == 1
            values = batch.where(first_present).values(name)
            if values and values[0] is not None:
                examples[name] = values[0]
    return examples


def nearest_column(column: RequiredColumn, names: Sequence[str]) -> str | None:
    """Return the name that the missing one may be a slip for."""
    if len(column.choices) > 1:  # the user has named none
        return None
    by_lower_case = {name.lower(): name for name in names}
    nearest = nearest_names(column.usual_name.lower(), by_lower_case)
    return by_lower_case[nearest[0]] if nearest else None


def guess_changes(
    column: RequiredColumn, options: RunOptions, names: Sequence[str], examples: Examples
) -> Changes | None:
    """Return the changes to the options that should give the job this column, or None."""
    nearest = nearest_column(column, names)
    if nearest and (nearest not in examples or _can_hold(column, examples[nearest])):
        return _renaming(column, options, nearest)
    if column.flag != "--column":  # what else a column is for, its values do not tell
        return None
    taken = values_as_text(options, "column")
    free = {name: example for name, example in examples.items() if name not in taken}
    if column.guess:
        return column.guess(options, free)
    fitting = [name for name, example in free.items() if _can_hold(column, example)]
    if not fitting:
        return None
    return _renaming(column, options, max(fitting, key=lambda name: _length(free[name])))


def _renaming(column: RequiredColumn, options: RunOptions, new: str) -> Changes | None:
    """Return the change that has the column's option name another column."""
    name = column.flag.removeprefix("--").replace("-", "_")
    if name not in options.declared():
        return None
    old = column.usual_name
    values = values_as_text(options, name)
    renamed = [_renamed(value, old, new) for value in values]
    return {name: renamed if renamed != values else [*values, new]}


def _renamed(value: str, old: str, new: str) -> str:
    """Rename a column in a value such as `COL`, `COL:day`, `COL > 3` or `FIELD=COL`."""
    if value == old or value.startswith((f"{old}:", f"{old} ")):
        return new + value.removeprefix(old)
    if value.endswith(f"={old}"):
        return value.removesuffix(old) + new
    return value


def _can_hold(column: RequiredColumn, example: Any) -> bool:
    try:
        return not isinstance(example, bytes) and column.accepts(pa.infer_type([example]))
    except (pa.ArrowException, OverflowError):
        return column.accepts(pa.struct([]))  # it is a mixture, which only JSON can hold


def _length(example: Any) -> int:
    return len(example) if isinstance(example, str | list) else 0
