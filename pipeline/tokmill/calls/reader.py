"""This module turns a batch into calls. Each row is read by the shape that recognises it."""

import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from tokmill.base.errors import UsageError, did_you_mean
from tokmill.calls import own_logs
from tokmill.calls.by_column.callers import CALLER_COLUMNS, first_identifiers
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.dataset_rows import PAIR_FIELDS, DatasetRows, unusual_spellings, with_usual_names
from tokmill.calls.exchanges import response_body
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object
from tokmill.calls.memories import rows_with_memories
from tokmill.calls.own_logs import OwnLog
from tokmill.calls.shape import (
    COLUMN,
    LETTER_CASES,
    NEIGHBOUR,
    Dataset,
    Shape,
    all_apis,
    all_shapes,
    spellings,
)
from tokmill.calls.shapes import datasets
from tokmill.calls.shapes.datasets.completion import PromptCompletion
from tokmill.calls.shapes.datasets.questions import QuestionAnswer
from tokmill.calls.surveys import rows_with_findings
from tokmill.calls.usage.keys import key_of
from tokmill.inputs.batch import Batch

_USAGE_COLUMNS = (
    *("usage", *own_logs.PROMPT_COUNTS, "usageMetadata", "usage_metadata"),
    *("response.usage", "response.body", "response.usageMetadata", "response.response"),
)
_OWN_SHAPES = (own_logs.PLAIN, own_logs.CONVERSATION, own_logs.USAGE_TABLE, own_logs.OPENAI_BATCH)
# Each field that --map takes, with the column that it is read from otherwise.
_MAPPABLE_FIELDS = {
    **{name: name for name in ("model", "request", "messages", "tools", "response", "usage")},
    **{name: name for name in ("provider", "url", "service_tier", "status", "error")},
    **{name: name for name in (*PAIR_FIELDS, *CALLER_COLUMNS)},
    **{name: name for name in own_logs.COUNTS if name.islower()},
    "time": own_logs.TIMES[0],
    "cost": own_logs.COSTS[0],
    "id": own_logs.ID,
}


# This is a row's index, the row, and its shape, which is None for the user's own log.
_RecognisedRow = tuple[int, Object, Shape | None]


class RowShapes:
    """A reader notes here what it made of each row of a batch."""

    OWN_LOG = -1

    def __init__(self, size: int) -> None:
        self.codes = np.full(size, self.OWN_LOG)  # the index of its shape among the reader's
        self.is_repeat = np.zeros(size, bool)  # see `Shape.repeats_other_rows`


