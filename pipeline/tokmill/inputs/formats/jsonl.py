"""Reading JSON Lines. Each line is parsed alone, so a bad one costs only itself."""

import codecs
import json
import re
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import msgspec
import pyarrow as pa

from tokmill.base.errors import DataError, quoted
from tokmill.inputs import column_types
from tokmill.inputs.batch import BATCH_BYTES, MAX_ROW_BYTES, TOO_LARGE, Batch
from tokmill.inputs.contents import Hasher, blocks
from tokmill.inputs.files import InputFile
from tokmill.inputs.format import Format, Layout, Shard

ABSENT = object()

_decode = msgspec.json.Decoder().decode
_HEAD_BYTES = 1 << 16
_BLANK = b" \t\r\x0b\x0c" + codecs.BOM_UTF8


def parse_json(data: bytes) -> Any:
    """ValueError names what is wrong."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # The standard parser also takes NaN and half a surrogate pair, as logs have them.
            value = json.loads(data.decode("utf-8-sig"))
            halves = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
            return json.loads(halves.decode("utf-16", "replace"))
    except UnicodeDecodeError as error:
        raise ValueError(f"is not valid UTF-8 (at byte {error.start + 1})") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON ({error.msg}: character {error.pos + 1})") from None
    except RecursionError:
        raise ValueError("is nested too deeply") from None


def reach(record: Any, name: str) -> Any:
    """The value of a field, or ABSENT. Dots reach into objects."""
    if not isinstance(record, dict):
        return ABSENT
    if name in record or "." not in name:
        return record.get(name, ABSENT)
    for key, value in record.items():
        if (
            name.startswith(f"{key}.")
            and (inner := reach(value, name[len(key) + 1 :])) is not ABSENT
        ):
            return inner
    return ABSENT


class JsonBatch(Batch):
    def __init__(self, lines: list[tuple[int, bytes | None]], first_row: int, stored: int) -> None:
        """`lines` are numbered from 1. None stands for one that was too large to keep."""
        super().__init__(first_row, len(lines), stored)
        self._line_numbers = [number for number, _ in lines]
        self.records = [self._record(index, line) for index, (_, line) in enumerate(lines)]

    def _record(self, index: int, line: bytes | None) -> dict[str, Any]:
        try:
            if line is None:
                raise ValueError(TOO_LARGE)
            if isinstance(record := parse_json(line), dict):
                return record
            raise ValueError("is not a JSON object")
        except ValueError as error:
            self.reject(index, f"the line {error}")
            return {}

    def reject(self, index: int, reason: str) -> None:
        super().reject(index, f"line {self._line_numbers[index]}: {reason}")

    def has(self, name: str) -> bool:
        return any(reach(record, name) is not ABSENT for record in self.records)

    def values(self, name: str) -> list[Any]:
        default = self.constants.get(name)
        if "." not in name:
            return [record.get(name, default) for record in self.records]
        found = (reach(record, name) for record in self.records)
        return [default if value is ABSENT else value for value in found]

    def stored_column(self, name: str) -> pa.Array:
        values = self.values(name)
        for index, value in enumerate(values):
            if isinstance(value, list | dict):
                try:
                    values[index] = column_types.as_text(value)
                except RecursionError:  # writing takes more of the stack than parsing did
                    self.reject(index, f"{name} is nested too deeply")
                    values[index] = None
        return column_types.from_json(values)

    def text(self, name: str) -> pa.Array:
        values = self.values(name)
        if not set(map(type, values)) <= {str, type(None)}:
            for index, value in enumerate(values):
                if not isinstance(value, str | None):
                    self.reject(index, f"{name} is not text but {quoted(value)}")
                    values[index] = None
        return pa.array(values, pa.large_string())


class JsonLines(Format):
    can_grow = True

    def layout(self, file: InputFile, *, one_shard: bool) -> Layout:
        return Layout(None, [Shard(0, file.size)])

    def read(
        self, file: InputFile, shard: Shard, columns: Sequence[str], hasher: Hasher | None
    ) -> Generator[JsonBatch, None, None]:
        done = reported = 0
        for lines, position in _numbered_lines(file, hasher):
            lines = lines if shard.rows is None else lines[: shard.rows - done]
            for first in range(0, len(lines), shard.batch_rows):
                batch = JsonBatch(
                    lines[first : first + shard.batch_rows], done, position - reported
                )
                done, reported = done + len(batch), position
                yield batch
            if done == shard.rows:
                return
        if not done:
            yield JsonBatch([], 0, 0)


def _numbered_lines(
    file: InputFile, hasher: Hasher | None
) -> Iterator[tuple[list[tuple[int, bytes | None]], int]]:
    """The lines that are not blank, a block at a time, and how much of the file has been read."""
    started: list[bytes] = []  # the line that the last block ended in
    started_size, number = 0, 1
    for block, position in blocks(file, BATCH_BYTES // 2):
        if hasher:
            hasher.update(block)
        if number == 1 and not started:
            _refuse_other_formats(file, block[:_HEAD_BYTES])
        first, *rest = block.split(b"\n")
        was_too_large, started_size = started_size > MAX_ROW_BYTES, started_size + len(first)
        if started_size <= MAX_ROW_BYTES:
            started.append(first)
        elif not was_too_large:  # said at once, not when the line ends
            started = [b""]
            yield [(number, None)], position
        if rest:
            ended = enumerate([b"".join(started), *rest[:-1]], number)
            yield [(n, line) for n, line in ended if _has_content(line)], position
            started, started_size, number = [rest[-1]], len(rest[-1]), number + len(rest)
    if _has_content(last := b"".join(started)):
        yield [(number, last)], file.size


def _refuse_other_formats(file: InputFile, head: bytes) -> None:
    """Each of these would make every line a bad row, and with `skip` a count of zero."""
    if b"\0" in head[:4] or head[:2] == b"\x1f\x8b":
        cause = (
            "UTF-8 text. If it is UTF-16, save it as UTF-8; if it is compressed, add .gz or .zst"
        )
    elif re.match(rb"\[\s*\{|\{\s*\n", head.lstrip(_BLANK + b"\n")):
        cause = "JSON Lines but one JSON document. Write each object on a line of its own"
    elif b"}\r{" in head and b"\n" not in head:
        cause = "JSON Lines: its lines end in CR alone. Save it with LF or CRLF"
    else:
        return
    raise DataError(f"{file.location}: is not {cause}.")


def _has_content(line: bytes) -> bool:
    return bool(line.lstrip(_BLANK))
