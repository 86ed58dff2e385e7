"""A *stencil* is what a template writes around the texts of messages.

It is found once for each outline, and filling it in is much quicker than running Jinja.

To find it, the template is run on *blanks* in place of the texts. A blank can be joined to other
text, stripped and printed, and the stencil records each such step. A blank can also be asked a
question whose answer is usually no, such as whether it contains `</think>`. It says no, and the
stencil records that assumption. The stencil then serves only the texts for which every assumption
holds. A template that inspects a blank in any other way has no stencil.

A stencil's values are kept in one list, and a *slot* is an index into it. The messages' texts come
first, and then the result of each step. The constants come last. Their slots are negative, since
the number of steps is not known until tracing ends.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from tokmill.prompts.budget.limits import LEAST_LIMITS
from tokmill.prompts.sandbox import Join, OutputPieces, TemplateOutput

_Function = Callable[[Any, Any], Any]
# An operation is a function and the slots of its two arguments. Each row unpacks all of them, and
# a plain tuple unpacks faster than a named one.
_Operation = tuple[_Function, int, int]

# A template that needs more than these is left to Jinja, where it has a budget.
_MAX_SLOTS = 20_000
_MAX_SLOTS_IN_BLANKS = 1_000_000


class _BlankInspected(BaseException):
    """This is not an Exception, since some of Jinja's tests would catch that."""


class Stencil:
    def __init__(self, text_count: int) -> None:
        self._text_count = text_count
        self._constants: list[str | None] = []
        self._steps: list[_Operation] = []
        self._assumed_false: dict[_Operation, None] = {}  # a set that keeps its order
        self._output_slots: list[int] = []
        # These two are as in OutputPieces, with offsets that count output slots.
        self._iterations: list[tuple[Any, int]] = []
        self._generation_bounds: list[int] = []
        self._slots_in_blanks = 0
        self._longest_text = 0  # that the stencil serves
        self.print_count = 0  # the texts that blanks were turned into, less those joined again

    @classmethod
    def trace(
        cls, text_count: int, run_template: Callable[[list[Any], Join], OutputPieces]
    ) -> "Stencil | None":
        """Return a template's stencil, if it has one.

        `run_template` takes the texts, and the function with which the template is to join text.
        """
        stencil = cls(text_count)
        blanks = [_Blank(stencil, (slot,)) for slot in range(text_count)]
        try:
            stencil._record_output(run_template(blanks, stencil._join))
        except (_BlankInspected, ValueError):
            return None
        # Filling has no meter, so it serves only texts for which it stays within any budget.
        fixed_size = stencil._size_for(text_length=0)
        copies = stencil._size_for(text_length=1) - fixed_size
        stencil._longest_text = (LEAST_LIMITS.size - fixed_size) // max(copies, 1)
        return stencil

    def _join(self, texts: Iterable[str]) -> Any:
        """Join what a macro, a block or `~` has gathered. If a blank is in it, so is the result."""
        pieces = list(texts)
        prints = sum(type(piece) is _PrintedBlank for piece in pieces)
        if not prints:
            return "".join(pieces)
        self.print_count -= prints
        slots: list[int] = []
        for piece in pieces:
            slots += self._slots_of_piece(piece)
            _check_slots(len(slots))
        return _Blank(self, tuple(slots))

    def _slots_of_piece(self, piece: str) -> tuple[int, ...]:
        if type(piece) is _PrintedBlank:
            return piece.slots
        return (self.add_constant(piece),)

    def _size_for(self, text_length: int) -> int:
        """Return the most characters that filling in texts of this length can make."""
        sizes = [text_length] * self._text_count + [0] * len(self._steps)
        sizes += [len(constant or "") for constant in self._constants]
        made = 0
        for slot, (_, first, second) in enumerate(self._steps, self._text_count):
            sizes[slot] = sizes[first] + sizes[second]
            made += sizes[slot]
        return made + sum(sizes[slot] for slot in self._output_slots)

    def fill(self, texts: Sequence[str]) -> TemplateOutput | None:
        """Return the template's output for these texts, or None if they break an assumption."""
        if texts and max(map(len, texts)) > self._longest_text:
            return None
        # Each step only stands in for its result, until the loop replaces it.
        values: list[Any] = [*texts, *self._steps, *self._constants]
        for slot, (function, first, second) in enumerate(self._steps, len(texts)):
            values[slot] = function(values[first], values[second])
        for test, first, second in self._assumed_false:
            if test(values[first], values[second]):
                return None
        pieces = list(map(values.__getitem__, self._output_slots))
        return OutputPieces(pieces, self._iterations, self._generation_bounds).joined()

    def strips_only_space(self) -> bool:
        """Tell whether each text that reaches the output loses no more than white space."""
        for function, _, characters_slot in self._steps:
            if function is operator.add:
                continue
            if characters_slot >= 0 or (self._constants[characters_slot] or "").strip():
                return False
        return True

    def count_blank(self, slots: tuple[int, ...]) -> None:
        """Give up tracing if the blanks grow without end, which the meter cannot see."""
        self._slots_in_blanks += len(slots)
        if self._slots_in_blanks > _MAX_SLOTS_IN_BLANKS:
            raise _BlankInspected

    def add_constant(self, value: str | None) -> int:
        """Record a constant, and return its slot."""
        _check_slots(len(self._constants))
        self._constants.insert(0, value)
        return -len(self._constants)

    def add_step(self, function: _Function, first: int, second: int) -> int:
        """Record a function of the values in two slots, and return the slot of its result."""
        _check_slots(len(self._steps))
        self._steps.append((function, first, second))
        return self._text_count + len(self._steps) - 1

    def assume_false(self, test: _Function, first: int, second: int) -> None:
        """Record that a test of the values in two slots must fail, for the stencil to be used."""
        _check_slots(len(self._assumed_false))
        self._assumed_false[test, first, second] = None

    def _record_output(self, output: OutputPieces) -> None:
        # A printed blank that is not in the output went into a value, which the template may have
        # inspected unseen.
        prints_in_output = sum(type(piece) is _PrintedBlank for piece in output.texts)
        if prints_in_output != self.print_count:
            raise _BlankInspected
        slots_before_piece = [0]
        for piece in output.texts:
            self._output_slots += self._slots_of_piece(piece)
            _check_slots(len(self._output_slots))
            slots_before_piece.append(len(self._output_slots))
        self._iterations = [(item, slots_before_piece[index]) for item, index in output.iterations]
        self._generation_bounds = [slots_before_piece[index] for index in output.generation_bounds]


