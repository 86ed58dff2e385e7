"""The Calls of a Batch, each row read by the shape that recognises it."""

import bisect
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tokmill.base.errors import UsageError, did_you_mean
from tokmill.calls import own_logs
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.exchanges import response_body
from tokmill.calls.json_values import Object
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.shape import COLUMN, MEMORY, Dataset, Shape, all_apis, all_shapes
from tokmill.inputs.batch import Batch

_USAGE_COLUMNS = ("usage", *own_logs.PROMPT_COUNTS, "usageMetadata", "usage_metadata")
_RESPONSES = ("response.usage", "response.body", "response.usageMetadata", "response.response")
_OWN_SHAPES = (own_logs.PLAIN, own_logs.CONVERSATION, own_logs.USAGE_TABLE, own_logs.OPENAI_BATCH)
_FIELDS = {
    **{name: name for name in ("model", "request", "messages", "tools", "response", "usage")},
    **{name: name for name in ("provider", "url", "service_tier", "status", "error")},
    **{name: name for name in own_logs.COUNTS if name.islower()},
    "time": own_logs.TIMES[0],
    "cost": own_logs.COSTS[0],
    "id": own_logs.ID,
}

_Memories = tuple[list[int], list[Any]]  # the rows after which a memory changed, and to what


class CallReader:
    """`column` names the request's or the conversation's, and `usage_column` the usage's. `shape`
    is the only one to read, and `paths` has the column to read in place of a field's own.
    """

    def __init__(
        self,
        column: str | None = None,
        usage_column: str | None = None,
        shape: str | None = None,
        paths: Mapping[str, str] = {},
        *,
        expects_repeats: bool = True,
    ) -> None:
        apis = {api.name: api for api in all_apis()}
        if shape:
            _check("--shape", shape, [*(s.name for s in all_shapes()), *apis, *_OWN_SHAPES])
        self._column, self.own_log = column, OwnLog(column, usage_column, apis.get(shape or ""))
        self._paths = {_FIELDS[_check("--map", name, _FIELDS)]: at for name, at in paths.items()}
        # Requests that repeat one another are parsed faster in shared parts, and others slower.
        self._shared = (*self.own_log.sources, "input") * expects_repeats
        self._given = (column, usage_column, *paths.values())
        self._shapes = [s for s in all_shapes() if (s.name == shape if shape else not paths)]
        self._reads_own_logs = not (shape and self._shapes)
        signs = [signs for s in self._shapes for signs in (s.signs, *s.also_signs)]
        of_shapes = (name for s in self._shapes for name in (*_columns_of(s), *s.unless))
        own_columns = (self._paths.get(name, name) for name in self.own_log.columns)
        # What a job must ask the runner for.
        self.columns = tuple(dict.fromkeys((*own_columns, *of_shapes)))
        # A file with none of these has no calls. `input` alone does not make it one of requests.
        usages = (usage_column,) if usage_column else (*_USAGE_COLUMNS, *_RESPONSES)
        own = (*self.own_log.sources, *usages, "instructions") * self._reads_own_logs
        self.required: list[tuple[str, ...]] = [(self._paths.get(n, n),) for n in own] + signs
        # A bill needs only the responses, and those that are text or streams have no columns.
        responses = [(self._paths.get("response", "response"),)] * self._reads_own_logs
        self.required_for_bills = [*self.required, *responses]

    def check_lone_responses(self, batch: Batch) -> None:
        """Refuse a batch with no call that was let in only for its `response`."""
        if not any(all(map(Fields(batch).has, names)) for names in self.required):
            texts = self.fields(batch).rows(["response"], np.ones(len(batch), bool)).values()
            if any("object" not in response_body(row["response"]) for row in texts):
                raise UsageError(
                    "the column response has no API's responses, and there is no column of "
                    "requests or usage. Name one with --column or --map."
                )

    def fields(self, batch: Batch) -> Fields:
        return Fields(batch, self._paths, self._given)

    def is_own_log(self, batch: Batch) -> np.ndarray:
        """The rows that no shape is offered."""
        is_own = np.full(len(batch), self._reads_own_logs)
        for shape in self._shapes:
            is_own &= ~_has_signs(shape, Fields(batch))
        return is_own

    def calls(self, batch: Batch, only: np.ndarray | bool = True) -> Iterator[tuple[int, Call]]:
        """Each call with the index of its row, in order. Bad rows are rejected in the batch."""
        is_left, fields = np.ones(len(batch), bool) & only, self.fields(batch)
        claimed: list[tuple[int, Object, Shape | None]] = []
        for shape in self._shapes if is_left.any() else ():
            if (is_offered := is_left & _has_signs(shape, Fields(batch))).any():
                memory_before = _memory_in(shape, batch)
                names = _columns_of(shape)
                if shape.reads_counts:
                    names += (*own_logs.COUNTS, *self.own_log.other_counts(fields))
                if isinstance(shape, Dataset):
                    names += (*self.own_log.columns, *self.own_log.other_counts(fields))
                for index, row in Fields(batch).rows(names, is_offered).items():
                    if self._column:
                        row[COLUMN] = self._column
                    if shape.recognises(row):
                        row[MEMORY], is_left[index] = memory_before(int(batch.rows[index])), False
                        claimed.append((index, row, shape))
        if self._reads_own_logs and is_left.any():
            names = (*self.own_log.columns, *self.own_log.other_counts(fields))
            rows = fields.rows(names, is_left, self._shared)
            claimed += [(index, row, None) for index, row in rows.items()]
        for index, row, found in sorted(claimed, key=operator.itemgetter(0)):
            if index not in batch.rejections:
                yield from ((index, call) for call in self._calls_of(row, found, batch, index))

    def _calls_of(self, row: Object, shape: Shape | None, batch: Batch, index: int) -> list[Call]:
        try:
            if isinstance(shape, Dataset):
                calls = self._of_dataset(row, shape)
            else:
                calls = list(shape.calls(row)) if shape else self.own_log.calls(row)
        except (ValueError, RecursionError) as error:
            batch.reject(
                index, str(error) if isinstance(error, ValueError) else "is nested too deeply"
            )
            return []
        for call in calls if shape else ():
            call.shape = shape.name if shape else call.shape
        return calls

    def _of_dataset(self, row: Object, shape: Dataset) -> list[Call]:
        taken = (*self.own_log.sources, shape.reply_column(row))
        rest = {name: value for name, value in row.items() if name not in taken}
        rows = (rest | {self.own_log.sources[0]: one} for one in shape.conversations(row))
        return [call for one in rows for call in self.own_log.calls(one)]


