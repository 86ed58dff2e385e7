"""Warnings about kinds of rows. They are tallied, so that a resumed run gives them too."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally

NOTES = "notes"  # the name of the breakdown, and of its counts in the summary

_WARNINGS = {
    "special_tokens_as_text": "Rows that spell out a special token, which was taken as ordinary "
    "text: %s. If it stands for that token, as in a rendered chat, give --special-tokens parse.",
    "doubled_bos": "Rows that begin with the start token already, and were given another: %s. "
    "Leave --bos out.",
    "special_tokens_in_messages": "Rows with a special token spelt out in a message: %s. It "
    "became that token, as it does in transformers. Remove it if it is not meant as one.",
    "tools_left_out": "Rows whose tools the chat template does not write: %s. Use a template that "
    "knows tools, or describe them in the system message.",
    "media_left_out": "Rows with images or other parts that are not text: %s. The ids have at most "
    "the template's placeholder for them, so give these rows to the model's own processor.",
    "rejected_replies": "Rejected replies of preference pairs: %s. They are in rows/, and not in "
    "the files for training. Give --column chosen to leave them out, or --column rejected.",
}

_log = logging.getLogger(__name__)


def breakdown(flags: Mapping[str, np.ndarray]) -> dict[str, Breakdown]:
    """For `Measured.breakdowns`, from whether each output row is of each kind."""
    if not any(some.any() for some in flags.values()):
        return {}
    rows = list(map(np.flatnonzero, flags.values()))
    kinds = np.repeat(np.arange(len(flags)), list(map(len, rows)))
    names = columns.to_arrow_strings(list(flags)).take(columns.to_arrow(kinds))
    ones = columns.to_arrow(np.ones(len(kinds), np.int64))
    return {NOTES: Breakdown(np.concatenate(rows), {"#note": names}, {"rows": ones}, True)}


def summarise(summary: dict[str, Any], breakdowns: Mapping[str, pa.Table]) -> None:
    listed = (
        tally.rows_of(tally.regrouped(breakdowns[NOTES], ["#note"])) if NOTES in breakdowns else []
    )
    summary[NOTES] = {key["#note"]: sums["rows"] for key, sums in listed if sums["rows"]}
    for warning in warnings(summary):
        _log.warning("%s", warning)


def warnings(summary: Mapping[str, Any]) -> list[str]:
    return [_WARNINGS[name] % f"{rows:,}" for name, rows in summary.get(NOTES, {}).items()]
