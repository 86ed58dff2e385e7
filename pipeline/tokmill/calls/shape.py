"""The two kinds of file in `shapes/`, which are found by looking there."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

from tokmill.base.discovery import classes_in
from tokmill.calls import shapes
from tokmill.calls.call import Call
from tokmill.calls.json_values import Object
from tokmill.calls.requests import Request, read_request

MEMORY = "_memory"  # the key under which a row has what its shape remembers of earlier rows


class Shape(ABC):
    """A layout of rows, such as a logging tool's. A row is a dict; it lacks what is null."""

    name: ClassVar[str]
    signs: ClassVar[tuple[str, ...]]  # a row with all of these columns is offered to the shape
    also_signs: ClassVar[tuple[tuple[str, ...], ...]] = ()  # as is one with all of any of these
    columns: ClassVar[tuple[str, ...]] = ()  # the others that it reads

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


class Api(ABC):
    """The bodies that one API takes and gives, in whichever row or tool's record they stand."""

    name: ClassVar[str]

    @abstractmethod
    def sent(self, response: Object) -> bool:
        """Whether this is one of its responses."""

    @abstractmethod
    def takes(self, body: Object) -> bool:
        """Whether a request is its own. This is asked only if the response does not tell."""

    def describe(self, call: Call, response: Object) -> None:
        """Fill in what the response says of the call."""
        call.answered_by, call.usage = response.get("model"), response.get("usage")
        call.service = response.get("service_tier") or call.service

    def request(self, body: Object) -> Request:
        return read_request(body)

    @abstractmethod
    def replies(self, response: Object) -> list[Object]: ...

    def first_reply(self, response: Object) -> Object | None:
        return next(iter(self.replies(response)), None)


@functools.cache
def all_shapes() -> tuple[Shape, ...]:
    return tuple(kind() for kind in classes_in(shapes, Shape))


@functools.cache
def all_apis() -> tuple[Api, ...]:
    return tuple(kind() for kind in classes_in(shapes, Api))
