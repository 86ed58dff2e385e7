"""This module parses lists and dicts as Python and NumPy print them.

pandas writes them so into a CSV file. Nothing is evaluated, and the time is linear in the text.
`ast.literal_eval` would not do: NumPy puts no commas between items, so it would join strings.
"""

import re
import sys
from typing import Any

_MOST_DEPTH = 100
_TOKEN = re.compile(
    r"""\s*+(?:
        (?P<string>[bu]?(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"))
        | (?P<cut>\.\.\.)
        | (?P<number>[-+]?(?:inf\b|(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?))
        | (?P<name><NA>|[A-Za-z_][\w.]*+\(?)
        | (?P<mark>.|\Z)
    )""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)", re.DOTALL)
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "\\": "\\", "'": "'", '"': '"'}
_CONSTANTS = {
    **dict.fromkeys(("None", "null", "nan", "NaN", "NaT", "<NA>")),
    **dict.fromkeys(("True", "true", "np.True_"), True),
    **dict.fromkeys(("False", "false", "np.False_"), False),
}
# Each of these stands for its first argument.
_WRAPPER = re.compile(r"(array|list|Decimal|Timestamp|np\.(str_|(u?int|float)\d+))\(")
# What follows that argument, such as `dtype=object` or `shape=(2, 0)`, says nothing of the value.
_REST_OF_CALL = re.compile(r"(?:[^()]++|\([^()]*+\))*+\)")


def parse_python(text: str) -> Any:
    """Return the value that Python or NumPy printed as this text. A tuple becomes a list.

    The message of a ValueError lacks its subject, as that of `parse_json` does.
    """
    parser = _Parser(text)
    value = parser.whole_value()
    # NumPy's lists come from Arrow, whose structs give each object the keys of all the others.
    return _without_null_fields(value) if parser.is_from_numpy else value


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._token = self._token_at(0)
        self.is_from_numpy = False

    def whole_value(self) -> Any:
        value = self._value(depth=0)
        self._expect("")
        return value

    def _token_at(self, position: int) -> re.Match[str]:
        token = _TOKEN.match(self._text, position)
        assert token, "any character is a mark, and so is the end"
        return token

    def _take(self, mark: str) -> bool:
        """Move past the next token if it is this mark, and say whether it was."""
        if self._token["mark"] != mark:
            return False
        self._token = self._token_at(self._token.end())
        return True

    def _expect(self, mark: str) -> None:
        if not self._take(mark):
            raise _unexpected(self._token)

    def _value(self, depth: int) -> Any:
        if depth > _MOST_DEPTH:
            raise ValueError("is nested too deeply")
        token = self._token
        self._token = self._token_at(token.end())
        kind = token.lastgroup or ""
        word = token[kind]
        if kind == "string":
            return _string(word)
        if word == "{":
            return self._object(depth + 1)
        if word in ("[", "("):
            return self._items("]" if word == "[" else ")", depth + 1)
        if kind == "number":
            return _number(word)
        if word in _CONSTANTS:
            return _CONSTANTS[word]
        if _WRAPPER.fullmatch(word):
            self.is_from_numpy |= word == "array("
            return self._first_argument(depth + 1)
        if kind == "cut":
            raise ValueError(
                "was cut short when it was written: NumPy puts ... for the middle of a list of "
                "over 1,000 items. Write the data again, as Parquet or JSON Lines"
            )
        raise _unexpected(token)

    def _object(self, depth: int) -> dict[str, Any]:
        fields = {}
        while not self._take("}"):
            key = self._value(depth)
            self._expect(":")
            fields[str(key)] = self._value(depth)
            if self._token["mark"] != "}":
                self._expect(",")
        return fields

    def _items(self, closing: str, depth: int) -> list[Any]:
        items = []
        while not self._take(closing):
            items.append(self._value(depth))
            if self._take(",") or self._token["mark"] == closing:
                continue
            if not self._token[0][:1].isspace():
                raise _unexpected(self._token)
            self.is_from_numpy = True
        return items

    def _first_argument(self, depth: int) -> Any:
        value = self._value(depth)
        rest = _REST_OF_CALL.match(self._text, self._token.start())
        if not rest or self._token["mark"] not in (",", ")"):
            raise _unexpected(self._token)
        self._token = self._token_at(rest.end())
        return value


def _unexpected(token: re.Match[str]) -> ValueError:
    start = token.start(token.lastgroup or 0)
    fault = "it ends too soon" if start == len(token.string) else f"at character {start + 1}"
    return ValueError(f"is neither JSON nor a value as Python prints it ({fault})")


def _number(word: str) -> int | float:
    if not word.lstrip("+-").isdecimal():
        return float(word)
    try:
        return int(word)
    except ValueError:  # Python limits the digits of a number.
        raise ValueError("has a number that is too long") from None


def _string(word: str) -> str | bytes:
    text = word.lstrip("bu")[1:-1]
    if "\\" in text:
        text = _ESCAPE.sub(_unescaped, text)
        # As in JSON, half a surrogate pair becomes U+FFFD, so that the text can be encoded.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.encode("latin-1", "replace") if word[0] == "b" else text


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) == 1:
        return _ESCAPED.get(code, escape[0])
    number = int(code[1:], 16)
    return chr(number) if number <= sys.maxunicode else escape[0]


def _without_null_fields(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_null_fields, value))
    if isinstance(value, dict):
        return {key: _without_null_fields(item) for key, item in value.items() if item is not None}
    return value
