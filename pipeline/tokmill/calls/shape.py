"""This module defines what the files in `shapes/` subclass, and finds their classes."""

import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np

from tokmill.base.discovery import classes_in
from tokmill.calls import shapes
from tokmill.calls.by_column.fields import Fields
from tokmill.calls.call import Call
from tokmill.calls.content.requests import Request, read_request
from tokmill.calls.figures.accounts import Accounts
from tokmill.calls.json_values import Object, is_list
from tokmill.calls.steps import EventSign, Step

# A row that no tool wrote has its request or its conversation in the first of these columns.
SOURCES = ("request", "messages", "conversations", "body")
# A dataset's columns may be named in any of these ways.
LETTER_CASES = (str.lower, str.capitalize, str.title, str.upper)

# The reader adds these keys to the rows that it gives a shape.
COLUMN = "_column"  # the name that --column gives, if it is given
MEMORY = "_memory"  # what the shape remembers of earlier rows; see `Shape.remember`
NEIGHBOUR = "_neighbour"  # the function `InputFile.neighbour`, for a shape that reads neighbours


class Shape(ABC):
    """A shape is a layout of rows, such as a logging tool's.

    The reader picks the candidate rows by their columns. It builds each as a dict of the shape's
    columns, without those that are null. If the shape `recognises` the row, it is asked for the
    row's `calls`. Otherwise the next shape gets its turn.
    """

    name: ClassVar[str]
    # A row is a candidate for the shape if it has all the columns of one of these sets,
    identifying_columns: ClassVar[tuple[tuple[str, ...], ...]]
    # and none of these, which users' own logs have.
    excluding_columns: ClassVar[tuple[str, ...]] = ()
    other_columns: ClassVar[tuple[str, ...]] = ()  # it reads these too
    # These columns mean something else here, so they do not give a project, session or user.
    reserved_columns: ClassVar[tuple[str, ...]] = ()
    reads_counts: ClassVar[bool] = False  # it also reads every column that is named like a count
    remembers: ClassVar[bool] = False  # it overrides `remember`
    reads_neighbours: ClassVar[bool] = False  # its tool keeps some facts in files beside the log
    # A row gets the memory after itself, and `remember` may have changed that in place since.
    looks_ahead: ClassVar[bool] = False
    surveys: ClassVar[bool] = False  # it overrides `survey` and `needs_whole_file`
    # This says which figures of a row it knows. Any other is unknown spend.
    accounts: ClassVar[Accounts] = Accounts()

    def columns(self) -> tuple[str, ...]:
        """Return all the columns that the shape reads."""
        identifying = itertools.chain.from_iterable(self.identifying_columns)
        return (*identifying, *self.other_columns)

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        """Return for each row whether its columns allow it to be of this shape."""
        is_candidate = np.zeros(len(fields.batch), bool)
        for names in self.identifying_columns:
            is_candidate |= fields.has_all(names)
        if is_candidate.any():
            is_candidate &= ~fields.has_any(self.excluding_columns)
        return is_candidate

    def rows_without_calls(self, fields: Fields) -> np.ndarray:
        """Say for each candidate row whether its columns show that it is ours, and has no call.

        Such a row is never built, so this is how a shape keeps most of a log out of Python.
        """
        return np.zeros(len(fields.batch), bool)

    def rows_to_remember(self, fields: Fields) -> np.ndarray:
        """Say for each candidate row whether it may change the memory. See `remember`."""
        return np.ones(len(fields.batch), bool)

    def recognises(self, row: Object) -> bool:
        """Tell whether a candidate row is really of this shape."""
        return True

    @abstractmethod
    def calls(self, row: Object) -> Iterable[Call]:
        """Return the row's calls. With none the row is null, and a ValueError makes it bad."""

    def repeats_other_rows(self, row: Object) -> bool:
        """Tell whether a row with no call only repeats figures that are charged in other rows.

        If it does not, even the figures that `accounts` know are unknown spend in such a row.
        """
        return False

    def remember(self, row: Object, memory: Any) -> Any:
        """Return what is known after this row, given what was known before it.

        A shape overrides this if its calls depend on earlier rows of their file. The memory is
        None at first. It must not be changed in place, since earlier rows still refer to it.
        """
        return None

    def survey(self, rows: Iterable[tuple[int, Object]], *, is_whole: bool) -> dict[int, Any]:
        """Return by row number what the other rows of a file, earlier or later, say of a row.

        That becomes the row's memory. `rows` are in order, and lack the `rows_without_calls`.
        They are the whole file's if `needs_whole_file` asks for that, unless the file is a pipe.
        """
        return {}

    def needs_whole_file(self, rows: Iterable[Object]) -> bool:
        """Tell whether the rest of their file could change what a survey finds of these rows."""
        return True