def _check(option: str, name: str, known: Iterable[str]) -> str:
    if name not in (known := sorted(known)):
        near = did_you_mean(name, known)
        raise UsageError(f"{option} takes one of {', '.join(known)}, not {name}.{near}")
    return name


def _columns_of(shape: Shape) -> tuple[str, ...]:
    return (*shape.signs, *(name for signs in shape.also_signs for name in signs), *shape.columns)


def _has_signs(shape: Shape, fields: Fields) -> np.ndarray:
    found = np.asarray(np.any([fields.has_all(one) for one in (shape.signs, *shape.also_signs)], 0))
    return found & ~fields.has_any(shape.unless) if found.any() else found


def _memory_in(shape: Shape, batch: Batch) -> Callable[[int], Any]:
    """What the shape remembers before each row of the batch's file."""
    if not shape.remembers:
        return lambda row: None
    starts_file = batch.rows[-1] == len(batch) - 1  # and no row was filtered out
    rows, memories = _memories(shape, [batch]) if starts_file else _of_file(shape, batch.whole_file)
    return lambda row: memories[bisect.bisect_left(rows, row)]


@functools.lru_cache(maxsize=16)  # the batches of one reading share its `whole_file`
def _of_file(shape: Shape, whole_file: Callable[[Sequence[str]], Iterator[Batch]]) -> _Memories:
    return _memories(shape, whole_file(_columns_of(shape)))


def _memories(shape: Shape, batches: Iterable[Batch]) -> _Memories:
    places, memories = list[int](), list[Any]([None])
    for batch in batches:
        rows = Fields(batch).rows(_columns_of(shape), _has_signs(shape, Fields(batch)))
        for index in sorted(rows):
            if (memory := shape.remember(rows[index], memories[-1])) is not memories[-1]:
                places.append(int(batch.rows[index]))
                memories.append(memory)
    return places, memories
