"""Some kinds of rows are measured, but call for a warning.

They are tallied, so that a resumed run warns of them too. A summary lists them as `notes`.
"""

import enum
import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.runner.job import Breakdown
from tokmill.runner.totals import tally
from tokmill.runner.totals.tally import Entries

# Output folders store the tally under these names.
_BREAKDOWN = "notes"
_KIND_KEY = "#note"

_log = logging.getLogger(__name__)


class RowWarning(enum.StrEnum):
    """Each member is a kind of row. Its value is its key in the summary's `notes`."""

    SPECIAL_TOKENS_AS_TEXT = "special_tokens_as_text"
    DOUBLED_BOS = "doubled_bos"
    SPECIAL_TOKENS_IN_MESSAGES = "special_tokens_in_messages"
    TOOLS_LEFT_OUT = "tools_left_out"
    TOOL_DETAILS_LEFT_OUT = "tool_details_left_out"
    REASONING_LEFT_OUT = "reasoning_left_out"
    NAMES_LEFT_OUT = "names_left_out"
    MEDIA_LEFT_OUT = "media_left_out"
    ENDINGS_LEFT_OUT = "endings_left_out"
    WEIGHTS_ROUNDED = "weights_rounded"
    MASKS_OVERRULED = "masks_overruled"
    REJECTED_REPLIES = "rejected_replies"


WarningFlags = dict[RowWarning, np.ndarray]  # whether each output row is of each kind
WarningCounts = dict[RowWarning, int]  # the number of rows of each kind that occurs

_MESSAGES = {
    RowWarning.SPECIAL_TOKENS_AS_TEXT: (
        "Rows that spell out a special token, which was taken as ordinary text: {rows:,}. If it "
        "stands for that token, as in a rendered chat, give --special-tokens parse."
    ),
    RowWarning.DOUBLED_BOS: (
        "Rows that begin with the start token already, and were given another: {rows:,}. "
        "Leave --bos out."
    ),
    RowWarning.SPECIAL_TOKENS_IN_MESSAGES: (
        "Rows with a special token spelt out in a message: {rows:,}. It became that token, as it "
        "does in transformers. Remove it if it is not meant as one."
    ),
    RowWarning.TOOLS_LEFT_OUT: (
        "Rows whose tools the chat template does not write: {rows:,}. Use a template that knows "
        "tools, or describe them in the system message."
    ),
    RowWarning.TOOL_DETAILS_LEFT_OUT: (
        "Rows in which the chat template writes a tool without one of its descriptions or "
        "parameters: {rows:,}. A server that has this template leaves it out too."
    ),
    RowWarning.REASONING_LEFT_OUT: "Rows whose reasoning the chat template leaves out: {rows:,}.",
    RowWarning.NAMES_LEFT_OUT: (
        "Rows in which the chat template does not write a speaker's name: {rows:,}. Put the name "
        "in the message's text, or give --ignore-key name."
    ),
    RowWarning.ENDINGS_LEFT_OUT: (
        "Conversations with messages after the last turn to learn: {rows:,}. With --turns all, "
        "those messages are in no sequence."
    ),
    RowWarning.WEIGHTS_ROUNDED: (
        "Rows with a weight that is neither 0 nor 1: {rows:,}. Labels cannot hold a weight, so it "
        "counts as 1."
    ),
    RowWarning.MASKS_OVERRULED: (
        "Rows with a mask that --labels overrules: {rows:,}. --labels all labels masked messages "
        "too, and the other choices label only the assistant's, whatever a mask says."
    ),
    RowWarning.MEDIA_LEFT_OUT: (
        "Rows with images or other parts that are not text: {rows:,}. The ids have at most the "
        "template's placeholder for them, so give these rows to the model's own processor."
    ),
    RowWarning.REJECTED_REPLIES: (
        "Rejected replies of preference pairs: {rows:,}. They are in rows/, and not in the files "
        "for training. To read only one side, name its column, as in --column chosen."
    ),
}


def breakdowns(flags: WarningFlags) -> dict[str, Breakdown]:
    """Return the entry of `Measured.breakdowns` that counts the flagged rows, if there are any."""
    return breakdowns_of(as_entries(flags))


def as_entries(flags: WarningFlags) -> Entries | None:
    """Return an entry for each flag that is set, in the order of the rows, or None if none is."""
    if not any(is_flagged.any() for is_flagged in flags.values()):
        return None
    rows, kind_numbers = np.nonzero(np.stack(list(flags.values()), axis=1))
    kind_names = columns.to_arrow_strings([kind.value for kind in flags])
    kinds = kind_names.take(columns.to_arrow(np.ascontiguousarray(kind_numbers)))
    return Entries(np.ascontiguousarray(rows), pa.Table.from_arrays([kinds], [_KIND_KEY]))


def breakdowns_of(flagged: Entries | None) -> dict[str, Breakdown]:
    if flagged is None or not len(flagged.rows):
        return {}
    breakdown = Breakdown(
        sources=flagged.rows,
        keys={_KIND_KEY: tally.one_array(flagged.table[_KIND_KEY])},
        sums={"rows": columns.to_arrow(np.ones(len(flagged.rows), np.int64))},
        by_output_row=True,
    )
    return {_BREAKDOWN: breakdown}


def count_and_warn(run_breakdowns: Mapping[str, pa.Table]) -> WarningCounts:
    """Return how many of a run's rows are of each kind, and log a warning for each kind."""
    if _BREAKDOWN not in run_breakdowns:
        return {}
    by_kind = tally.rows_of(tally.regrouped(run_breakdowns[_BREAKDOWN], [_KIND_KEY]))
    counts = {RowWarning(key[_KIND_KEY]): sums["rows"] for key, sums in by_kind if sums["rows"]}
    for message in messages(counts):
        _log.warning("%s", message)
    return counts


def messages(counts: WarningCounts) -> list[str]:
    return [_MESSAGES[kind].format(rows=rows) for kind, rows in counts.items()]