class Dataset(Shape):
    """A dataset is a layout that spreads a conversation over columns.

    All else in its rows, such as a model or tools, is read as it would be beside `messages`.
    """

    named_by: ClassVar[tuple[str, ...]]  # the values of --column that ask for it

    def candidate_rows(self, fields: Fields) -> np.ndarray:
        names = tuple(name for (name,) in self.identifying_columns)
        return fields.has_any(spellings(names))

    @abstractmethod
    def take_conversations(self, row: Object) -> list[list[Object]]:
        """Return the messages of each conversation, and remove their columns from the row.

        A ValueError makes the row bad.
        """

    def calls(self, row: Object) -> Iterable[Call]:
        raise NotImplementedError("the reader makes calls of its conversations")

    def is_meant(self, row: Object) -> bool:
        """Tell whether --column asks for this layout, or else the row has no request to read."""
        if COLUMN in row:
            return row[COLUMN] in self.named_by
        return row.keys().isdisjoint(SOURCES) and not is_list(row.get("conversation"))


@functools.cache
def spellings(names: tuple[str, ...]) -> dict[str, str]:
    """Return the ways in which datasets write these columns' names, each with its usual one."""
    usual_names = {}
    for name in names:
        for spell in LETTER_CASES:
            usual_names[spell(name)] = name
    if "complex_cot" in names:
        usual_names["Complex_CoT"] = "complex_cot"
    return usual_names


class Api(ABC):
    """An API reads one provider's requests and responses, in whichever row or record they stand."""

    name: ClassVar[str]
    endpoints: ClassVar[tuple[str, ...]] = ()  # how its URLs end
    # These two are for the logs that have a row for each event of a stream.
    event_signs: ClassVar[tuple[EventSign, ...]] = ()
    event_fields: ClassVar[tuple[str, ...]] = ()  # those that it reads

    @abstractmethod
    def recognises_response(self, response: Object) -> bool: ...

    def recognises_request(self, body: Object) -> bool:
        """Tell whether a request is for this API. It is asked only if the response does not say."""
        return False

    def response_of_stream(self, events: list[Object]) -> Object | None:
        """Return the response that a stream adds up to, or None for another API's stream."""
        return None

    def step_of(self, event: Object) -> Step | None:
        """Say where an event stands in its stream, or return None for another API's event."""
        return None

    def starts_anew(self, event: Object, previous: Object) -> bool:
        """Tell whether an event cannot follow another, where their steps do not show that."""
        return False

    def describe(self, call: Call, response: Object) -> None:
        """Fill in what the response says of the call."""
        call.answered_by = response.get("model")
        # Mistral has `usage_info` for pages.
        call.usage = response.get("usage") or response.get("usage_info")
        call.service = response.get("service_tier") or call.service
        call.time = response.get("created") or response.get("created_at")

    def request(self, body: Object) -> Request | None:
        """Read a request's body. Return None if what the API takes is not text."""
        return read_request(body)

    def replies(self, response: Object) -> list[Object]:
        return []

    def first_reply(self, response: Object) -> Object | None:
        replies = self.replies(response)
        return replies[0] if replies else None


@functools.cache
def all_shapes() -> tuple[Shape, ...]:
    """Return the shapes in the order in which they are tried.

    A tool's log may have a dataset's columns among its own, so datasets come last.
    """
    classes = sorted(classes_in(shapes, Shape), key=lambda kind: issubclass(kind, Dataset))
    return tuple(kind() for kind in classes)


@functools.cache
def all_apis() -> tuple[Api, ...]:
    return tuple(kind() for kind in classes_in(shapes, Api))
