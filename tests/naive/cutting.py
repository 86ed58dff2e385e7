"""These twins cut a whole text into rows: lines, records of CSV, and items of a JSON document."""

import re
from typing import NamedTuple

BOM = b"\xef\xbb\xbf"
MISQUOTED = -1


class Row(NamedTuple):
    text: bytes
    line: int  # the one that it starts on, counted from 1


def lines(text):
    """Return the lines that are not blank, each without its LF and any BOM."""
    rows = []
    for number, line in enumerate(text.split(b"\n"), 1):
        line = line.removeprefix(BOM)
        if line.strip():
            rows.append(Row(line, number))
    return rows


class Record(NamedTuple):
    text: bytes
    line: int
    width: int  # the number of its cells, or MISQUOTED


QUOTED_CELL = re.compile(rb'"(?:[^"]|"")*+"')
REST_OF_LINE = re.compile(rb"[^\r\n]*")


def csv_records(text, separator, is_padded):
    """Return the records that are not blank. CRLF, LF and CR each end one."""
    records = []
    at = 0
    line = 1
    while at < len(text):
        end, width = csv_record_at(text, at, separator, is_padded)
        record = text[at:end]
        if not is_blank_record(record, separator):
            records.append(Record(record, line, width))
        line += record.count(b"\n") + 1
        at = end + 2 if text.startswith(b"\r\n", end) else end + 1
    return records


def csv_record_at(text, at, separator, is_padded):
    """Return a record's end and width. A misquoted one ends with the line of its bad cell."""
    plain_cell = re.compile(rb"[^\r\n%s]*" % re.escape(separator))
    width = 0
    while True:
        width += 1
        if text.startswith(b'"', at):
            cell = QUOTED_CELL.match(text, at)
            if not cell or text[cell.end() : cell.end() + 1] not in (separator, b"\r", b"\n", b""):
                return REST_OF_LINE.match(text, at).end(), MISQUOTED
        else:
            cell = plain_cell.match(text, at)
        at = cell.end()
        if not text.startswith(separator, at):
            return at, width
        at += 1
        if is_padded and text.startswith(b" ", at):
            at += 1


def is_blank_record(record, separator):
    """Say whether each cell is only spaces, with or without `""` at its end.

    A record that is just `""` is how one empty text is written, and so is not blank.
    """
    if record == b'""':
        return False
    return all(not cell.removesuffix(b'""').strip(b" \t") for cell in record.split(separator))


class Items(NamedTuple):
    rows: list[Row]
    ending: str  # "whole", "cut short", or "lost" if something is out of place


# A string's last group is its closing quote, or the line end that comes first, or nothing.
JSON_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*+(["\n]?)|.', re.DOTALL)


class Unfinished(Exception):
    """An item has no end. The argument says how the document ends, as in `Items`."""


def json_items(text):
    """Return the items of top-level lists, and top-level objects. An item need not be valid."""
    rows = []
    is_in_list = False
    needs_comma = False
    at = 0
    while at < len(text):
        sign = text[at : at + 1]
        if sign <= b" ":
            pass
        elif sign == b"[" and not is_in_list:
            is_in_list = True
        elif sign == b"]" and is_in_list:
            is_in_list = False
            needs_comma = False
        elif sign == b"," and needs_comma:
            needs_comma = False
        elif sign == b"," or needs_comma or (sign != b"{" and not is_in_list):
            return Items(rows, "lost")
        else:
            try:
                end = json_item_end(text, at)
            except Unfinished as unfinished:
                return Items(rows, unfinished.args[0])
            rows.append(Row(text[at:end], text[:at].count(b"\n") + 1))
            needs_comma = is_in_list
            at = end
            continue
        at += 1
    return Items(rows, "cut short" if is_in_list else "whole")


def json_item_end(text, at):
    """Return where its brackets close, or else where the list that holds it goes on."""
    depth = 0
    for token in JSON_TOKEN.finditer(text, at):
        if token[1] == b"\n":
            raise Unfinished("lost")
        if token[0] in (b"[", b"{"):
            depth += 1
        elif token[0] in (b",", b"]") and depth == 0:
            return token.start()
        elif token[0] in (b"]", b"}"):
            depth -= 1
            if depth <= 0:
                return token.end()
    raise Unfinished("cut short")
