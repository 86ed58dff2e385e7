"""This module searches cells of any format for numbers, and the JSON in their text too.

A *path* has a dot before each key, and `[]` for the items of a list, as in `.data[].usage.total`.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokmill.base import columns
from tokmill.base.array_types import F64, I64, U8
from tokmill.inputs.cells.arrow import ArrowCells, storage_of
from tokmill.inputs.cells.base import Cells, Reject
from tokmill.inputs.cells.json import JsonCells, unescaped
from tokmill.inputs.cells.json_kernels.members import MAX_DEPTH
from tokmill.inputs.json_text import parse_json
from tokmill.inputs.numbers import kernels

MOST_TEXTS_IN_TEXTS = 16

# These make the first guess at how much a walk will find.
_GUESSED_BYTES_PER_FIND = 32
_GUESSED_PATHS = 1 << 10
_GUESSED_BYTES_PER_PATH = 64
_GROWTH = 4


class Numbers(NamedTuple):
    """The arrays have an element for each number that was found."""

    paths: list[str]  # the distinct ones
    path_codes: I64  # the index of its path
    rows: I64
    values: F64


class _Spans(NamedTuple):
    """These are texts to walk over. The arrays have an element for each."""

    data: U8
    starts: I64
    ends: I64
    rows: I64
    path_codes: I64  # the index of its own path, in `paths`
    paths: Sequence[str]
    gaps: tuple[I64, I64] | None = None  # the start and the end of an object that is left out


class NumberSearch:
    """A search finds the numbers above zero whose paths `is_wanted` accepts.

    A number may be text, as in a CSV file. Of a list of numbers, only some are found. Text is
    searched for JSON if `is_entered` accepts its path. `reject` is told of a row that is too deep.
    """

    def __init__(
        self, is_wanted: Callable[[str], bool], is_entered: Callable[[str], bool], reject: Reject
    ) -> None:
        self._is_wanted = is_wanted
        self._is_entered = is_entered
        self._reject = reject
        self._codes: dict[str, int] = {}  # by path
        self._path_codes = [np.zeros(0, np.int64)]
        self._rows = [np.zeros(0, np.int64)]
        self._values = [np.zeros(0)]

    def numbers_in(self, cells: Cells, rows: I64, needless: JsonCells | None = None) -> Numbers:
        """Search the cells, which are whole rows. `rows` has the number to give for each.

        `needless` is a column of those rows in which no number is wanted. Saying so saves time.
        """
        if isinstance(cells, JsonCells):
            gaps = needless.spans()[1:] if needless else None
            self._search_text(_spans_at("", *cells.spans(), rows)._replace(gaps=gaps))
        else:
            assert isinstance(cells, ArrowCells)
            self._search_array(cells.array, rows, path="")
        return Numbers(
            paths=list(self._codes),
            path_codes=np.concatenate(self._path_codes),
            rows=np.concatenate(self._rows),
            values=np.concatenate(self._values),
        )

    def _code_of(self, path: str) -> int:
        return self._codes.setdefault(path, len(self._codes))

    def _add(self, path_codes: I64, rows: I64, values: F64) -> None:
        self._path_codes.append(path_codes)
        self._rows.append(rows)
        self._values.append(values)

    # JSON text.

    def _search_text(self, spans: _Spans) -> None:
        for _ in range(MOST_TEXTS_IN_TEXTS):
            spans = self._walk_over(spans)
            if not len(spans.rows):
                return
        for row in spans.rows.tolist():
            self._reject(row, f"has JSON text that is nested over {MOST_TEXTS_IN_TEXTS} times")

    def _walk_over(self, spans: _Spans) -> _Spans:
        """Add the numbers in the spans, and return the texts in them that are to be entered."""
        finds, values, inner_paths = _walk(spans)
        span_numbers = finds[:, kernels.SPAN]
        rows = spans.rows[span_numbers]
        paths, codes = _joined_paths(
            spans.paths, spans.path_codes[span_numbers], inner_paths, finds[:, kernels.PATH]
        )
        is_text = finds[:, kernels.TEXT_END] > 0

        own_codes = np.array(
            [self._code_of(path) if self._is_wanted(path) else -1 for path in paths], np.int64
        )[codes]
        numbers = np.flatnonzero((own_codes >= 0) & ~is_text)
        self._add(own_codes[numbers], rows[numbers], values[numbers])

        texts = np.flatnonzero(is_text)
        texts = texts[np.array(list(map(self._is_entered, paths)), bool)[codes[texts]]]
        starts = finds[texts, kernels.TEXT_START]
        ends = finds[texts, kernels.TEXT_END]
        data, offsets = unescaped(spans.data, starts, ends)
        return _Spans(data, offsets[:-1], offsets[1:], rows[texts], codes[texts], paths)

    # Arrow's columns.

    def _search_array(self, array: pa.Array, rows: I64, path: str) -> None:
        array = storage_of(array)
        kind = array.type
        if array.null_count == len(array):
            return
        if pa.types.is_dictionary(kind):
            if self._is_wanted(path) or self._may_have_json(array.dictionary, path):
                self._search_array(array.dictionary_decode(), rows, path)
        elif pa.types.is_struct(kind):
            self._search_fields(array, rows, path)
        elif pa.types.is_map(kind):
            entries = pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))
            self._search_items(array.cast(entries), rows, path)
        elif pa.types.is_nested(kind):
            self._search_items(array, rows, f"{path}[]")
        elif columns.is_text(kind):
            self._search_strings(array, rows, path)
        elif _is_number(kind) and self._is_wanted(path):
            values = columns.to_numpy(array.cast(pa.float64(), safe=False))
            self._add_positive(np.where(columns.present(array), values, 0), rows, path)

    def _may_have_json(self, values: pa.Array, path: str) -> bool:
        """Tell whether a dictionary's values are worth decoding for each row."""
        if not columns.is_text(values.type):
            return bool(pa.types.is_nested(values.type))
        text, _ = columns.text_rows(columns.plain_text(values))
        return self._is_entered(path) and b"{" in bytes(text)

    def _search_items(self, array: pa.Array, rows: I64, path: str) -> None:
        offsets, items = ArrowCells(array).items()
        self._search_array(items.array, np.repeat(rows, np.diff(offsets)), path)

    def _search_fields(self, array: pa.Array, rows: I64, path: str) -> None:
        fields = list(zip(array.type.names, array.flatten(), strict=True))
        labels = [field for name, field in fields if name in ("key", "name")]
        for name, field in fields:
            if name in ("value", "sum") and labels and columns.is_text(labels[0].type):
                self._search_pairs(labels[0], field, rows, path, name)
            else:
                self._search_array(field, rows, f"{path}.{name}")

    def _search_pairs(
        self, labels: pa.Array, values: pa.Array, rows: I64, path: str, unlabelled: str
    ) -> None:
        """Search each value under its label, as the kernels do."""
        encoded = columns.plain_text(labels).dictionary_encode()
        names = [
            name.decode(errors="replace") for name in columns.text_rows(encoded.dictionary).rows()
        ]
        has_label = columns.present(encoded.indices)
        codes = np.where(has_label, columns.to_numpy(encoded.indices), len(names))
        order = np.argsort(codes, kind="stable")
        bounds = columns.running_totals(np.bincount(codes, minlength=len(names) + 1)).tolist()
        in_order = ArrowCells(values).take(order).array
        for code, name in enumerate([*names, unlabelled]):
            group = slice(bounds[code], bounds[code + 1])
            self._search_array(in_order[group], rows[order[group]], f"{path}.{name}")

    def _search_strings(self, array: pa.Array, rows: I64, path: str) -> None:
        is_wanted = self._is_wanted(path)
        is_entered = self._is_entered(path)
        if not (is_wanted or is_entered):
            return
        text, offsets = columns.text_rows(columns.plain_text(array))
        data = np.frombuffer(text, np.uint8)
        starts = offsets[:-1]
        ends = np.where(columns.present(array), offsets[1:], starts)
        if is_wanted:
            values = np.empty(len(rows))
            kernels.read_numbers(data, starts, ends, values)
            self._add_positive(values, rows, path)
        if is_entered:
            self._search_text(_spans_at(path, data, starts, ends, rows))

    def _add_positive(self, values: F64, rows: I64, path: str) -> None:
        positive = np.flatnonzero(values > 0)
        if len(positive):
            self._add(np.full(len(positive), self._code_of(path)), rows[positive], values[positive])


