"""Finding a CSV file's separator, and its header below any title."""

import csv
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tokmill.base.errors import DataError, quoted
from tokmill.inputs.cutting.csv_records import MISQUOTED, find_records
from tokmill.inputs.cutting.slices import wanted as wanted_places
from tokmill.inputs.files import InputFile

_log = logging.getLogger(__name__)
_TRIED_RECORDS = 20
_LONGEST_HEADER = 1 << 16
_NO_SEPARATOR = "\x1f"  # for a single column, in which no comma or semicolon need be quoted


class Header(NamedTuple):
    separator: int
    names: list[str]
    is_padded: bool  # it has a space after each separator, so such a space is in no cell

    def places_of(self, wanted: Sequence[str]) -> list[int]:
        return wanted_places(_folded(self.names), _folded(wanted))


class _Candidate(NamedTuple):
    """The greatest is the header."""

    known_names: int
    is_as_wide_as_the_rows: bool
    filled: int
    earliness: tuple[int, int]
    header: Header
    end: int
    next_line: int
    line: int
    row_lines: set[int]  # of the later records that have its width


def find_header(
    file: InputFile, data: bytes, separators: str, wanted: Sequence[str], is_last: bool
) -> tuple[Header, int, int] | None:
    """With the place and the line at which the rows start. None if more data is needed."""
    tried = [_candidates(data, s, rank, wanted, is_last) for rank, s in enumerate(separators)]
    if not (is_last or len(data) > _LONGEST_HEADER):
        return None
    if not (candidates := [max(some) for some in tried if some]):
        if is_last and data.strip(separators.encode() + b' "\r\n'):
            raise DataError(f"{file.location}: has no header that names its columns.")
        return None
    # A row's text may be full of another separator, and so look like a wider header.
    tables = [one for one in candidates if one.is_as_wide_as_the_rows and one.filled > 1]
    rows = {line for one in tables for line in one.row_lines}
    best = max(one for one in candidates if one.known_names or one.line not in rows)
    header = best.header
    if len(header.names) == 1:
        header = header._replace(separator=ord(_NO_SEPARATOR), is_padded=False)
    if any("\ufffd" in name for name in header.names):
        raise DataError(f"{file.location}: is not UTF-8 text. Save it as CSV UTF-8.")
    names = [header.names[place] for place in header.places_of(wanted)] if wanted else []
    if twice := [name for name in names if names.count(name) > 1]:
        raise DataError(f"{file.location}: has two columns named {twice[0]}.")
    if len(header.names) == 1 and best.earliness[0] and wanted:
        _log.warning("%s: the lines above %s are taken for a title.", file.name, quoted(names[0]))
    return header, min(best.end, len(data)), best.next_line


def _candidates(
    data: bytes, separator: str, rank: int, wanted: Sequence[str], is_last: bool
) -> list[_Candidate]:
    """A header has more filled cells than any line of the title above it. So has the first row
    under one of pandas', which names no index, but that row starts with its number.
    """
    text = np.frombuffer(data, np.uint8)
    records, _, _ = find_records(text, 0, 1, ord(separator), _TRIED_RECORDS, is_last)
    found, fullest = list[_Candidate](), 0
    for number, (start, end, line, width) in enumerate(zip(*map(list, records), strict=True)):
        if width == MISQUOTED or end - start > _LONGEST_HEADER:
            continue
        spelt = data[start:end].decode(errors="replace")
        is_padded = 0 < spelt.count(separator) == spelt.count(f"{separator} ")
        cells = next(csv.reader([spelt], delimiter=separator, skipinitialspace=is_padded))
        names = [name.strip() for name in cells]
        header, filled = Header(ord(separator), names, is_padded), sum(map(bool, names))
        known = len(header.places_of(wanted)) if wanted else 0
        is_lone_name = known and width == 1 and fullest <= 1
        if not found or is_lone_name or (filled > fullest and not names[0].isdecimal()):
            fits = bool(np.median(records.widths[number:]) == width)
            after = int(line) + spelt.count("\n") + 1
            end += 1 + (data[end : end + 2] == b"\r\n")
            rows = set(records.lines[(records.widths == width) & (records.lines > line)].tolist())
            merits = known, fits, filled, (-number, -rank)
            found.append(_Candidate(*merits, header, int(end), after, int(line), rows))
        fullest = max(fullest, filled)
    return found


def _folded(names: Sequence[str]) -> list[str]:
    return [name.casefold() for name in names]
