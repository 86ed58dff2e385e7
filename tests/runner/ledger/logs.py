"""This module writes the logs that the ledger's tests count."""

from pathlib import Path

from tests import files

HEARTBEAT = b'{"event": "heartbeat"}\n'


def lines(start, end, *, with_ids=True):
    rows = [{"text": "x", "n": number} for number in range(start, end)]
    if with_ids:
        rows = [row | {"id": f"call-{row['n']}"} for row in rows]
    return files.json_lines(rows)


def write(path, content):
    return files.write_bytes(Path(path), content)


def append(path, content):
    with Path(path).open("ab") as file:
        file.write(content)


def numbers(end):
    return list(range(end))