def _spans_at(path: str, data: U8, starts: I64, ends: I64, rows: I64) -> _Spans:
    return _Spans(data, starts, ends, rows, np.zeros(len(rows), np.int64), [path])


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _walk(spans: _Spans) -> tuple[I64, F64, list[str]]:
    """Return a row of words for each find in the spans, each find's value, and the paths."""
    most_finds = 1 + int((spans.ends - spans.starts).sum()) // _GUESSED_BYTES_PER_FIND
    most_paths = _GUESSED_PATHS
    while True:
        walk = _empty_walk(spans, most_finds, most_paths)
        kernels.walk_spans(spans.data, spans.starts, spans.ends, walk)
        if not walk.counts[kernels.IS_FULL]:
            break
        if walk.counts[kernels.FIND_COUNT] == most_finds:
            most_finds *= _GROWTH
        else:
            most_paths *= _GROWTH

    find_count = walk.counts[kernels.FIND_COUNT]
    finds = walk.finds.reshape(-1, kernels.FIND_WORDS)[:find_count]
    offsets = walk.path_offsets[: walk.counts[kernels.PATH_COUNT] + 1]
    paths = columns.TextRows(walk.paths[: offsets[-1]].tobytes(), offsets).rows()
    return finds, walk.values[:find_count], list(map(_path_as_text, paths))


def _empty_walk(spans: _Spans, most_finds: int, most_paths: int) -> kernels.Walk:
    gap_starts, gap_ends = spans.gaps or np.zeros((2, len(spans.rows)), np.int64)
    return kernels.Walk(
        gap_starts=gap_starts,
        gap_ends=gap_ends,
        path=np.zeros(kernels.PATH_ROOM, np.uint8),
        levels=np.empty(MAX_DEPTH * kernels.LEVEL_WORDS, np.int64),
        counts=np.zeros(3, np.int64),
        finds=np.empty(most_finds * kernels.FIND_WORDS, np.int64),
        values=np.empty(most_finds),
        paths=np.empty(most_paths * _GUESSED_BYTES_PER_PATH, np.uint8),
        path_offsets=np.zeros(most_paths + 1, np.int64),
        path_table=np.zeros(2 * most_paths, np.int64),
    )


def _path_as_text(path: bytes) -> str:
    text = path.decode(errors="replace")
    if "\\" in text:
        with contextlib.suppress(ValueError):  # a long key may have been cut inside an escape
            return str(parse_json(f'"{text}"'))
    return text


def _joined_paths(
    outer: Sequence[str], outer_codes: I64, inner: list[str], inner_codes: I64
) -> tuple[list[str], I64]:
    """Put each find's inner path after its outer one. Return the distinct paths, and the codes."""
    if len(outer) == 1:
        return [outer[0] + path for path in inner], inner_codes
    pairs, codes = np.unique(outer_codes * len(inner) + inner_codes, return_inverse=True)
    paths = [outer[pair // len(inner)] + inner[pair % len(inner)] for pair in pairs.tolist()]
    return paths, codes
