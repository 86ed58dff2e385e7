"""This module finds the figures of a batch that no call accounts for, so that none is dropped.

Such a figure makes the calls of its row estimates. If the row has none, it is an unpriced call.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tokmill.base.array_types import F64
from tokmill.calls import own_logs
from tokmill.calls.call import Call
from tokmill.calls.figures.accounts import Account, Accounts, Auditor, auditor_of
from tokmill.calls.figures.looks import Unit, plain_path, unit_of
from tokmill.calls.json_values import first_of
from tokmill.calls.reasons import AtLeast
from tokmill.inputs.numbers.search import Numbers
from tokmill.traffic.calls import Calls
from tokmill.traffic.reasons import UNREAD_FIGURE, UNREAD_KEY
from tokmill.traffic.usage import CallUsage

UNKNOWN_SHAPE = "unknown"  # of the call that stands for a row which no shape recognises

# An unread token is taken to cost this at most. Only a few models have a dearer one.
_MOST_DOLLARS_FOR_A_TOKEN = 100 / 10**6
_MOST_DOLLARS_FOR_A_ROW = 10**6  # so that the sum still fits in 64 bits
_LONGEST_PATH = 100
_MOST_REASONS_FOR_A_ROW = 5


class _UnreadFigure(NamedTuple):
    row: int
    path: str
    reason: str
    most_dollars: float


class UnreadFigures:
    """These are the figures of a batch that are not charged, repeated or known to be harmless."""

    def __init__(self, calls: Calls, usage: CallUsage, harmless: tuple[str, ...]) -> None:
        """`harmless` has the patterns of --harmless."""
        self._calls = calls
        self._usage = usage
        self._users_accounts = Accounts(harmless=harmless)
        self._reasons: dict[int, list[str]] = {}  # by row
        self._most_dollars = np.zeros(len(calls.batch))  # by row

        in_usage = list(self._in_usage())
        already_found = {(figure.row, _last_key(figure.path)) for figure in in_usage}
        for figure in in_usage:
            self._add(figure)
        for figure in self._in_rows():
            if (figure.row, _last_key(figure.path)) not in already_found:
                self._add(figure)

    def __bool__(self) -> bool:
        return bool(self._reasons)

    def _add(self, figure: _UnreadFigure) -> None:
        if figure.row in self._calls.batch.rejections:
            return
        self._most_dollars[figure.row] += figure.most_dollars
        reasons = self._reasons.setdefault(figure.row, [])
        if figure.reason not in reasons and len(reasons) < _MOST_REASONS_FOR_A_ROW:
            reasons.append(figure.reason)

    # Finding them.

    def _in_usage(self) -> Iterator[_UnreadFigure]:
        """Yield the figures inside the calls' own usage whose keys have no known meaning."""
        auditor = auditor_of(self._users_accounts)
        for path, blocks, numbers in self._usage.amounts.unread:
            if auditor.is_harmless(path):
                continue
            rows = self._calls.rows[self._usage.owners[blocks]]
            reason = _reason(UNREAD_KEY, path)
            most_dollars = _most_dollars(unit_of(f".{path}"), numbers)
            for row, dollars in zip(rows.tolist(), most_dollars.tolist(), strict=True):
                yield _UnreadFigure(row, path, reason, dollars)

    def _in_rows(self) -> Iterator[_UnreadFigure]:
        """Search each row, and yield the figures that its shape does not account for."""
        calls = self._calls
        fields = calls.reader.fields(calls.batch)
        usage_field = calls.reader.own_log.usage_column or "usage"
        # The reader of usage has seen every figure of this column, in the rows that it read so.
        is_usage_read = calls.is_by_column & fields.has_any([usage_field])
        for accounts, is_chosen in calls.reader.accounts_of_rows(calls.batch, calls.row_shapes):
            yield from self._search(accounts, is_chosen & ~is_usage_read)
            yield from self._search(accounts, is_chosen & is_usage_read, fields.path(usage_field))

    def _search(
        self, accounts: Accounts, only: np.ndarray, read_column: str | None = None
    ) -> Iterator[_UnreadFigure]:
        if not only.any():
            return
        accounts += self._users_accounts
        if read_column:
            accounts += Accounts(said=(read_column,))
        auditor = auditor_of(accounts)
        batch = self._calls.batch
        found = batch.search(only, auditor.is_figure, auditor.is_searched, read_column)
        for index in np.flatnonzero(~self._is_accounted_for(found, auditor)).tolist():
            path = found.paths[found.path_codes[index]]
            plain = plain_path(path)
            dollars = float(_most_dollars(unit_of(path), found.values[index]))
            row = int(found.rows[index])
            yield _UnreadFigure(row, plain, _reason(UNREAD_FIGURE, plain), dollars)

    def _is_accounted_for(self, found: Numbers, auditor: Auditor) -> np.ndarray:
        """Say for each figure whether the shape claims it, and the row's calls bear that out."""
        if not len(found.rows):
            return np.zeros(0, bool)
        calls = self._calls
        accounts = list(map(auditor.account_of, found.paths))
        is_claimed = np.array([account is not Account.UNKNOWN for account in accounts])
        is_running = np.array([account is Account.RUNNING_TOTAL for account in accounts])
        is_money = np.array([unit_of(path) is Unit.DOLLARS for path in found.paths])
        fits = (is_running | is_money)[found.path_codes]
        fits |= found.values <= self._largest_figures()[found.rows]
        is_borne_out = (calls.exists[found.rows] & fits) | calls.row_shapes.is_repeat[found.rows]
        return np.asarray(is_claimed[found.path_codes] & is_borne_out)

    def _largest_figures(self) -> F64:
        """Return for each row the largest count of tokens that its calls can account for."""
        calls = self._calls
        amounts = self._usage.amounts
        rows_of_blocks = calls.rows[self._usage.owners]
        tokens = np.maximum(amounts.prompt, 0) + np.maximum(amounts.completion, 0)
        largest: F64 = np.bincount(rows_of_blocks, tokens, len(calls.batch)).astype(np.float64)
        for _, blocks, numbers in amounts.figures.columns():  # some are logged, but not billed
            np.maximum.at(largest, rows_of_blocks[blocks], numbers)
        for index, call in calls.records.items():
            if call.superseded_tokens:
                row = calls.rows[index]
                largest[row] = max(largest[row], call.superseded_tokens)
        largest[calls.rows[calls.is_free]] = np.inf  # nothing of a free call is charged
        return largest

    # Marking them.

    def records_with_stand_ins(self) -> list[tuple[int, Call]] | None:
        """Return all records by row, with the stand-ins, or None if no row needs one.

        A *stand-in* is an unpriced call. A row gets one if it has no call, or if its call may turn
        out to be a duplicate, which would take the row's mark with it.
        """
        calls = self._calls
        stand_ins = {}
        for row, index in self._first_calls(calls).items():
            if not calls.exists[index]:
                stand_ins[row] = self._stand_in(row)
            elif index in calls.records and calls.records[index].first_key():
                stand_ins[row] = self._stand_in_beside(calls.records[index], row)
        if not stand_ins:
            return None
        self._add_times(stand_ins)
        records = [(int(calls.rows[index]), call) for index, call in calls.records.items()]
        return sorted([*records, *stand_ins.items()], key=lambda record: record[0])

    def _first_calls(self, calls: Calls) -> dict[int, int]:
        """Return the index of each marked row's first call that is no sum, or else of its first."""
        first_calls: dict[int, int] = {}
        for index, call in calls.records.items():
            if not (call.is_sum or call.is_stand_in):
                first_calls.setdefault(int(calls.rows[index]), index)
        return {row: first_calls.get(row, row) for row in self._reasons}

    def _stand_in(self, row: int) -> Call:
        shape = self._calls.reader.shape_name(self._calls.row_shapes, row) or UNKNOWN_SHAPE
        return Call(shape=shape, is_stand_in=True, is_exported=True)

    def _stand_in_beside(self, call: Call, row: int) -> Call:
        """Return a stand-in that counts only if no copy of the call with the same marks does."""
        stand_in = self._stand_in(row)
        stand_in.time = call.time
        stand_in.project = call.project
        stand_in.session = call.session
        stand_in.user = call.user
        key = f"unread {call.first_key()} {self._reasons[row]}"
        stand_in.identity = key
        stand_in.covered_by = (key,)
        call.covers += (key,)
        return stand_in

    def _add_times(self, stand_ins: dict[int, Call]) -> None:
        batch = self._calls.batch
        is_chosen = np.zeros(len(batch), bool)
        is_chosen[list(stand_ins)] = True
        fields = self._calls.reader.fields(batch.aside())
        for row, cells in fields.rows(own_logs.ANY_TIMES, is_chosen).items():
            stand_ins[row].time = stand_ins[row].time or first_of(cells, *own_logs.ANY_TIMES)

    def mark(self, calls: Calls, usage: CallUsage) -> F64:
        """Give their reasons to these calls, which are those of the same batch.

        Return for each call the most dollars that its unread figures may add to its cost.
        """
        most_dollars = np.zeros(len(calls))
        if not self:
            return most_dollars
        for index in np.flatnonzero(np.isin(calls.rows, list(self._reasons))).tolist():
            usage.unread.add_to_one(index, self._reasons[int(calls.rows[index])])
        for row, index in self._first_calls(calls).items():
            most_dollars[index] = min(self._most_dollars[row], _MOST_DOLLARS_FOR_A_ROW)
        return most_dollars


def _reason(start: str, path: str) -> str:
    """An unread figure adds to the cost, unless it says how much of the prompt was cached."""
    if len(path) > _LONGEST_PATH:
        path = "..." + path[-_LONGEST_PATH:]
    text = start + repr(path)[1:-1]  # so that a control character in a key is only text
    return text if "cach" in path.lower() else AtLeast(text)


def _last_key(path: str) -> str:
    return path.rpartition(".")[2]


def _most_dollars(unit: Unit | None, numbers: np.ndarray) -> np.ndarray:
    return numbers if unit is Unit.DOLLARS else numbers * _MOST_DOLLARS_FOR_A_TOKEN