def _check_slots(count: int) -> None:
    if count > _MAX_SLOTS:
        raise _BlankInspected


class _PrintedBlank(str):
    """This is the text that a blank prints as.

    Any operation on a subclass of `str` gives a plain `str`. So a piece of output that still has
    this type is known to be unchanged.
    """

    slots: tuple[int, ...]


class _Blank:
    """A blank stands for the values in some slots, joined.

    It passes `isinstance(blank, str)`, so Python code takes it for text. Code in C refuses it.
    """

    __class__ = property(lambda _: str)

    def __init__(self, stencil: Stencil, slots: tuple[int, ...]) -> None:
        stencil.count_blank(slots)
        self._stencil = stencil
        self._slots = slots

    def _slots_of(self, text: Any) -> tuple[int, ...]:
        """Return the slots of a blank, or a new slot for real text."""
        if type(text) is _Blank:
            return text._slots
        if type(text) is str:
            return (self._stencil.add_constant(text),)
        raise _BlankInspected

    def _single_slot_of(self, text: Any) -> int:
        """Return a slot that holds the whole of a blank, or of real text."""
        joined, *rest = self._slots_of(text)
        for slot in rest:
            joined = self._stencil.add_step(operator.add, joined, slot)
        return joined

    def _strip_with(self, strip: _Function, characters: Any) -> "_Blank":
        if characters is None:
            characters_slot = self._stencil.add_constant(None)
        else:
            characters_slot = self._single_slot_of(characters)
        stripped = self._stencil.add_step(strip, self._single_slot_of(self), characters_slot)
        return _Blank(self._stencil, (stripped,))

    def _answer_no(self, test: _Function, other: Any) -> bool:
        self._stencil.assume_false(test, self._single_slot_of(self), self._single_slot_of(other))
        return False

    def __add__(self, other: Any) -> "_Blank":
        return _Blank(self._stencil, self._slots + self._slots_of(other))

    def __radd__(self, other: Any) -> "_Blank":
        return _Blank(self._stencil, self._slots_of(other) + self._slots)

    def strip(self, characters: Any = None, /) -> "_Blank":
        return self._strip_with(str.strip, characters)

    def lstrip(self, characters: Any = None, /) -> "_Blank":
        return self._strip_with(str.lstrip, characters)

    def rstrip(self, characters: Any = None, /) -> "_Blank":
        return self._strip_with(str.rstrip, characters)

    def split(self, separator: Any = None, most: Any = -1, /) -> list["_Blank"]:
        if type(most) is not int:
            raise _BlankInspected
        self._answer_no(operator.contains, separator)
        return [self]

    def replace(self, old: Any, new: Any, /) -> "_Blank":
        if type(new) is not str:
            raise _BlankInspected
        self._answer_no(operator.contains, old)
        return self

    def startswith(self, other: Any, /) -> bool:
        return self._answer_no(str.startswith, other)

    def endswith(self, other: Any, /) -> bool:
        return self._answer_no(str.endswith, other)

    def __contains__(self, other: Any) -> bool:
        return self._answer_no(operator.contains, other)

    def __eq__(self, other: Any) -> bool:
        if other is self:
            return True
        if not isinstance(other, str):
            return False
        return self._answer_no(operator.eq, other)

    def __bool__(self) -> bool:
        is_empty = self._answer_no(operator.eq, "")
        return not is_empty

    def __str__(self) -> str:
        printed = _PrintedBlank("?")
        printed.slots = self._slots
        self._stencil.print_count += 1
        return printed

    def _refuse(self, *_: Any) -> NoReturn:
        raise _BlankInspected

    # Without these, Python would answer for a blank, or raise an error that Jinja catches.
    __getattr__ = _refuse
    __getitem__ = _refuse
    __iter__ = _refuse
    __len__ = _refuse
    __hash__ = _refuse
    __repr__ = _refuse
    __format__ = _refuse
    __int__ = _refuse
    __float__ = _refuse
    __index__ = _refuse
