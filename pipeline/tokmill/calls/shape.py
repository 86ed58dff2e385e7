"""The kinds of file in `shapes/`, which are found by looking there."""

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
from tokmill.calls.json_values import Object, held_by

SOURCES = ("request", "messages", "conversations", "body")  # of a row that no tool wrote
COLUMN = "_column"  # the key under which a row has the name that --column gives
MEMORY = "_memory"  # the key under which a row has what its shape remembers of earlier rows


class Shape(ABC):
    """A layout of rows, such as a logging tool's. A row is a dict; it lacks what is null."""

    name: ClassVar[str]
    # A row is a candidate for the shape if it has all the columns of one of these sets,
    identifying_columns: ClassVar[tuple[tuple[str, ...], ...]]
    # and none of these, which users' own logs have.
    excluding_columns: ClassVar[tuple[str, ...]] = ()
    other_columns: ClassVar[tuple[str, ...]] = ()  # it reads these too
    # These columns mean something else here, so they do not give a project, session or user.
    reserved_columns: ClassVar[tuple[str, ...]] = ()
    reads_counts: ClassVar[bool] = False  # and every column that is named like a count
    remembers: ClassVar[bool] = False  # see `remember`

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

    def recognises(self, row: Object) -> bool:
        return True

    @abstractmethod
    def calls(self, row: Object) -> Iterable[Call]:
        """A row with none is null. ValueError makes it a bad row."""

    def remember(self, row: Object, memory: Any) -> Any:
        """For a shape whose calls depend on earlier rows of their file: what is known after this
        row, from what was known before it, which at first is None. It must not change `memory`.
        """
        return None


class Dataset(Shape):
    """A layout that spreads a conversation over columns. All else in its rows, such as a model or
    tools, is read as it is beside `messages`.
    """

    named_by: ClassVar[tuple[str, ...]]  # the values of --column that ask for it

    @abstractmethod
    def conversations(self, row: Object) -> list[list[Object]]:
        """ValueError makes it a bad row."""

    def calls(self, row: Object) -> Iterable[Call]:
        raise NotImplementedError("the reader makes calls of its conversations")

    def is_meant(self, row: Object) -> bool:
        """Unless it is asked for, it gives way to a whole conversation or request."""
        if COLUMN in row:
            return row[COLUMN] in self.named_by
        return row.keys().isdisjoint(SOURCES)

    def reply_column(self, row: Object) -> str:
        """A `response` that is a provider's body is left to be read as one."""
        is_body = isinstance(held_by(row.get("response")), dict | list)
        names = ("completion", "output", *("response",) * (not is_body))
        return next((name for name in names if name in row), "")


class Api(ABC):
    """The bodies that one API takes and gives, in whichever row or tool's record they stand."""

    name: ClassVar[str]
    endpoints: ClassVar[tuple[str, ...]] = ()  # how its URLs end

    @abstractmethod
    def sent(self, response: Object) -> bool:
        """Whether this is one of its responses."""

    def takes(self, body: Object) -> bool:
        """Whether a request is its own. This is asked only if the response does not tell."""
        return False

    def folded(self, events: list[Object]) -> Object | None:
        """The response that a stream stands for, if the stream is one of its own."""
        return None

    def describe(self, call: Call, response: Object) -> None:
        """Fill in what the response says of the call."""
        call.answered_by, call.usage = response.get("model"), response.get("usage")
        call.usage = call.usage or response.get("usage_info")  # Mistral's, for pages
        call.service = response.get("service_tier") or call.service
        call.time = response.get("created") or response.get("created_at")

    def request(self, body: Object) -> Request | None:
        """None if what it takes is not text."""
        return read_request(body)

    def replies(self, response: Object) -> list[Object]:
        return []

    def first_reply(self, response: Object) -> Object | None:
        return next(iter(self.replies(response)), None)


@functools.cache
def all_shapes() -> tuple[Shape, ...]:
    """A tool's log may have a dataset's columns among its own, so datasets come last."""
    kinds = sorted(classes_in(shapes, Shape), key=lambda kind: issubclass(kind, Dataset))
    return tuple(kind() for kind in kinds)


@functools.cache
def all_apis() -> tuple[Api, ...]:
    return tuple(kind() for kind in classes_in(shapes, Api))
