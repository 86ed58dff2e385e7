"""Writing a pattern's tree as a program for the machine."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import regex

from tokmill.bpe import unicode
from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.matching import dialect, machine
from tokmill.bpe.matching.syntax import (
    UNBOUNDED,
    Atom,
    BeyondMachineError,
    Chain,
    Choice,
    Node,
    Repeat,
    Sealed,
    parse,
)
from tokmill.jit import disk_cache

_MOST_INSTRUCTIONS, _MOST_ATOMS = 1 << 14, 1 << 9
_SOURCES_AT_IMPORT = disk_cache.source_hash(Path(__file__).parent.parent)


def program_for(split: Split) -> machine.Program | None:
    """None for a pattern that is beyond the machine. ValueError for one that is not valid."""
    path = disk_cache.entry("pattern", split.regex, regex.__version__, _SOURCES_AT_IMPORT)
    if not (arrays := disk_cache.read_arrays(path)):
        dialect.compile_pattern(split.regex)
        try:
            arrays = _Assembler(parse(split.regex)).arrays()
        except (BeyondMachineError, RecursionError):
            return None
        disk_cache.write_arrays(path, arrays)
    return machine.Program(**arrays, keeps_matches=split.keeps_matches, keeps_rest=split.keeps_rest)


def _atoms(node: Node) -> Iterator[str]:
    match node:
        case Atom(source):
            yield source
        case Chain(members) | Choice(members):
            for member in members:
                yield from _atoms(member)
        case _:
            yield from _atoms(node.body)


def _classes(atoms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each code point's class, and for each atom the classes that it matches."""
    edges = [dialect.edges_of(atom) for atom in atoms]
    starts = np.unique(np.concatenate([[0, unicode.CODE_POINTS], *edges]))
    is_inside = [np.searchsorted(own, starts[:-1], "right") % 2 == 1 for own in edges]
    members, classes = np.unique(is_inside, axis=1, return_inverse=True)
    if members.shape[1] >= np.iinfo(np.uint16).max:
        raise BeyondMachineError
    by_code_point = np.repeat(classes.ravel() + 1, np.diff(starts)).astype(np.uint16)
    return by_code_point, np.insert(members, machine.END_CLASS, False, axis=1)


class _Assembler:
    """A set is an array that says of each class whether it is a member."""

    def __init__(self, tree: Node) -> None:
        atoms = list(dict.fromkeys(_atoms(tree)))
        if not 0 < len(atoms) <= _MOST_ATOMS:
            raise BeyondMachineError
        self._classes, members = _classes(atoms)
        self._members = dict(zip(atoms, members, strict=True))
        self._none = np.zeros(members.shape[1], bool)
        self._code: list[list[int]] = []
        self._sets: dict[bytes, int] = {}

        # Each branch of the whole pattern ends in a MATCH of its own, and has its own entry.
        self._entries = np.full(len(self._none), -1)
        for branch in tree.branches if isinstance(tree, Choice) else [tree]:
            starts = self._guard(branch)
            self._entries[starts & (self._entries < 0)] = self._here()
            fork = self._emit(machine.FORK, starts)
            self._write(branch, is_last=True)
            self._emit(machine.MATCH)
            self._point_here(fork)
        self._entries[self._entries < 0] = self._here()
        self._emit(machine.FAIL)

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            "code": np.array(self._code, np.int64).ravel(),
            "classes": self._classes,
            "sets": np.frombuffer(b"".join(self._sets), np.uint8),
            "entries": self._entries,
        }

    def _here(self) -> int:
        return machine.INSTRUCTION_WORDS * len(self._code)

    def _emit(
        self, operation: int, members: np.ndarray | None = None, first: int = 0, second: int = 0
    ) -> list[int]:
        if len(self._code) == _MOST_INSTRUCTIONS:
            raise BeyondMachineError
        spelt = (self._none if members is None else members).tobytes()
        start = self._sets.setdefault(spelt, len(spelt) * len(self._sets))
        self._code.append([operation, start, first, second])
        return self._code[-1]

    def _point_here(self, *instructions: list[int]) -> None:
        for instruction in instructions:
            instruction[2] = self._here()

    def _starts(self, node: Node) -> tuple[np.ndarray, bool]:
        """What a match that is not empty can start with, and whether one can be empty."""
        match node:
            case Atom(source):
                return self._members[source], False
            case Choice(branches):
                sets, empties = zip(*map(self._starts, branches), strict=True)
                return np.any(sets, axis=0), any(empties)
            case Chain(parts):
                found = self._none
                for starts, may_be_empty in map(self._starts, parts):
                    found = found | starts
                    if not may_be_empty:
                        return found, False
                return found, True
            case Repeat(body, least):
                starts, may_be_empty = self._starts(body)
                return starts, may_be_empty or least == 0
            case Sealed(kind, body):
                return self._starts(body) if kind == ">" else (self._none, True)

    def _guard(self, node: Node) -> np.ndarray:
        starts, may_be_empty = self._starts(node)
        return ~self._none if may_be_empty else starts

    def _write(self, node: Node, *, is_last: bool = False) -> None:
        """Nothing can fail after what `is_last`, so it need give nothing back."""
        match node:
            case Atom(source):
                self._emit(machine.GRAB, self._members[source], 1, 1)
            case Repeat(Atom(source), least, most, False):
                operation = machine.GRAB if is_last else machine.RUN
                self._emit(operation, self._members[source], least, most)
            case Sealed(">", Repeat(Atom(), _, _, False) as run):
                self._write(run, is_last=True)
            case Chain(parts):
                for place, part in enumerate(parts, 1):
                    self._write(part, is_last=is_last and place == len(parts))
            case Choice(branches):
                jumps = []
                for branch in branches[:-1]:
                    fork = self._emit(machine.FORK, self._guard(branch))
                    self._write(branch, is_last=is_last)
                    jumps.append(self._emit(machine.JUMP))
                    self._point_here(fork)
                self._write(branches[-1], is_last=is_last)
                self._point_here(*jumps)
            case Repeat():
                self._write_repeat(node)
            case Sealed():
                self._write_sealed(node)

    def _write_repeat(self, repeat: Repeat) -> None:
        body, least, most, is_lazy = repeat
        if most > 1 and self._starts(body)[1]:  # engines differ on how such a loop ends
            raise BeyondMachineError
        for _ in range(least):
            self._write(body)
        exits, start = [], self._here()
        for _ in range(1 if most == UNBOUNDED else most - least):
            way_out = self._emit(machine.FORK, self._guard(body) | is_lazy)
            if is_lazy:
                way_in, way_out = way_out, self._emit(machine.JUMP)
                self._point_here(way_in)
            exits.append(way_out)
            self._write(body)
        if most == UNBOUNDED:
            self._emit(machine.JUMP, first=start)
        self._point_here(*exits)

    def _write_sealed(self, group: Sealed) -> None:
        opening = self._emit(machine.OPEN)
        if group.kind.startswith("<"):
            parts = group.body.parts if isinstance(group.body, Chain) else [group.body]
            for part in parts:
                if not isinstance(part, Atom):
                    raise BeyondMachineError
                self._emit(machine.BACK)
        self._write(group.body, is_last=True)
        self._emit(machine.CLOSE, first=int(group.kind != ">"))
        if group.kind.endswith("!"):
            self._emit(machine.FAIL)
            self._point_here(opening)
        else:
            onwards = self._emit(machine.JUMP)
            self._point_here(opening)
            self._emit(machine.FAIL)
            self._point_here(onwards)
