"""An `Api` describes the events of its streams in these terms, which are the same for all."""

import enum
from typing import Any, NamedTuple


class Stage(enum.Enum):
    OPENS = enum.auto()
    GOES_ON = enum.auto()
    FINISHES = enum.auto()  # The model has stopped, but usage may still follow.
    CLOSES = enum.auto()  # Nothing follows.


ALL_CHOICES = -1


class Step(NamedTuple):
    """A step says where an event stands in its stream."""

    stage: Stage
    stream_id: Any = None  # if the event has one
    choice: int = ALL_CHOICES  # of a response that has several, each of which finishes by itself
    has_output: bool = False  # so it cannot follow the finish of its choice
    usage: Any = None
    is_response: bool = False  # with no event before it, it is a whole response

    def is_final(self) -> bool:
        return self.stage in (Stage.FINISHES, Stage.CLOSES)


class EventSign(NamedTuple):
    """A sign tells by an object's fields alone that it may be an event."""

    has: tuple[str, ...]
    lacks: tuple[str, ...] = ()
    starts_of_type: tuple[str, ...] = ()  # if any are given, the first of `has` starts with one
    # A log of whole responses has such objects too. So it counts only in a file with other events.
    is_doubtful: bool = False
