"""This module reads a pattern's structure as a tree. `dialect` says what each atom matches."""

import enum
from typing import NamedTuple, TypeAlias

import regex

UNBOUNDED = 1 << 62


class BeyondMachineError(Exception):
    """The machine does not run this pattern, or not on this text. `regex` does."""


class Atom(NamedTuple):
    source: str  # a pattern that matches one character


class Concatenation(NamedTuple):
    parts: list["Node"]


class Alternation(NamedTuple):
    branches: list["Node"]


class Repeat(NamedTuple):
    body: "Node"
    least: int
    most: int
    is_lazy: bool = False


class SealedKind(enum.Enum):
    """Each kind's value is what follows `(?` in a pattern."""

    ATOMIC = ">"
    AHEAD = "="
    NOT_AHEAD = "!"
    BEHIND = "<="
    NOT_BEHIND = "<!"

    @property
    def looks_behind(self) -> bool:
        return self in (SealedKind.BEHIND, SealedKind.NOT_BEHIND)

    @property
    def is_negative(self) -> bool:
        return self in (SealedKind.NOT_AHEAD, SealedKind.NOT_BEHIND)


class Sealed(NamedTuple):
    """A sealed group is never entered again once it has matched: it is atomic, or a look-around."""

    kind: SealedKind
    body: "Node"


Node: TypeAlias = Atom | Concatenation | Alternation | Repeat | Sealed

_ANY = Atom("(?s:.)")
_WORD = Atom(r"\w")
_START = Sealed(SealedKind.NOT_BEHIND, _ANY)
_END = Sealed(SealedKind.NOT_AHEAD, _ANY)
_WORD_END = Concatenation([Sealed(SealedKind.BEHIND, _WORD), Sealed(SealedKind.NOT_AHEAD, _WORD)])
_WORD_START = Concatenation([Sealed(SealedKind.NOT_BEHIND, _WORD), Sealed(SealedKind.AHEAD, _WORD)])
_WORD_EDGE = Alternation([_WORD_END, _WORD_START])
_ANCHORS: dict[str, Node] = {
    "^": _START,
    r"\A": _START,
    "$": _END,
    r"\z": _END,
    r"\b": _WORD_EDGE,
    r"\B": Sealed(SealedKind.NOT_AHEAD, _WORD_EDGE),
}
_BOUNDS = {"?": (0, 1), "*": (0, UNBOUNDED), "+": (1, UNBOUNDED)}
# Syntax that this does not match, such as a back-reference, is beyond the machine.
_TOKEN = regex.compile(
    r"""(?P<opening> \( (?: \? (?: (?P<sealed> > | <?[=!] ) | (?P<flags> [is]* ) : | P?<\w+> )
                          | (?! [?*] ) ) )
      | (?P<quantifier> (?: (?P<sign> [?*+] )
                          | \{ (?P<least> [0-9]+ ) (?P<comma> , (?P<most> [0-9]+ )? )? \} )
                        (?P<manner> [?+]? ) )
      | (?P<mark> [|)^$] | \\[AzbB] )
      | (?P<atom> (?P<class> \[ \^?+ \]?+ (?: \\. | (?&class) | [^][\\] )*+ \] )
                | \\[pPxuU] \{ [^}]* \} | \\[pP]\w | \\x\w{2} | \\u\w{4} | \\U\w{8}
                | \\[dDsSwWtnvfra] | \\\W | [^\\[({] )""",
    regex.VERBOSE | regex.DOTALL,
)
_GLOBAL_FLAGS = regex.compile(r"(?:\(\?([is]+)\))?")


def parse(pattern: str) -> Node:
    """Parse a pattern that is known to compile."""
    global_flags = _GLOBAL_FLAGS.match(pattern)
    tree, end = _parse_alternation(pattern, global_flags.end(), flags=global_flags[1] or "")
    if end < len(pattern):
        raise BeyondMachineError
    return tree


def _parse_alternation(pattern: str, at: int, flags: str) -> tuple[Node, int]:
    """Parse up to the `)` that closes the group, or to the end. Return the tree and that index."""
    branches: list[list[Node]] = [[]]
    while at < len(pattern) and pattern[at] != ")":
        token = _TOKEN.match(pattern, at)
        if not token:
            raise BeyondMachineError
        at = token.end()
        parts = branches[-1]
        if token["opening"]:
            group, closing = _parse_alternation(pattern, at, flags + (token["flags"] or ""))
            if token["sealed"]:
                group = Sealed(SealedKind(token["sealed"]), group)
            parts.append(group)
            at = closing + 1
        elif token["quantifier"]:
            parts[-1] = _quantify(parts[-1], token)
        elif token["atom"]:
            parts.append(Atom(f"(?{flags}:{token[0]})"))
        elif token[0] == "|":
            branches.append([])
        else:
            parts.append(_ANCHORS[token[0]])
    nodes = [parts[0] if len(parts) == 1 else Concatenation(parts) for parts in branches]
    tree = nodes[0] if len(nodes) == 1 else Alternation(nodes)
    return tree, at


def _quantify(body: Node, quantifier: regex.Match) -> Node:
    least, most = _bounds_of(quantifier)
    repeat = Repeat(body, least, most, is_lazy=quantifier["manner"] == "?")
    is_possessive = quantifier["manner"] == "+"
    return Sealed(SealedKind.ATOMIC, repeat) if is_possessive else repeat


def _bounds_of(quantifier: regex.Match) -> tuple[int, int]:
    if quantifier["sign"]:
        return _BOUNDS[quantifier["sign"]]
    least = int(quantifier["least"])
    if not quantifier["comma"]:
        return least, least
    return least, int(quantifier["most"] or UNBOUNDED)
