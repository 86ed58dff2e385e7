"""This module finds a CSV file's separator, and its header, which may stand below a title.

Each separator is tried on the first records, and offers the record that looks most like a header
under it. The best of those candidates wins.
"""

import csv
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.errors import DataError, quoted
from tokmill.inputs.cutting.csv_records import MISQUOTED, find_records
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import EVERY_COLUMN, wanted_indices

_log = logging.getLogger(__name__)

_TRIED_RECORDS = 20
_LONGEST_HEADER = 1 << 16
_NUMBER_OR_TIME = re.compile(r"[-+$]?\d[\d.,/:TZ +-]*")
# A file of one column gets this separator, so that no comma or semicolon in it need be quoted.
_NO_SEPARATOR = "\x1f"


class Header(NamedTuple):
    """A header names the columns, and says how the rows below it are written."""

    separator: int
    names: list[str]
    is_padded: bool  # it has a space after each separator, so such a space is in no cell
    rows_start: int  # the offset of the byte after it
    rows_line: int  # the number of the line after it

    def indices_of(self, wanted: Sequence[str]) -> list[int]:
        """Return the indices of the columns that must be read. Letter case does not matter."""
        names = [name.casefold() for name in self.names]
        return wanted_indices(names, [name.casefold() for name in wanted])


class _Merit(NamedTuple):
    """Merits compare field by field, and the candidate with the greatest is the header."""

    wanted_names: int  # how many of its names the job has asked for
    is_as_wide_as_the_rows: bool
    filled_cells: int
    earliness: int  # minus the number of records above it


class _Candidate(NamedTuple):
    header: Header
    merit: _Merit
    line: int
    row_lines: set[int]  # the lines of the later records that have its width


def find_header(
    file: InputFile, data: bytes, separators: str, wanted: Sequence[str], is_last: bool
) -> Header | None:
    """Return the header at the start of a file, or None if more data is needed or there is none.

    `separators` come with the likeliest first. `is_last` says that `data` is the whole file.
    """
    if not is_last and len(data) <= _LONGEST_HEADER:
        return None
    candidates = []
    for separator in separators:
        if offered := _candidates(data, separator, wanted, is_last):
            candidates.append(_best(offered))
    if not candidates:
        is_blank = not data.strip(separators.encode() + b' "\r\n')
        if is_last and not is_blank:
            raise DataError(
                f"{file.location}: has no header. Each of its first lines has a misplaced quote, "
                f"or is over {_LONGEST_HEADER >> 10} KiB. Start it with a line of column names."
            )
        return None

    best = _best(_without_rows(candidates))
    header = best.header
    _check_names(file, header, wanted)
    _check_is_no_row(file, header, wanted)
    if len(header.names) > 1:
        return header
    if wanted and best.merit.earliness < 0:  # with one column, a title looks just like a row
        name = quoted(header.names[0])
        _log.warning(
            "%s: %s is taken for the header, so the lines above it are not read.", file.name, name
        )
    return header._replace(separator=ord(_NO_SEPARATOR), is_padded=False)


def _best(candidates: list[_Candidate]) -> _Candidate:
    """Return the candidate with the greatest merit, or the first of those that tie."""
    return max(candidates, key=lambda candidate: candidate.merit)


def _without_rows(candidates: list[_Candidate]) -> list[_Candidate]:
    """Leave out the candidates that are a row of another's table, unless they have a wanted name.

    A row's text may be full of another separator, and so look like a wider header.
    """
    row_lines: set[int] = set()
    for candidate in candidates:
        names = candidate.header.names
        has_unnamed_index = len(names) > 1 and not names[0]  # as pandas writes it
        is_table = candidate.merit.filled_cells > 1 or has_unnamed_index
        if is_table and candidate.merit.is_as_wide_as_the_rows:
            row_lines |= candidate.row_lines
    return [
        candidate
        for candidate in candidates
        if candidate.merit.wanted_names or candidate.line not in row_lines
    ]


def _named(wanted: Sequence[str]) -> list[str]:
    """Return the columns that are wanted by name. Only those can show which record is a header."""
    return [name for name in wanted if name != EVERY_COLUMN]


def _check_names(file: InputFile, header: Header, wanted: Sequence[str]) -> None:
    if any("\ufffd" in name for name in header.names):
        raise DataError(f"{file.location}: is not UTF-8 text. Save it as CSV UTF-8.")
    if not wanted:
        return
    names = [header.names[index] for index in header.indices_of(wanted)]
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"{file.location}: has two columns named {name}. Rename one of them.")


def _check_is_no_row(file: InputFile, header: Header, wanted: Sequence[str]) -> None:
    """A log loses its header when it is emptied or trimmed. Its first row must not pass for one."""
    named = _named(wanted)
    if not named or len(header.names) < 2:
        return
    has_value = any(map(_NUMBER_OR_TIME.fullmatch, header.names))
    known_names = len(header.indices_of(named))
    is_from_pandas = header.names == [str(number) for number in range(len(header.names))]
    if has_value and not known_names and not is_from_pandas:
        raise DataError(
            f"{file.location}: has no header, since its first line looks like a row: "
            f"{quoted(', '.join(header.names))}. Start it with a line of column names."
        )


def _candidates(
    data: bytes, separator: str, wanted: Sequence[str], is_last: bool
) -> list[_Candidate]:
    """Return those of the first records that could be the header, if this is the separator."""
    text = np.frombuffer(data, np.uint8)
    records, _, _ = find_records(text, 0, 1, ord(separator), _TRIED_RECORDS, is_last)
    candidates: list[_Candidate] = []
    named = _named(wanted)
    most_filled = 0  # in any record above
    for index in range(len(records.starts)):
        start, end, line, width = (int(field[index]) for field in records)
        if width == MISQUOTED or end - start > _LONGEST_HEADER:
            continue
        header = _as_header(data, start, end, line, separator)
        filled = len([name for name in header.names if name])
        wanted_names = len(header.indices_of(named)) if named else 0

        # A header has more filled cells than any line of the title above it. So has the first row
        # under a header from pandas, which leaves its index unnamed, but that starts with a number.
        is_fuller = filled > most_filled and not header.names[0].isdecimal()
        # In a file of one column, only the name itself can tell the header from a title.
        is_only_column = wanted_names > 0 and width == 1 and most_filled <= 1
        if not candidates or is_fuller or is_only_column:
            is_as_wide_as_the_rows = bool(np.median(records.widths[index:]) == width)
            merit = _Merit(wanted_names, is_as_wide_as_the_rows, filled, earliness=-index)
            is_its_row = (records.widths == width) & (records.lines > line)
            row_lines = set(records.lines[is_its_row].tolist())
            candidates.append(_Candidate(header, merit, line, row_lines))
        most_filled = max(most_filled, filled)
    return candidates


def _as_header(data: bytes, start: int, end: int, line: int, separator: str) -> Header:
    """Read the record `data[start:end]`, which begins on `line`, as if it were the header."""
    record = data[start:end].decode(errors="replace")
    is_padded = separator in record and record.count(separator) == record.count(f"{separator} ")
    cells = next(csv.reader([record], delimiter=separator, skipinitialspace=is_padded))
    line_end_bytes = 2 if data.startswith(b"\r\n", end) else 1
    return Header(
        separator=ord(separator),
        names=[cell.strip() for cell in cells],
        is_padded=is_padded,
        rows_start=min(end + line_end_bytes, len(data)),
        rows_line=line + record.count("\n") + 1,
    )
