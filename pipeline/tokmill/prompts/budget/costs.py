"""This module lists all that a template may call, each with its *cost*.

A cost pays the meter before the call is made. So a call's time is within a small factor of what was
paid, and so is the size of its result. What has no cost here cannot be called.
"""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from typing import Any

from jinja2.sandbox import MAX_RANGE

from tokmill.prompts.budget.formats import pay_for_braces, pay_for_percent
from tokmill.prompts.budget.limits import OverLimit
from tokmill.prompts.budget.meter import Meter, PaidItems
from tokmill.prompts.budget.sizes import ITEM_SIZE, LARGEST_SMALL_INTEGER

Keywords = dict[str, Any]
# This takes the positional arguments, which start with a filter's value or a method's object. It
# may replace an iterator among them by something that has the same items.
Cost = Callable[[Meter, list[Any], Keywords], None]

STEPS_OF_A_CALL = 10
_STEPS_OF_AN_ITEM = 4
_PAIRS_IN_A_STEP = 16  # of items that are compared or copied in C
_PAIRS_OF_CHARACTERS_IN_A_STEP = 1024
_CHARACTERS_COMPARED_AT_ONCE = 16
_MOST_CHARACTERS_OF_A_TIME_FIELD = 512
_STEPS_OF_A_RANDOM_WORD = 16
_PLAIN_CODEC = re.compile(r"(?i)utf.?(8|16|32)|ascii|latin.?1|unicode.escape")


def _argument(values: list[Any], keywords: Keywords, index: int, name: str, default: Any) -> Any:
    return values[index] if index < len(values) else keywords.get(name, default)


def _amount(value: Any) -> int:
    """Return how many characters or items an argument asks for: a number, or a text's length."""
    if issubclass(type(value), str | bytes):
        return len(value)
    return abs(value) if isinstance(value, int) else 0


def _length(value: Any) -> int:
    return len(value) if isinstance(value, Sized) else 0


