"""These twins read JSON text by recursion and regular expressions, one value at a time.

A span is a pair of offsets, as in a slice.
"""

import re
from typing import NamedTuple

BOM = b"\xef\xbb\xbf"
SPACE = re.compile(rb"[ \t\n\r]*")
STRING = re.compile(rb'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
NUMBER = re.compile(rb"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
LITERAL = re.compile(rb"null|true|false|NaN|-?Infinity")
ESCAPE = re.compile(r"\\(?:u(....)|(.))")
SHORT_ESCAPES = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))
COUNT = re.compile(rb"[0-9]{1,18}")

# Python may refuse to build a value that is deeper than this, or has a longer number.
PLAIN_DEPTH = 200
PLAIN_DIGITS = 1000


class Invalid(Exception):
    pass


class Member(NamedTuple):
    """A member is an entry of an object, or an item of a list."""

    key: tuple[int, int] | None  # the span inside its quotes
    value: tuple[int, int]


class Value(NamedTuple):
    start: int
    end: int
    members: list[Member]
    is_extreme: bool


def after_space(text, at):
    return SPACE.match(text, at).end()


def checked(text):
    """Return the one value that the text holds, after any BOM, or None if it is not JSON."""
    start = len(BOM) if text.startswith(BOM) else 0
    try:
        value = value_at(text, after_space(text, start), depth=0)
    except Invalid:
        return None
    return value if after_space(text, value.end) == len(text) else None


def value_at(text, at, depth):
    """Read the value that starts at `at`, inside `depth` objects and lists."""
    if text.startswith((b"{", b"["), at):
        return container_at(text, at, depth)
    if match := NUMBER.match(text, at):
        return Value(at, match.end(), [], is_extreme=len(match[0]) > PLAIN_DIGITS)
    if match := STRING.match(text, at) or LITERAL.match(text, at):
        return Value(at, match.end(), [], is_extreme=False)
    raise Invalid


def container_at(text, start, depth):
    is_object = text.startswith(b"{", start)
    closer = b"}" if is_object else b"]"
    members = []
    is_extreme = False
    at = after_space(text, start + 1)
    while not text.startswith(closer, at):
        if members:
            at = after_sign(text, at, b",")
        key = None
        if is_object:
            match = STRING.match(text, at)
            if not match:
                raise Invalid
            key = (match.start() + 1, match.end() - 1)
            at = after_sign(text, match.end(), b":")
        value = value_at(text, at, depth + 1)
        members.append(Member(key, (value.start, value.end)))
        if value.is_extreme or depth + 1 > PLAIN_DEPTH:
            is_extreme = True
        at = after_space(text, value.end)
    return Value(start, at + 1, members, is_extreme)


def after_sign(text, at, sign):
    """Pass a comma or a colon that must come next, and the space around it."""
    at = after_space(text, at)
    if not text.startswith(sign, at):
        raise Invalid
    return after_space(text, at + 1)


def unescape(inside):
    """Return the text of a valid string, given what is between its quotes."""

    def character(escape):
        code, letter = escape.groups()
        return chr(int(code, 16)) if code else SHORT_ESCAPES[letter]

    with_surrogates = ESCAPE.sub(character, inside.decode())
    # This joins each pair of surrogates, and makes U+FFFD of one that is alone.
    return with_surrogates.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def entries(text):
    """Return each key of an object with the text of its value, in order. Others have none."""
    return [
        (unescape(text[slice(*member.key)]), text[slice(*member.value)])
        for member in checked(text).members
        if member.key
    ]


def find_key(text, key):
    """Return the text of an object's last value for a key, or None."""
    return dict(entries(text)).get(key)


def write_objects(keys, rows):
    """Return an object for each row, with a comma after it. An empty value is left out."""
    written = b""
    for values in rows:
        members = [key + value for key, value in zip(keys, values, strict=True) if value]
        written += b"{" + b",".join(members) + b"},"
    return written


def read_count(text):
    """Return the number that up to 18 digits spell, with or without ".0", or None."""
    digits = text.removesuffix(b".0")
    return int(digits) if COUNT.fullmatch(digits) else None


def read_count_list(text):
    """Return the items of a valid list if each is up to 18 digits, or None."""
    items = [text[slice(*member.value)] for member in checked(text).members]
    if not all(COUNT.fullmatch(item) for item in items):
        return None
    return [int(item) for item in items]
