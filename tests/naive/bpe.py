import itertools


def merge(piece, ranks):
    """Join the two neighbours that spell the lowest-ranked token, the leftmost first."""
    parts = [bytes([byte]) for byte in piece]
    while True:
        joins = [
            (ranks[left + right], at)
            for at, (left, right) in enumerate(itertools.pairwise(parts))
            if left + right in ranks
        ]
        if not joins:
            return [ranks[part] for part in parts]
        _, at = min(joins)
        parts[at : at + 2] = [parts[at] + parts[at + 1]]


def encode(pieces, ranks):
    ids = []
    for piece in map(str.encode, pieces):
        ids += [ranks[piece]] if piece in ranks else merge(piece, ranks)
    return ids


def is_utf8(data):
    return data.decode(errors="ignore").encode() == data


def cuts(data):
    """For each cut rule, by its name, the places in `data` that it picks out."""

    def kind(at):
        if not 0 <= at < len(data):
            return "edge"
        byte = data[at : at + 1]
        if byte.isalpha():
            return "letter"
        if byte.isdigit():
            return "digit"
        return "symbol" if b"!" <= byte <= b"~" else "wide" if byte >= b"\x80" else byte.decode()

    def follows_visible_wide(at):
        spelt = data[:at].decode(errors="replace")[-1].encode()
        may_be_space = spelt[0] == 0xC2 or (0xE1 <= spelt[0] <= 0xE3 and spelt[1] <= 0x9A)
        return kind(at - 1) == "wide" and not may_be_space

    visible, gap = ("letter", "digit", "symbol"), (" ", "\t")

    def bounds_a_gap(at, followers):
        first = last = at
        while kind(first - 1) in gap:
            first -= 1
        while kind(last + 1) in gap:
            last += 1
        is_enclosed = kind(first - 1) in (*visible, "\n", "edge") and kind(last + 1) in followers
        return kind(at) in gap and is_enclosed and at in (first, last)

    rules = {
        "AFTER_LETTERS": lambda at: (
            kind(at - 1) == "letter" and kind(at) not in ("letter", "wide") and data[at] != ord("'")
        ),
        "AFTER_DIGITS": lambda at: kind(at - 1) == "digit" and kind(at) not in ("digit", "wide"),
        "BEFORE_BLANK": lambda at: (
            kind(at) == " " and (kind(at - 1) in visible or follows_visible_wide(at))
        ),
        "AFTER_LINE": lambda at: (
            kind(at - 1) == "\n" and kind(at) in visible and data[at] != ord("/")
        ),
        "AROUND_GAP": lambda at: bounds_a_gap(at, ("letter", "symbol")),
        "AFTER_SYMBOLS": lambda at: (
            kind(at - 2) in ("symbol", " ")
            and data[at - 2] != ord("/")
            and (kind(at - 1), kind(at)) == ("symbol", "letter")
        ),
        "BEFORE_DIGITS": lambda at: (kind(at - 1), kind(at)) == ("symbol", "digit"),
        "BEFORE_CAPITAL": lambda at: (
            data[at - 1 : at].islower()
            and data[at : at + 1].isupper()
            and data[at - 2 : at - 1] != b"'"
        ),
        "EVERY_THIRD_DIGIT": lambda at: any(
            at >= size
            and data[at - size : at + 1].isdigit()
            and kind(at - size - 1) not in ("digit", "wide")
            for size in range(3, 64, 3)
        ),
    }
    return {name: [at for at in range(1, len(data)) if holds(at)] for name, holds in rules.items()}
