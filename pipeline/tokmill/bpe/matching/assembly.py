"""This module writes a pattern's tree as a program for `machine.py`, which lists the operations."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import regex

from tokmill.bpe import unicode
from tokmill.bpe.byte_level.patterns import Split
from tokmill.bpe.matching import dialect, machine
from tokmill.bpe.matching.syntax import (
    UNBOUNDED,
    Alternation,
    Atom,
    BeyondMachineError,
    Concatenation,
    Node,
    Repeat,
    Sealed,
    SealedKind,
    parse,
)
from tokmill.jit import disk_cache

_MOST_INSTRUCTIONS = 1 << 14
_MOST_ATOMS = 1 << 9
_NO_ENTRY = -1
_SOURCES_AT_IMPORT = disk_cache.source_hash(Path(__file__).parent.parent)


def program_for(split: Split) -> machine.PatternProgram | None:
    """Return None for a pattern that is beyond the machine. Raise ValueError for an invalid one."""
    path = disk_cache.entry("pattern", split.regex, regex.__version__, _SOURCES_AT_IMPORT)
    arrays = disk_cache.read_arrays(path)
    if not arrays:
        dialect.compile_pattern(split.regex)  # `parse` takes only valid patterns
        try:
            arrays = _Assembler(parse(split.regex)).arrays()
        except (BeyondMachineError, RecursionError):
            return None
        disk_cache.write_arrays(path, arrays)
    return machine.PatternProgram(
        **arrays, keeps_matches=split.keeps_matches, keeps_rest=split.keeps_rest
    )


def _atoms(node: Node) -> Iterator[str]:
    match node:
        case Atom(source):
            yield source
        case Concatenation(children) | Alternation(children):
            for child in children:
                yield from _atoms(child)
        case _:
            yield from _atoms(node.body)


def _classify(atoms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Group the code points into *classes*, whose members every atom treats alike.

    Return each code point's class, and for each atom a mask of the classes that it matches.
    """
    edges_by_atom = [dialect.edges_of(atom) for atom in atoms]
    run_bounds = np.unique(np.concatenate([[0, unicode.CODE_POINTS], *edges_by_atom]))
    run_starts = run_bounds[:-1]
    # A run is inside an atom if an odd number of the atom's edges come up to its start.
    runs_by_atom = [np.searchsorted(edges, run_starts, "right") % 2 == 1 for edges in edges_by_atom]
    classes_by_atom, class_by_run = np.unique(runs_by_atom, axis=1, return_inverse=True)
    if classes_by_atom.shape[1] >= np.iinfo(np.uint16).max:
        raise BeyondMachineError
    # The first class stands for the end of the text, which no atom matches.
    classes_by_atom = np.insert(classes_by_atom, machine.END_CLASS, False, axis=1)
    class_by_code_point = np.repeat(class_by_run.ravel() + 1, np.diff(run_bounds))
    return class_by_code_point.astype(np.uint16), classes_by_atom


@dataclasses.dataclass
class _Instruction:
    operation: int
    set_start: int
    first: int
    second: int


class _Starts(NamedTuple):
    """This says how a node's matches can start."""

    classes: np.ndarray  # of the first character of a match that is not empty
    may_be_empty: bool


