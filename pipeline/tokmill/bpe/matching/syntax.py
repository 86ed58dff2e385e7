"""Reading a pattern as a tree. It knows the structure; `dialect` says what each atom matches."""

from typing import NamedTuple, TypeAlias

import regex

UNBOUNDED = 1 << 62


class BeyondMachineError(Exception):
    """The machine does not run this pattern, or not on this text. `regex` does."""


class Atom(NamedTuple):
    source: str  # a pattern that matches one character


class Chain(NamedTuple):
    parts: list["Node"]


class Choice(NamedTuple):
    branches: list["Node"]


class Repeat(NamedTuple):
    body: "Node"
    least: int
    most: int
    is_lazy: bool = False


class Sealed(NamedTuple):
    """A group that is never entered again once it has matched."""

    kind: str  # what follows `(?`: `>`, `=`, `!`, `<=` or `<!`
    body: "Node"


Node: TypeAlias = Atom | Chain | Choice | Repeat | Sealed

_ANY = Atom("(?s:.)")
_START, _END = Sealed("<!", _ANY), Sealed("!", _ANY)
_WORD_EDGE = Choice(
    [
        Chain([Sealed("<=", Atom(r"\w")), Sealed("!", Atom(r"\w"))]),
        Chain([Sealed("<!", Atom(r"\w")), Sealed("=", Atom(r"\w"))]),
    ]
)
_ANCHORS: dict[str, Node] = {
    "^": _START,
    r"\A": _START,
    "$": _END,
    r"\z": _END,
    r"\b": _WORD_EDGE,
    r"\B": Sealed("!", _WORD_EDGE),
}
_BOUNDS = {"?": (0, 1), "*": (0, UNBOUNDED), "+": (1, UNBOUNDED)}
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
    """For a pattern that compiles."""
    start = _GLOBAL_FLAGS.match(pattern)
    tree, at = _choice(pattern, start.end(), start[1] or "")
    if at < len(pattern):
        raise BeyondMachineError
    return tree


def _choice(pattern: str, at: int, flags: str) -> tuple[Node, int]:
    """Up to the `)` that closes the group, or the end."""
    branches: list[list[Node]] = [[]]
    while at < len(pattern) and pattern[at] != ")":
        if not (token := _TOKEN.match(pattern, at)):
            raise BeyondMachineError
        parts, at = branches[-1], token.end()
        if token["opening"]:
            body, closing = _choice(pattern, at, flags + (token["flags"] or ""))
            parts.append(Sealed(token["sealed"], body) if token["sealed"] else body)
            at = closing + 1
        elif token["quantifier"]:
            parts[-1] = _repeated(parts[-1], token)
        elif token["atom"]:
            parts.append(Atom(f"(?{flags}:{token[0]})"))
        elif token[0] == "|":
            branches.append([])
        else:
            parts.append(_ANCHORS[token[0]])
    chains = [parts[0] if len(parts) == 1 else Chain(parts) for parts in branches]
    return chains[0] if len(chains) == 1 else Choice(chains), at


def _repeated(body: Node, token: regex.Match) -> Node:
    if token["sign"]:
        least, most = _BOUNDS[token["sign"]]
    else:
        least = int(token["least"])
        most = int(token["most"] or UNBOUNDED) if token["comma"] else least
    repeat = Repeat(body, least, most, is_lazy=token["manner"] == "?")
    return Sealed(">", repeat) if token["manner"] == "+" else repeat