class CallReader:
    """A reader finds the calls in batches of rows, whatever mix of shapes they have.

    `column` is the column of requests or conversations, and `usage_column` that of usage. `shape`
    names the only shape to read. `paths` is --map: it gives the column to read for a field. With
    `expects_repeats`, requests share the parts that they repeat, which makes an agent's log faster
    to parse and any other slower. `ignored_columns` are no part of a conversation.
    """

    def __init__(
        self,
        column: str | None = None,
        usage_column: str | None = None,
        shape: str | None = None,
        paths: Mapping[str, str] = {},
        *,
        expects_repeats: bool = True,
        ignored_columns: Iterable[str] = (),
    ) -> None:
        apis = {api.name: api for api in all_apis()}
        if shape:
            _check_choice("--shape", shape, [*(s.name for s in all_shapes()), *apis, *_OWN_SHAPES])
        for field in paths:
            _check_choice("--map", field, _MAPPABLE_FIELDS)

        self.own_log = OwnLog(column, usage_column, apis.get(shape or ""))
        self._column = column
        self._named_columns = (column, usage_column, *paths.values())
        self._ignored_columns = {name.lower() for name in ignored_columns}
        self._shared_fields = (*self.own_log.sources, own_logs.INPUT) if expects_repeats else ()
        self._paths = {
            _MAPPABLE_FIELDS[field]: path
            for field, path in paths.items()
            if field not in CALLER_COLUMNS
        }
        self._mapped_callers = {field: paths[field] for field in CALLER_COLUMNS if field in paths}
        self._dataset_rows = DatasetRows(self.own_log, paths)
        self._shapes = self._shapes_to_read(shape)
        self._reads_own_logs = not (shape and self._shapes)

        # A job must ask the runner for these.
        self.columns = tuple(dict.fromkeys(self._columns_read()))
        # A file has no calls unless it has all the columns of one of these sets.
        self.required = self._required_columns()
        # A bill needs only the responses, and those that are text or streams have no columns.
        self.required_for_bills = list(self.required)
        if self._reads_own_logs:
            self.required_for_bills.append((self._path("response"),))

    def _shapes_to_read(self, name: str | None) -> list[Shape]:
        if self._dataset_rows.is_mapped:
            if name not in (None, PromptCompletion.name):
                raise UsageError(
                    f"--map prompt and --map completion read rows as {PromptCompletion.name}, "
                    f"but --shape is {name}. Leave --shape out."
                )
            name = PromptCompletion.name
        if name:
            return [shape for shape in all_shapes() if shape.name == name]
        # Columns that need --map are the user's own, and not a tool's.
        return [] if self._paths else list(all_shapes())

    def _path(self, field: str) -> str:
        return self._paths.get(field, field)

    def _paths_for(self, shape: Shape, fields: Iterable[str]) -> tuple[str, ...]:
        """Return the columns of a shape's fields. --map applies to datasets, but not to tools."""
        return tuple(map(self._path, fields)) if isinstance(shape, Dataset) else tuple(fields)

    def _columns_read(self) -> Iterator[str]:
        yield from map(self._path, self.own_log.columns)
        for shape in self._shapes:
            yield from self._paths_for(shape, (*shape.columns(), *shape.excluding_columns))
            if isinstance(shape, Dataset):
                yield from self._paths_for(shape, spellings(datasets.TEXT_COLUMNS))
        for field in CALLER_COLUMNS:
            yield from self._caller_columns(field)

    def _required_columns(self) -> list[tuple[str, ...]]:
        required: list[tuple[str, ...]] = []
        if self._reads_own_logs:
            usage_column = self.own_log.usage_column
            usages = (usage_column,) if usage_column else _USAGE_COLUMNS
            # `input` is not among these, since many files that hold no requests have it.
            for field in (*self.own_log.sources, *usages, "instructions"):
                required.append((self._path(field),))
        for shape in self._shapes:
            required += self._identifying_paths(shape)
        return list(dict.fromkeys(required))

    def _identifying_paths(self, shape: Shape) -> Iterator[tuple[str, ...]]:
        for names in shape.identifying_columns:
            yield self._paths_for(shape, names)
            if isinstance(shape, Dataset):
                yield from (self._paths_for(shape, map(spell, names)) for spell in LETTER_CASES)

    def _caller_columns(self, field: str) -> list[str]:
        if field in self._mapped_callers:
            return [self._mapped_callers[field]]
        # A column named `user` may hold the prompt, in which case an option has named it.
        return [name for name in CALLER_COLUMNS[field] if name not in self._named_columns]

    def check_lone_responses(self, batch: Batch, has_call: np.ndarray) -> None:
        """Refuse a file with no call that was let in only for a column of an everyday name.

        That is its `response`, its `conversation`, or a question and an answer that were not taken
        for such. `has_call` starts with an element for each row.
        """
        if has_call[: len(batch)].all():
            return
        fields = self.fields(batch)
        is_doubtful = fields.has_any(["conversation"])
        doubtful_names: set[tuple[str, ...]] = {("conversation",)}
        for shape in self._shapes:
            if isinstance(shape, QuestionAnswer) and self._candidate_rows(shape, batch).any():
                is_doubtful |= self._candidate_rows(shape, batch)
                doubtful_names.update(self._identifying_paths(shape))
        has_response = fields.has_any(["response"])
        if not (has_response | is_doubtful).any():
            return
        is_explained = has_call[: len(batch)].copy()  # The row shows that its file is a log.
        is_explained[list(batch.rejections)] = True
        for names in self.required:
            if names not in doubtful_names:
                is_explained |= Fields(batch).has_all(names)
        is_lone = ~np.isin(batch.origin_codes, batch.origin_codes[is_explained])
        rows = fields.rows(["response"], is_lone & has_response)
        if any("object" not in response_body(row["response"]) for row in rows.values()):
            raise UsageError(
                "expected a column of requests, of usage or of an API's responses, but found only "
                "the column response, which holds something else. Name one with --column or --map. "
                "For pairs of texts, give --map prompt=COLUMN --map completion=response."
            )
        if not self._column and (is_lone & is_doubtful & ~has_response).any():
            raise UsageError(
                "expected a column of requests, of usage or of an API's responses, but these rows "
                "look like the events of some other log. Name one with --column or --map. "
                "For pairs of texts, give --map prompt=COLUMN --map completion=COLUMN."
            )

    def fields(self, batch: Batch) -> Fields:
        """Return the batch's columns under the names that --map gives them."""
        return Fields(batch, self._paths, self._named_columns, self._ignored_columns)

    def _fields_for(self, shape: Shape, batch: Batch) -> Fields:
        return self.fields(batch) if isinstance(shape, Dataset) else Fields(batch)

    def is_own_log(self, batch: Batch) -> np.ndarray:
        """Return for each row whether it lacks the identifying columns of every shape."""
        is_own = np.full(len(batch), self._reads_own_logs)
        batch.names()  # Once the columns are listed, each that a shape asks for is quick to find.
        for shape in self._shapes:
            is_own &= ~self._candidate_rows(shape, batch)
        return is_own

    def _candidate_rows(self, shape: Shape, batch: Batch) -> np.ndarray:
        key = (self, shape)
        if key not in batch.notes:
            batch.notes[key] = shape.candidate_rows(self._fields_for(shape, batch))
        return np.asarray(batch.notes[key])

    def callers(self, batch: Batch, field: str, only: np.ndarray) -> pa.Array:
        """Return the project, session or user that each row's own columns give, or null.

        They stand for the calls that have none themselves. This rejects no row.
        """
        fields = Fields(batch.aside(), named_columns=self._named_columns)
        rows_by_column = {}
        for column in filter(fields.has, self._caller_columns(field)):
            is_chosen = only.copy()
            for shape in self._shapes:
                if column in shape.reserved_columns and field not in self._mapped_callers:
                    is_chosen &= ~shape.candidate_rows(fields)
            rows_by_column[column] = is_chosen
        return first_identifiers(fields.batch, rows_by_column)

    def accounts_of_rows(
        self, batch: Batch, row_shapes: RowShapes
    ) -> Iterator[tuple[Accounts, np.ndarray]]:
        """Yield the accounts of each shape in a batch, with the rows that they hold for.

        If --shape names a tool, the user has left the other rows out.
        """
        for code in np.flatnonzero(np.bincount(row_shapes.codes - RowShapes.OWN_LOG)).tolist():
            code += RowShapes.OWN_LOG
            is_chosen = row_shapes.codes == code
            if code != RowShapes.OWN_LOG:
                yield self._accounts_of(self._shapes[code], batch), is_chosen
            elif self._reads_own_logs:
                yield self._own_accounts(batch), is_chosen

    def _accounts_of(self, shape: Shape, batch: Batch) -> Accounts:
        if isinstance(shape, Dataset):
            texts = [name for name in datasets.TEXT_COLUMNS if name != "response"]
            said = self._paths_for(shape, datasets.SAID_COLUMNS)
            accounts = Accounts(said=said, said_texts=self._paths_for(shape, texts))
            return self._own_accounts(batch) + accounts
        return shape.accounts

    def _own_accounts(self, batch: Batch) -> Accounts:
        fields = self.fields(batch)
        known_counts = [name for name in self.own_log.other_counts(fields) if key_of(name).meaning]
        return self.own_log.accounts(fields.path) + Accounts(charged=tuple(sorted(known_counts)))

    def shape_name(self, row_shapes: RowShapes, row: int) -> str | None:
        """Name the shape that recognised a row, if any did."""
        code = row_shapes.codes[row]
        return None if code == RowShapes.OWN_LOG else self._shapes[code].name

    def calls(
        self, batch: Batch, only: np.ndarray | bool = True, row_shapes: RowShapes | None = None
    ) -> Iterator[tuple[int, Call]]:
        """Yield each call with the index of its row, in order. Reject bad rows in the batch."""
        row_shapes = row_shapes or RowShapes(len(batch))
        for index, row, shape in self._recognised_rows(batch, only, row_shapes):
            if index in batch.rejections:
                continue
            try:
                calls = self.calls_of(row, shape)
                if shape and not calls:
                    row_shapes.is_repeat[index] = shape.repeats_other_rows(row)
            except ValueError as error:
                batch.reject(index, str(error))
            except RecursionError:
                batch.reject(index, "the call is nested too deeply")
            else:
                for call in calls:
                    yield index, call

    def _recognised_rows(
        self, batch: Batch, only: np.ndarray | bool, row_shapes: RowShapes
    ) -> list[_RecognisedRow]:
        """Return the rows that may have calls, each with the first shape that recognises it."""
        is_left = np.ones(len(batch), bool) & only
        if not is_left.any():
            return []
        recognised: list[_RecognisedRow] = []
        for code, shape in enumerate(self._shapes):
            is_candidate = is_left & self._candidate_rows(shape, batch)
            if not is_candidate.any():
                continue
            fields = self._fields_for(shape, batch)
            is_taken = is_candidate & shape.rows_without_calls(fields)
            rows = self._rows_of_shape(shape, fields, is_candidate & ~is_taken)
            recognised += zip(rows, rows.values(), itertools.repeat(shape))
            is_taken[list(rows)] = True
            row_shapes.codes[is_taken] = code
            is_left &= ~is_taken
        if self._reads_own_logs and is_left.any():
            fields = self.fields(batch)
            names = (*self.own_log.columns, *self.own_log.other_counts(fields))
            rows = fields.rows(names, is_left, self._shared_fields)
            recognised += zip(rows, rows.values(), itertools.repeat(None))
        return sorted(recognised, key=operator.itemgetter(0))

    def _rows_of_shape(
        self, shape: Shape, fields: Fields, is_candidate: np.ndarray
    ) -> dict[int, Object]:
        """Build the candidate rows, and return by index those that the shape recognises."""
        if not is_candidate.any():
            return {}
        batch = fields.batch
        names = self._fields_read(shape, batch)
        if shape.remembers:
            rows = rows_with_memories(shape, batch, names, is_candidate)
        elif shape.surveys:
            rows = rows_with_findings(shape, batch, is_candidate)
        else:
            rows = fields.rows(names, is_candidate)
        if isinstance(shape, Dataset) and (usual_names := unusual_spellings(batch)):
            rows = {index: with_usual_names(row, usual_names) for index, row in rows.items()}
        for index, row in rows.items():
            if self._column:
                row[COLUMN] = self._column
            if shape.reads_neighbours:
                row[NEIGHBOUR] = batch.origins[batch.origin_codes[index]].neighbour
        # Where --map names a prompt or a completion, there is nothing left to recognise.
        if self._dataset_rows.is_mapped:
            return rows
        return {index: row for index, row in rows.items() if shape.recognises(row)}

    def _fields_read(self, shape: Shape, batch: Batch) -> list[str]:
        names = list(shape.columns())
        if isinstance(shape, Dataset):
            names += (*self.own_log.columns, *unusual_spellings(batch))
        elif shape.reads_counts:
            names += own_logs.COUNTS
        else:
            return names
        return names + self.own_log.other_counts(self.fields(batch))

    def calls_of(self, row: Object, shape: Shape | None = None) -> list[Call]:
        """Read one parsed row. With no shape, it is a row of the user's own log."""
        if shape is None:
            calls = self.own_log.calls(row)
        elif isinstance(shape, Dataset):
            calls = self._dataset_rows.calls(row, shape)
        else:
            calls = list(shape.calls(row))
        for call in calls:
            if shape and not call.keeps_shape:
                call.shape = shape.name
            for field in self._mapped_callers:  # so that the mapped column is used
                setattr(call, field, None)
        return calls


def _check_choice(option: str, name: str, choices: Iterable[str]) -> None:
    choices = sorted(choices)
    if name not in choices:
        suggestion = did_you_mean(name, choices)
        raise UsageError(f"{option} takes one of {', '.join(choices)}, not {name}.{suggestion}")
