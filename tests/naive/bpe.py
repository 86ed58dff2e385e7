"""These are the slow and obvious twins of the encoder's kernels."""

import itertools

VISIBLE = ("letter", "digit", "symbol")
GAP = (" ", "\t")


def merge(piece, ranks):
    """Join the two neighbours that make the lowest-ranked token, the leftmost first."""
    parts = [bytes([byte]) for byte in piece]
    while True:
        candidates = [
            (ranks[left + right], at)
            for at, (left, right) in enumerate(itertools.pairwise(parts))
            if left + right in ranks
        ]
        if not candidates:
            return [ranks[part] for part in parts]
        _, at = min(candidates)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]


def encode(pieces, ranks):
    ids = []
    for piece in map(str.encode, pieces):
        if piece in ranks:
            ids.append(ranks[piece])
        else:
            ids += merge(piece, ranks)
    return ids


def is_utf8(data):
    return data.decode(errors="ignore").encode() == data


def cuts(data):
    """Map the name of each cut rule to the offsets in `data` at which it cuts."""
    offsets = range(1, len(data))
    return {name: [at for at in offsets if rule(data, at)] for name, rule in CUT_RULES.items()}


def kind(data, at):
    """Name the kind of the byte at `at`. Whitespace and control characters stand for themselves."""
    if not 0 <= at < len(data):
        return "edge"
    byte = data[at : at + 1]
    if byte.isalpha():
        return "letter"
    if byte.isdigit():
        return "digit"
    if b"!" <= byte <= b"~":
        return "symbol"
    if byte >= b"\x80":
        return "wide"
    return byte.decode()


def after_letters(data, at):
    ends_word = kind(data, at) not in ("letter", "wide") and data[at] != ord("'")
    return kind(data, at - 1) == "letter" and ends_word


def after_digits(data, at):
    return kind(data, at - 1) == "digit" and kind(data, at) not in ("digit", "wide")


def before_blank(data, at):
    if kind(data, at) != " ":
        return False
    if kind(data, at - 1) != "wide":
        return kind(data, at - 1) in VISIBLE
    previous = data[:at].decode(errors="replace")[-1].encode()
    may_be_space = previous[0] == 0xC2 or (0xE1 <= previous[0] <= 0xE3 and previous[1] <= 0x9A)
    return not may_be_space


def after_line(data, at):
    return kind(data, at - 1) == "\n" and kind(data, at) in VISIBLE and data[at] != ord("/")


def around_gap(data, at):
    if kind(data, at) not in GAP:
        return False
    first = at
    while kind(data, first - 1) in GAP:
        first -= 1
    last = at
    while kind(data, last + 1) in GAP:
        last += 1
    return (
        at in (first, last)
        and kind(data, first - 1) in (*VISIBLE, "\n", "edge")
        and kind(data, last + 1) in ("letter", "symbol")
    )


def after_symbols(data, at):
    return (
        kind(data, at - 2) in ("symbol", " ")
        and data[at - 2] != ord("/")
        and kind(data, at - 1) == "symbol"
        and kind(data, at) == "letter"
    )


def before_digits(data, at):
    return kind(data, at - 1) == "symbol" and kind(data, at) == "digit"


def before_capital(data, at):
    return (
        data[at - 2 : at - 1] != b"'"
        and data[at - 1 : at].islower()
        and data[at : at + 1].isupper()
    )


def every_third_digit(data, at):
    if kind(data, at) != "digit":
        return False
    first = at
    while kind(data, first - 1) == "digit":
        first -= 1
    return at > first and (at - first) % 3 == 0 and kind(data, first - 1) != "wide"


CUT_RULES = {
    "AFTER_LETTERS": after_letters,
    "AFTER_DIGITS": after_digits,
    "BEFORE_BLANK": before_blank,
    "AFTER_LINE": after_line,
    "AROUND_GAP": around_gap,
    "AFTER_SYMBOLS": after_symbols,
    "BEFORE_DIGITS": before_digits,
    "BEFORE_CAPITAL": before_capital,
    "EVERY_THIRD_DIGIT": every_third_digit,
}
