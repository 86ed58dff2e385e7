"""Run as a script, this feeds the kernels hostile bytes.

The tests run it with bounds checks on, and with only the guard pages around its text.
"""

import contextlib
import ctypes
import mmap
import os
import random
import subprocess
import sys

import numpy as np
import pytest

import tokmill
from tests import oracles, texts
from tests.naive.bpe import is_utf8
from tokmill.base.columns import TextRows
from tokmill.bpe.byte_level import patterns
from tokmill.bpe.kernel_engine import KernelEngine
from tokmill.bpe.kernels.joins import Joins
from tokmill.bpe.kernels.misses import InvalidUtf8Error
from tokmill.bpe.kernels.split import without_pattern
from tokmill.bpe.matching.assembly import program_for
from tokmill.bpe.matching.engine import split_on_machine
from tokmill.bpe.matching.syntax import BeyondMachineError
from tokmill.bpe.preparing.screen import RAW, SoughtToken, new_screen, screen_rows


@pytest.mark.parametrize("bounds_checks", ["1", "0"], ids=["bounds checks", "guard pages"])
def test_no_input_takes_a_kernel_out_of_bounds(bounds_checks):
    command = [sys.executable, "-m", "tests.bpe.test_memory_safety"]
    env = os.environ | {"NUMBA_BOUNDSCHECK": bounds_checks}
    if bounds_checks == "1":  # this is compiled apart anyway, so it also tries another CPU's code
        env |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    ran = subprocess.run(command, cwd=oracles.ROOT, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "survived\n"), ran.stderr


def guarded_memory(size):
    """Return memory between two pages whose touch kills the process."""
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def hostile_columns():
    rng = random.Random(13)
    for text in texts.random_texts(13, 1500, longest=90):
        data = text.encode()
        yield [data, b"", data]
        yield [data[: rng.randint(0, len(data))]]
        yield [data[rng.randint(0, len(data)) :], rng.randbytes(rng.randint(0, 5))]
    for byte in range(0x80, 0x100):
        yield [bytes([byte]) * rng.choice([1, 2, 3, 63, 64, 65, 700])]
    # These give the most chunks, parts, lanes and ids that a batch can have.
    for unit in ("a1", "\0", "1", "\x01a", "\U000f0001", "龘", "é,", " ", "a ", "\n"):
        for lead in (0, 8190):
            yield [b"1 " * (lead // 2) + (unit * 9000).encode()]
            yield [(unit * 170).encode()] * 60
    for size in (1023, 1024, 1025):  # around the longest piece that is kept
        yield [b"1 " * 4090 + b"\x01" * size, b"", b"\x01" * size, b"a"]
    yield [b"x"] * 20000
    yield [b""] * 20000


def engines_of_every_kind():
    """Return an engine with a tiny cache for each splitter. The last takes its text as split."""
    vocabulary = tokmill.get_encoding("o200k_base").engine._vocabulary
    arbitrary_joins = Joins(
        pairs=np.arange(1 << 15), kinds=np.where(np.arange(64) % 3, 0, -1), odd_symbol=ord(">")
    )
    splitters = [
        *map(patterns.splitter_for, patterns.PATTERNS.values()),
        without_pattern(arbitrary_joins),
        patterns.ALREADY_SPLIT,
    ]
    return [KernelEngine(vocabulary, splitter, cache_slots=32) for splitter in splitters]


def arbitrary_screen():
    tokens = {bytes([byte]) * (1 + byte % 9): SoughtToken(byte, RAW) for byte in range(0, 256, 7)}
    # Some characters of each length from two to four bytes have a combining class.
    combining_classes = np.zeros(0x110000, np.uint8)
    combining_classes[0x80:0x880] = 1
    combining_classes[0x10F000:] = 1
    return new_screen(tokens, b"", combining_classes)


def check_engine(engine, rows, is_valid, checks_utf8):
    try:
        counts, _ = engine.encode_rows(rows, keep_ids=False)
        _, ids = engine.encode_rows(rows, keep_ids=True)
    except InvalidUtf8Error:
        assert not is_valid, list(rows.rows())
    else:
        assert counts.sum() == len(ids)
        assert is_valid or not checks_utf8, list(rows.rows())


def main():
    memory = guarded_memory(1 << 16)
    engines = engines_of_every_kind()
    screen = arbitrary_screen()
    program = program_for(patterns.Split(r"(?<=.)\w+?\b|\s+(?!\S)|(?:\P{L}\P{N})+"))
    for column in hostile_columns():
        data, offsets = TextRows.joining(column)
        is_valid = all(map(is_utf8, column))
        for number, engine in enumerate(engines):
            # The text lies against the last guard page and the first by turns.
            start = len(memory) - len(data) if number % 2 == 0 else 0
            text = memory[start : start + len(data)]
            text[:] = np.frombuffer(data, np.uint8)
            rows = TextRows(text, offsets)
            screen_rows(screen, text, offsets, np.zeros(len(column), np.int64))
            check_engine(engine, rows, is_valid, checks_utf8=engine is not engines[-1])
        with contextlib.suppress(InvalidUtf8Error, BeyondMachineError):
            split_on_machine(program, rows)

    documents = texts.real_documents(3)
    oracle = oracles.tiktoken_encoding("o200k_base")
    ids = tokmill.get_encoding("o200k_base").encode_arrow(documents)
    assert ids.to_pylist() == list(map(oracle.encode_ordinary, documents))
    print("survived")


if __name__ == "__main__":
    main()
