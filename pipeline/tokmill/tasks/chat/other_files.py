"""A folder of logs may hold files of other formats. Those that have figures are read too."""

import re

import numpy as np

from tokmill.base.errors import DataError
from tokmill.calls.figures.accounts import Accounts, auditor_of
from tokmill.inputs.files import InputFile
from tokmill.inputs.reading import Reading

_FORMATS_OF_ROWS = ("json", "csv", "tsv", "arrow")
# Agents save there what their tools said to the model, and Copilot CLI the files that it works on.
_FOLDER_OF_NO_LOGS = re.compile(
    r"/(tool[-_]?(results|outputs)|session-state/[^/]+/(files|rewind-snapshots))/"
)
_KEYS_OF_A_SUMMARY = ("job", "totals", "over_budget")


def has_figures(file: InputFile) -> bool:
    """Tell whether a file's first rows have any number that looks like tokens or money."""
    if file.format.name not in _FORMATS_OF_ROWS or _FOLDER_OF_NO_LOGS.search(file.location):
        return False
    try:
        first_shard = file.format.layout(file, one_shard=True).shards[0]
        batch = next(iter(Reading(file, first_shard, (), is_peek=True))).decode()
    except DataError:  # It is no file of rows.
        return False
    if all(map(batch.has, _KEYS_OF_A_SUMMARY)):  # It is what `--json` printed.
        return False
    auditor = auditor_of(Accounts())
    found = batch.search(np.ones(len(batch), bool), auditor.is_figure, auditor.is_searched)
    return len(found.rows) > 0
