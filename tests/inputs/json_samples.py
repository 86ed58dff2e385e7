"""These functions write random JSON text, with spellings that `json.dumps` never chooses."""

SPACES = [b"", b"", b"", b" ", b"\n", b"\t\r\n "]
SCALARS = [
    *(b"null", b"true", b"false", b"NaN", b"Infinity", b"-Infinity"),
    *(b"0", b"-0", b"12", b"-3.25", b"1e5", b"0.5E-10", b"2e+3"),
]
STRING_PARTS = [
    *(b"a", b" ", b"/", b"u", b",", b"[", b"]", b"{", b"}", b"\x7f", "é語😀".encode()),
    *(rb"\"", rb"\\", rb"\/", rb"\b", rb"\f", rb"\n", rb"\r", rb"\t"),
    *(rb"\u0000", rb"\u007F", rb"\u0080", rb"\u07ff", rb"\u0800", rb"\uFFFF"),
    *(rb"\ud83d", rb"\ude00", rb"\ud83d\ude00", rb"\uD800\uDC00", rb"\udbff\udfff"),
]
# Several of these are one key, spelt in different ways.
KEYS = [
    *(b'""', b'"a"', rb'"\u0061"', b'"ab"', rb'"a\u0062"', b'"ac"', b'"a/b"', rb'"a\/b"', b'"a-b"'),
    *('"é"'.encode(), rb'"\u00e9"', '"😀"'.encode(), rb'"\ud83d\ude00"'),
]
EDITS = [b"", *(bytes([byte]) for byte in b'{}[]",:\\u0-+.eE1 \n\t\x0c\x00\xffa')]


def random_string(rng):
    parts = rng.choices(STRING_PARTS, k=rng.randrange(6))
    if rng.random() < 0.3:  # this moves the later parts across the edge of a 64-byte block
        parts.insert(rng.randint(0, len(parts)), b"x" * rng.randint(50, 130))
    return b'"' + b"".join(parts) + b'"'


def random_json(rng, depth=3):
    """Return a valid value with random space around it, nested no deeper than `depth`."""
    kind = rng.choice(["object", "object", "list", "string", "scalar"])
    if kind == "object" and depth:
        text = random_object(rng, depth)
    elif kind == "list" and depth:
        items = [random_json(rng, depth - 1) for _ in range(rng.randrange(4))]
        text = b"[" + b",".join(items) + rng.choice(SPACES) + b"]"
    elif kind == "string":
        text = random_string(rng)
    else:
        text = rng.choice(SCALARS)
    return spaced(rng, text)


def random_object(rng, depth=3):
    entries = []
    for _ in range(rng.randrange(5)):
        key = rng.choice(KEYS) if rng.random() < 0.8 else random_string(rng)
        entries.append(spaced(rng, key) + b":" + random_json(rng, depth - 1))
    return b"{" + b",".join(entries) + rng.choice(SPACES) + b"}"


def spaced(rng, text):
    return rng.choice(SPACES) + text + rng.choice(SPACES)


def with_one_edit(rng, text):
    """Insert, replace or delete one byte, or cut the text short."""
    at = rng.randint(0, len(text))
    if rng.random() < 0.1:
        return text[:at]
    replaced = rng.randint(0, 1)
    return text[:at] + rng.choice(EDITS) + text[at + replaced :]
