"""What a template writes around the texts of plain messages, found once for each order of roles.

The template is run on blanks in place of the texts. A blank can be joined to other text, stripped
and printed. Asked anything else that has a usual answer, such as whether it holds `</think>`, it
gives that answer and notes the question. A stencil then serves just the texts for which all those
answers are true. A template that looks at a blank in any other way has no stencil.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from tokmill.prompts.sandbox import Pieces, Written

# A function of two values. A value is known by its place: the texts, then the constants, from the
# end, and between them what steps have made.
_Step = tuple[Callable[[Any, Any], Any], int, int]


class _LookedAt(BaseException):
    """Not an Exception, which some of Jinja's tests would catch."""


class Stencil:
    def __init__(self, messages: int) -> None:
        self._messages, self._constants, self.prints = messages, list[str | None](), 0
        self._steps: list[_Step] = []
        self._denials: list[_Step] = []  # each must be false
        self._order: list[int] = []
        self._rounds: list[tuple[Any, int]] = []
        self._generated: list[int] = []

    @classmethod
    def traced(cls, messages: int, run: Callable[[list[Any]], Pieces]) -> "Stencil | None":
        """`run` takes a text for each message."""
        stencil = cls(messages)
        with contextlib.suppress(_LookedAt, ValueError):
            pieces = run([_Blank(stencil, (place,)) for place in range(messages)])
            # Any other print went into a value, which the template may have looked at.
            if stencil.prints == sum(type(piece) is _Printed for piece in pieces.texts):
                stencil._lay_out(pieces)
                return stencil
        return None

    def filled(self, texts: Sequence[str]) -> Written | None:
        """None if the template would take another way for these texts."""
        values: list[Any] = [*texts, *self._steps, *self._constants]
        for place, (step, first, second) in enumerate(self._steps, len(texts)):
            values[place] = step(values[first], values[second])
        for test, first, second in self._denials:
            if test(values[first], values[second]):
                return None
        pieces = list(map(values.__getitem__, self._order))
        return Pieces(pieces, self._rounds, self._generated).joined()

    def constant(self, value: str | None) -> int:
        self._constants.insert(0, value)
        return -len(self._constants)

    def made(self, *step: Any) -> int:
        self._steps.append(step)
        return self._messages + len(self._steps) - 1

    def denied(self, *test: Any) -> bool:
        if test not in self._denials:
            self._denials.append(test)
        return False

    def _lay_out(self, pieces: Pieces) -> None:
        laid = [0]
        for piece in pieces.texts:
            self._order += piece.values if type(piece) is _Printed else [self.constant(piece)]
            laid.append(len(self._order))
        self._rounds = [(item, laid[done]) for item, done in pieces.rounds]
        self._generated = [laid[done] for done in pieces.generated]


class _Printed(str):
    """Whatever Python makes of a subclass of `str` is a plain copy, so this is seen untouched."""

    values: tuple[int, ...]


class _Blank:
    """Some values, joined. It passes for a `str` in Python's code, and C's refuses it."""

    __class__ = property(lambda _: str)

    def __init__(self, stencil: Stencil, values: tuple[int, ...]) -> None:
        self._stencil, self._values = stencil, values

    def _values_of(self, other: Any) -> tuple[int, ...]:
        if type(other) is _Blank:
            return other._values
        return (self._stencil.constant(other),) if type(other) is str else self._refuse()

    def _whole(self, other: Any) -> int:
        """As one value."""
        first, *rest = self._values_of(other)
        for value in rest:
            first = self._stencil.made(operator.add, first, value)
        return first

    def _stripped(self, strip: Callable[..., str], characters: Any) -> "_Blank":
        given = self._stencil.constant(None) if characters is None else self._whole(characters)
        return _Blank(self._stencil, (self._stencil.made(strip, self._whole(self), given),))

    def _deny(self, test: Callable[[str, str], bool], other: Any) -> bool:
        return self._stencil.denied(test, self._whole(self), self._whole(other))

    def __add__(self, other: Any) -> "_Blank":
        return _Blank(self._stencil, self._values + self._values_of(other))

    def __radd__(self, other: Any) -> "_Blank":
        return _Blank(self._stencil, self._values_of(other) + self._values)

    def strip(self, characters: Any = None, /) -> "_Blank":
        return self._stripped(str.strip, characters)

    def lstrip(self, characters: Any = None, /) -> "_Blank":
        return self._stripped(str.lstrip, characters)

    def rstrip(self, characters: Any = None, /) -> "_Blank":
        return self._stripped(str.rstrip, characters)

    def startswith(self, other: Any, /) -> bool:
        return self._deny(str.startswith, other)

    def endswith(self, other: Any, /) -> bool:
        return self._deny(str.endswith, other)

    def __contains__(self, other: Any) -> bool:
        return self._deny(operator.contains, other)

    def __eq__(self, other: Any) -> bool:
        return other is self or (isinstance(other, str) and self._deny(operator.eq, other))

    def __bool__(self) -> bool:
        return not self._deny(operator.eq, "")

    def __str__(self) -> str:
        printed = _Printed("?")
        printed.values = self._values
        self._stencil.prints += 1
        return printed

    def _refuse(self, *_: Any) -> NoReturn:
        raise _LookedAt

    # Without these, Python would answer for a blank, or raise an error that Jinja catches.
    __getattr__ = __getitem__ = __iter__ = __len__ = __hash__ = __repr__ = __format__ = _refuse
    __int__ = __float__ = __index__ = _refuse