class _Assembler:
    """An assembler writes the program for one tree. A *set* is a mask over the classes."""

    def __init__(self, tree: Node) -> None:
        atoms = list(dict.fromkeys(_atoms(tree)))
        if not 0 < len(atoms) <= _MOST_ATOMS:
            raise BeyondMachineError
        self._classes, sets = _classify(atoms)
        self._sets_by_atom = dict(zip(atoms, sets, strict=True))
        class_count = sets.shape[1]
        self._empty_set = np.zeros(class_count, bool)
        self._full_set = np.ones(class_count, bool)
        self._code: list[_Instruction] = []
        self._set_starts: dict[bytes, int] = {}  # where each distinct set is in the program
        self._entries = np.full(class_count, _NO_ENTRY)
        self._write_pattern(tree)

    def arrays(self) -> dict[str, np.ndarray]:
        words = [(step.operation, step.set_start, step.first, step.second) for step in self._code]
        return {
            "code": np.array(words, np.int64).ravel(),
            "classes": self._classes,
            "sets": np.frombuffer(b"".join(self._set_starts), np.uint8),
            "entries": self._entries,
        }

    def _here(self) -> int:
        """Return the address of the next instruction."""
        return machine.INSTRUCTION_WORDS * len(self._code)

    def _emit(
        self, operation: int, members: np.ndarray | None = None, first: int = 0, second: int = 0
    ) -> _Instruction:
        if len(self._code) == _MOST_INSTRUCTIONS:
            raise BeyondMachineError
        if members is None:
            members = self._empty_set
        end_of_sets = len(members) * len(self._set_starts)
        set_start = self._set_starts.setdefault(members.tobytes(), end_of_sets)
        instruction = _Instruction(operation, set_start, first, second)
        self._code.append(instruction)
        return instruction

    def _point_here(self, *instructions: _Instruction) -> None:
        """Make the next instruction the target of these."""
        for instruction in instructions:
            instruction.first = self._here()

    def _starts(self, node: Node) -> _Starts:
        match node:
            case Atom(source):
                return _Starts(self._sets_by_atom[source], may_be_empty=False)
            case Alternation(branches):
                sets, empties = zip(*map(self._starts, branches), strict=True)
                return _Starts(np.any(sets, axis=0), may_be_empty=any(empties))
            case Concatenation(parts):
                classes = self._empty_set
                for starts in map(self._starts, parts):
                    classes = classes | starts.classes
                    if not starts.may_be_empty:
                        return _Starts(classes, may_be_empty=False)
                return _Starts(classes, may_be_empty=True)
            case Repeat(body, least):
                starts = self._starts(body)
                return _Starts(starts.classes, may_be_empty=starts.may_be_empty or least == 0)
            case Sealed(kind, body):
                if kind is SealedKind.ATOMIC:
                    return self._starts(body)
                return _Starts(self._empty_set, may_be_empty=True)

    def _guard(self, node: Node) -> np.ndarray:
        """Return the set of next characters before which the node is worth trying."""
        starts = self._starts(node)
        return self._full_set if starts.may_be_empty else starts.classes

    def _write_pattern(self, tree: Node) -> None:
        """End each branch in a MATCH of its own, and enter it directly where it is first to fit."""
        branches = tree.branches if isinstance(tree, Alternation) else [tree]
        for branch in branches:
            guard = self._guard(branch)
            self._entries[guard & (self._entries == _NO_ENTRY)] = self._here()
            fork = self._emit(machine.FORK, guard)
            self._write(branch, is_last=True)
            self._emit(machine.MATCH)
            self._point_here(fork)
        self._entries[self._entries == _NO_ENTRY] = self._here()
        self._emit(machine.FAIL)

    def _write(self, node: Node, *, is_last: bool = False) -> None:
        """Write a node. If it `is_last`, nothing after it can fail, so it need not backtrack."""
        match node:
            case Atom(source):
                self._emit(machine.GRAB, self._sets_by_atom[source], first=1, second=1)
            case Repeat(Atom(source), least, most, is_lazy=False):
                operation = machine.GRAB if is_last else machine.RUN
                self._emit(operation, self._sets_by_atom[source], first=least, second=most)
            case Sealed(SealedKind.ATOMIC, Repeat(Atom(), is_lazy=False) as possessive_run):
                self._write(possessive_run, is_last=True)
            case Concatenation(parts):
                for number, part in enumerate(parts, start=1):
                    self._write(part, is_last=is_last and number == len(parts))
            case Alternation(branches):
                self._write_alternation(branches, is_last)
            case Repeat():
                self._write_repeat(node)
            case Sealed():
                self._write_sealed(node)

    def _write_alternation(self, branches: list[Node], is_last: bool) -> None:
        jumps_to_end = []
        for branch in branches[:-1]:
            fork = self._emit(machine.FORK, self._guard(branch))
            self._write(branch, is_last=is_last)
            jumps_to_end.append(self._emit(machine.JUMP))
            self._point_here(fork)
        self._write(branches[-1], is_last=is_last)
        self._point_here(*jumps_to_end)

    def _write_repeat(self, repeat: Repeat) -> None:
        """Write the body once for each time that it must match, then the times that it may."""
        if repeat.most > 1 and self._starts(repeat.body).may_be_empty:
            raise BeyondMachineError  # engines differ on how such a loop ends
        for _ in range(repeat.least):
            self._write(repeat.body)
        if repeat.most == UNBOUNDED:
            loop_start = self._here()
            exits = [self._write_optional(repeat.body, repeat.is_lazy)]
            self._emit(machine.JUMP, first=loop_start)
        else:
            optional_times = range(repeat.most - repeat.least)
            exits = [self._write_optional(repeat.body, repeat.is_lazy) for _ in optional_times]
        self._point_here(*exits)

    def _write_optional(self, body: Node, is_lazy: bool) -> _Instruction:
        """Write a body that may be skipped. Return the instruction that skips it."""
        if is_lazy:  # skip it first, and come back to it on failure
            fork = self._emit(machine.FORK, self._full_set)
            skip = self._emit(machine.JUMP)
            self._point_here(fork)
        else:
            skip = self._emit(machine.FORK, self._guard(body))
        self._write(body)
        return skip

    def _write_sealed(self, group: Sealed) -> None:
        opening = self._emit(machine.OPEN)
        if group.kind.looks_behind:
            for _ in range(_fixed_length(group.body)):
                self._emit(machine.BACK)
        self._write(group.body, is_last=True)
        rewinds = 0 if group.kind is SealedKind.ATOMIC else 1
        self._emit(machine.CLOSE, first=rewinds)
        # The machine comes here if the body matched, and to the target of `opening` if it did not.
        if group.kind.is_negative:
            self._emit(machine.FAIL)
            self._point_here(opening)
        else:
            onwards = self._emit(machine.JUMP)
            self._point_here(opening)
            self._emit(machine.FAIL)
            self._point_here(onwards)


def _fixed_length(node: Node) -> int:
    """Count the characters of a look-behind. The machine takes only a row of single ones."""
    parts = node.parts if isinstance(node, Concatenation) else [node]
    if not all(isinstance(part, Atom) for part in parts):
        raise BeyondMachineError
    return len(parts)