def _nothing(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The call takes the same time for any arguments."""


def _one_pass(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    for value in values:
        meter.read(value)
    if keywords:
        meter.read(keywords)


def _arguments_only(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values[1:], keywords)


def _key_only(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    if len(values) > 1:
        meter.read(values[1])


def _each_character(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """Python's own code goes through the text."""
    _arguments_only(meter, values, keywords)
    meter.spend(2 * meter.size_of(values[0]).characters)


def _each_pair_of_characters(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The call may take quadratic time, and may write its arguments after any character."""
    size = meter.size_of(values[0])
    meter.spend(size.characters * (size.depth + 4))
    meter.spend(size.characters**2 // _PAIRS_OF_CHARACTERS_IN_A_STEP)
    texts = [value for value in (*values[1:], *keywords.values()) if isinstance(value, str)]
    meter.reserve(size.characters * (1 + sum(map(len, texts))))


def _each_item(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The call takes the items one by one, and may look up a path such as `a.b` in each."""
    steps = _STEPS_OF_AN_ITEM
    characters = 0
    for argument in (*values[1:], *keywords.values()):
        steps += 1
        if type(argument) is str:
            characters += len(argument)
            steps += _STEPS_OF_AN_ITEM * (argument.count(".") + argument.count(","))
        else:
            characters += meter.size_of(argument).characters
            if issubclass(type(argument), str):
                steps += _STEPS_OF_AN_ITEM * len(argument)
    if isinstance(values[0], Iterator):
        values[0] = PaidItems(meter, values[0], steps, characters)
    else:
        count = _length(values[0])
        meter.spend(steps * (count + 1), characters * (count + 1))


def _all_items(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The call goes through the whole of each item, as comparing or printing it does."""
    _each_item(meter, values, keywords)
    if isinstance(values[0], Iterator):
        values[0] = list(values[0])
    meter.read(values[0])


def _each_pair_of_items(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """A sum of lists takes quadratic time, and so does a set of numbers whose hashes are equal."""
    _all_items(meter, values, keywords)
    meter.spend(_length(values[0]) * meter.size_of(values).items // _PAIRS_IN_A_STEP)


def _new_mapping(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    if values and type(values[0]) is dict:
        meter.spend(len(values[0]))
    elif values:
        _each_pair_of_items(meter, values, {})


def _sorted_mapping(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    is_by_key = _argument(values, keywords, 2, "by", "key") == "key"
    if is_by_key and type(values[0]) is dict:
        _all_items(meter, [list(values[0])], {})
    else:
        _all_items(meter, values, keywords)


def _search(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """At each place in the text, the call may go through the whole of its argument."""
    _one_pass(meter, values, keywords)
    for argument in (*values[1:], *keywords.values()):
        if _is_real_text(argument) and len(argument) >= _CHARACTERS_COMPARED_AT_ONCE:
            passes = len(argument) // _CHARACTERS_COMPARED_AT_ONCE
            meter.spend(0, passes * meter.size_of(values[0]).characters)


def _is_real_text(value: Any) -> bool:
    """A stencil's blank is not: it has no length."""
    return issubclass(type(value), str | bytes)


def _padding(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    meter.reserve(_amount(_argument(values, keywords, 1, "width", 80)))


def _tabs(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    width = _amount(_argument(values, keywords, 1, "tabsize", 8))
    meter.reserve(width * ascii(values[0]).count(r"\t"))


def _indent(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    lines = len(str(values[0]).splitlines()) + 1
    meter.spend(lines)
    meter.reserve(lines * _amount(_argument(values, keywords, 1, "width", 4)))


def _replacing(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    text = values[0]
    old = _argument(values, keywords, 1, "old", "")
    new = _argument(values, keywords, 2, "new", "")
    if type(text) is str and type(old) is str:
        places = text.count(old)
    else:
        places = meter.size_of(text).characters
    meter.reserve(places * len(str(new)))


def _join_filter(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _all_items(meter, values, keywords)
    separator = _argument(values, keywords, 1, "d", "")
    meter.reserve(_length(values[0]) * len(str(separator)))


def _join_method(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    if len(values) == 2:
        as_for_filter = [values[1], values[0]]
        _join_filter(meter, as_for_filter, {})
        values[1] = as_for_filter[0]


def _grouping(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """An argument says how many groups there are, or to what length each is filled."""
    count = max(map(_amount, (*values[1:], *keywords.values())), default=0)
    meter.spend(count)
    meter.reserve(count * ITEM_SIZE)
    _each_item(meter, values, keywords)


def _json(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    has_layout = len(values) > 2 or not keywords.keys().isdisjoint(("indent", "separators"))
    if not has_layout:
        if not meter.is_given_tool(values[0]):
            meter.read(values[0])
        return
    size = meter.size_of(values[0])
    _arguments_only(meter, values, keywords)
    indent = _argument(values, keywords, 2, "indent", None)
    if indent is not None:  # Then each piece is handed up through all the levels, in Python.
        meter.spend(size.items * size.depth)
        meter.reserve(size.items * size.depth * _amount(indent))
    if separators := keywords.get("separators"):
        keywords["separators"] = tuple(separators)
        meter.reserve(size.items * sum(map(_amount, keywords["separators"])))


def _rounding(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    digits = _amount(_argument(values, keywords, 1, "precision", 0))
    meter.reserve_bits(4 * digits)
    meter.spend(digits)
    if not isinstance(values[0], int | float):  # It is multiplied by a power of ten.
        meter.reserve(_length(values[0]) * ITEM_SIZE * 10**digits)


def _coding(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    if not _PLAIN_CODEC.fullmatch(str(_argument(values, keywords, 1, "encoding", "utf-8"))):
        meter.spend(len(values[0]) ** 2)


def _time_format(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    size = meter.size_of([values, keywords])
    meter.reserve(size.characters * _MOST_CHARACTERS_OF_A_TIME_FIELD)


def _random_words(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    paragraphs = _amount(_argument(values, keywords, 0, "n", 5))
    words = _amount(_argument(values, keywords, 3, "max", 100))
    meter.spend(paragraphs * (words + 1) * _STEPS_OF_A_RANDOM_WORD)


def _range(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """Jinja refuses a long range. That is the row's fault only if it is no longer than the row."""
    _one_pass(meter, values, keywords)
    numbers = range(*values)
    if numbers[MAX_RANGE:] and numbers[meter.input_size().characters :]:
        raise OverLimit(f"asked for a range of more than {MAX_RANGE:,} numbers")


def _format_filter(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    layout = str(meter.read(values[0]))
    pay_for_percent(meter, layout, keywords or tuple(values[1:]))


def _format_method(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    pay_for_braces(meter, values[0], values[1:], keywords)


def _format_map_method(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    if len(values) == 2:
        pay_for_braces(meter, values[0], (), values[1])


def _remainder(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The `%` of a text formats it, even in a test such as `odd`."""
    _one_pass(meter, values, keywords)
    if _is_real_text(values[0]):
        pay_for_percent(meter, values[0], _argument(values, keywords, 1, "num", 2))


def _product(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    for repeated, times in (values, reversed(values)):
        if isinstance(times, int) and isinstance(repeated, Sequence):
            item_size = 1 if _is_real_text(repeated) else ITEM_SIZE
            meter.reserve(len(repeated) * item_size * max(times, 0))
            return
    _one_pass(meter, values, keywords)


def _power(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    _one_pass(meter, values, keywords)
    base, exponent = values
    if isinstance(base, int) and isinstance(exponent, int):
        bits = max(base.bit_length() - 1, 0) * max(exponent, 0)
        meter.reserve_bits(bits)
        meter.spend(bits // _STEPS_OF_AN_ITEM)


def _difference(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The keys of a mapping can be subtracted, as a set."""
    for index, value in enumerate(values):
        if isinstance(value, Iterator):
            values[index] = list(value)
    size = meter.size_of(values)
    meter.spend(size.items**2 // _PAIRS_IN_A_STEP)


def _membership(meter: Meter, values: list[Any], keywords: Keywords) -> None:
    """The item is compared with each of the container's, which takes at most its own size."""
    if len(values) < 2 and "seq" in keywords:
        values.append(keywords.pop("seq"))
    if len(values) != 2:
        return
    item, container = values
    size = meter.size_of(item)
    if isinstance(container, Iterator):
        values[1] = PaidItems(meter, container, size.items, size.characters)
    elif isinstance(container, str | bytes):
        meter.read(container)
    elif not isinstance(container, Mapping):
        count = _length(container)
        meter.spend(count * size.items // _STEPS_OF_AN_ITEM, count * size.characters)


def _by_name(names_by_cost: dict[Cost, str]) -> dict[str, Cost]:
    return {name: cost for cost, names in names_by_cost.items() for name in names.split()}


# These take the same time for any value, so they run as they are.
FREE_FILTERS = frozenset({"count", "d", "default", "first", "last", "length", "random"})
FREE_TESTS = frozenset(
    "boolean callable defined escaped false float integer iterable mapping none number "  # noqa: SIM905
    "sameas sequence string true undefined".split()
)
FILTERS = _by_name(
    {
        _arguments_only: "attr",
        _one_pass: "abs capitalize e escape filesizeformat float forceescape int lower safe string "
        "truncate upper",
        _search: "trim",
        _each_character: "title urlencode wordcount xmlattr",
        _each_pair_of_characters: "pprint striptags wordwrap",
        _each_item: "items list map reject rejectattr reverse select selectattr",
        _all_items: "groupby max min sort",
        _each_pair_of_items: "sum unique",
        _sorted_mapping: "dictsort",
        _grouping: "batch slice",
        _padding: "center",
        _indent: "indent",
        _replacing: "replace",
        _join_filter: "join",
        _json: "tojson",
        _rounding: "round",
        _format_filter: "format",
    }
)
TESTS = _by_name(
    {
        _one_pass: "!= < <= == > >= eq equalto filter ge greaterthan gt le lessthan lower lt ne "
        "test upper",
        _remainder: "divisibleby even odd",
        _membership: "in",
    }
)
METHODS = _by_name(
    {
        _nothing: "copy cycle items keys next reset values",
        _key_only: "get",
        _arguments_only: "changed endswith startswith",
        _one_pass: "bit_length capitalize casefold count find index is_integer isalnum isalpha "
        "isascii isdecimal isdigit isidentifier islower isnumeric isoformat isprintable isspace "
        "istitle isupper lower partition removeprefix removesuffix split splitlines swapcase title "
        "upper",
        _search: "lstrip rfind rindex rpartition rsplit rstrip strip",
        _padding: "center ljust rjust zfill",
        _tabs: "expandtabs",
        _replacing: "replace",
        _join_method: "join",
        _coding: "decode encode",
        _time_format: "strftime",
        _format_method: "format",
        _format_map_method: "format_map",
    }
)
FUNCTIONS = _by_name(
    {
        _nothing: "cycler joiner",
        _one_pass: "raise_exception",
        _new_mapping: "dict namespace",
        _time_format: "strftime_now",
        _random_words: "lipsum",
        _range: "range",
    }
)
_OPERATORS: dict[str, tuple[Callable[[Any, Any], Any], Cost]] = {
    "-": (operator.sub, _difference),
    "*": (operator.mul, _product),
    "/": (operator.truediv, _one_pass),
    "//": (operator.floordiv, _one_pass),
    "%": (operator.mod, _remainder),
    "**": (operator.pow, _power),
}


def operate(meter: Meter, symbol: str, left: Any, right: Any) -> Any:
    """Pay for an arithmetic operator other than `+`, and return its result."""
    function, cost = _OPERATORS[symbol]
    is_of_integers = type(left) is int and type(right) is int
    if is_of_integers and symbol != "**" and abs(left) + abs(right) < LARGEST_SMALL_INTEGER:
        return function(left, right)
    values = [left, right]
    meter.spend(STEPS_OF_A_CALL)
    cost(meter, values, {})
    return meter.made(function(*values))


def is_in(meter: Meter, item: Any, container: Any) -> bool:
    """Pay for `item in container`, and return its result."""
    if type(item) is str:
        if type(container) is str:
            return item in meter.read(container)
        if type(container) is dict:
            return meter.read(item) in container
        if type(container) is list:
            meter.spend(len(container) // _STEPS_OF_AN_ITEM, len(container) * len(item))
            return item in container
    values = [item, container]
    meter.spend(STEPS_OF_A_CALL)
    _membership(meter, values, {})
    return item in values[1]
