"""A summary as JSON, and its main table as CSV. Neither holds all the groups at once."""

import csv
import decimal
import itertools
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from tokmill.base.errors import DataError
from tokmill.runner.job import Job
from tokmill.runner.totals import groups
from tokmill.runner.totals.groups import Groups

_GROUPS_AT_ONCE = 1 << 12
# What a terminal would obey, and JSON lets stand: C1 controls and the marks that reorder text.
_UNSAFE = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")


def json_chunks(summary: Any) -> Iterator[bytes]:
    """Decimals keep all their digits, and a float that is not finite becomes null."""
    mark, marked = uuid.uuid4().hex, list[Groups]()

    def other(value: object) -> str:
        if not isinstance(value, Groups):
            return str(value)
        marked.append(value)
        return mark

    encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=other)

    def spelt(value: Any) -> bytes:
        text = msgspec.json.format(encoder.encode(value), indent=2)
        if text.isascii() and b"\x7f" not in text:
            return text
        return _UNSAFE.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), text)

    *befores, end = spelt(summary).split(f'"{mark}"'.encode())
    for before, some in zip(befores, marked, strict=True):
        line = before.rpartition(b"\n")[2]
        new_line = b"\n" + line[: len(line) - len(line.lstrip())]
        yield before + b"["
        for first in range(0, len(some), _GROUPS_AT_ONCE):
            items = spelt(some[first : first + _GROUPS_AT_ONCE])[1:-2]
            yield b"," * bool(first) + items.replace(b"\n", new_line)
        yield new_line * bool(some) + b"]"
    yield end + b"\n"


def write_csv(job: Job, summary: Mapping[str, Any], path: Path) -> None:
    if (table := job.main_table(summary)) is None:
        table = map(groups.flat, summary["groups"])
    rows, labels = iter(table), [group.label for group in job.options.group_by]
    first = next(rows, None) or groups.flat_whole(summary, labels)
    try:
        with path.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_cell, first))
            for row in itertools.chain([first], rows):
                writer.writerow(_cell(row.get(name)) for name in first)
    except OSError as error:
        raise DataError(f"--csv: cannot write {path}: {error.strerror}.") from None


def _cell(value: Any) -> Any:
    """A spreadsheet takes what follows an apostrophe as text."""
    if isinstance(value, decimal.Decimal):
        return f"{value:f}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
