"""This module writes a summary as JSON, and its main table as CSV.

Neither holds all the groups in memory at once.
"""

import csv
import decimal
import itertools
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tokmill.base.errors import DataError
from tokmill.runner.totals.groups import LazyGroups
from tokmill.runner.totals.summary import Summary

_GROUPS_AT_ONCE = 1 << 12
# JSON lets these stand, but a terminal would obey them: DEL, the C1 controls, and the marks that
# reorder text.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")  # a spreadsheet runs a cell that starts so

JsonMembers = Mapping[str, Any]  # as `Summary.json_members` gives them


def json_chunks(document: JsonMembers | Sequence[JsonMembers | None]) -> Iterator[bytes]:
    """Write a summary, or a list of them, as indented JSON.

    Decimals keep all their digits, and a float that is not finite becomes null.
    """
    # The document is first encoded with a placeholder for each list of groups.
    placeholder = uuid.uuid4().hex
    group_lists: list[LazyGroups[Any]] = []

    def encode_other(value: object) -> str:
        if not isinstance(value, LazyGroups):
            return str(value)
        group_lists.append(value)
        return placeholder

    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=encode_other)
    *texts_before, last_text = _indented(encoder, document).split(f'"{placeholder}"'.encode())
    for text_before, groups in zip(texts_before, group_lists, strict=True):
        yield text_before
        yield from _group_chunks(encoder, groups, _last_indent(text_before))
    yield last_text + b"\n"


def _group_chunks(
    encoder: msgspec.json.Encoder, groups: LazyGroups[Any], indent: bytes
) -> Iterator[bytes]:
    """Write the groups as a JSON list that starts on a line with this indent."""
    if not groups:
        yield b"[]"
        return
    new_line = b"\n" + indent
    separator = b"["
    for first in range(0, len(groups), _GROUPS_AT_ONCE):
        listed = _indented(encoder, groups[first : first + _GROUPS_AT_ONCE])
        items = listed[len(b"[") : -len(b"\n]")]
        yield separator + items.replace(b"\n", new_line)
        separator = b","
    yield new_line + b"]"


def _indented(encoder: msgspec.json.Encoder, value: object) -> bytes:
    text = msgspec.json.format(encoder.encode(value), indent=2)
    if text.isascii() and b"\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda match: b"\\u%04x" % ord(match[0].decode()), text)


def _last_indent(text: bytes) -> bytes:
    _, _, last_line = text.rpartition(b"\n")
    return last_line.removesuffix(last_line.lstrip())


def write_csv(summary: Summary, group_labels: Sequence[str], path: Path) -> None:
    """Write the summary's main table. The first row decides its columns."""
    rows = iter(summary.main_table())
    first_row = next(rows, None) or summary.whole_row(group_labels)
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_cell, first_row))
            for row in itertools.chain([first_row], rows):
                writer.writerow(_cell(row.get(name)) for name in first_row)
    except OSError as error:
        raise DataError(f"--csv: cannot write {path}: {error.strerror}.") from None


def _cell(value: object) -> object:
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"  # a spreadsheet takes what follows an apostrophe as text
    return value
