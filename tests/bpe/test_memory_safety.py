"""Run as a script, this feeds the kernels hostile bytes. The tests run it under two watchmen."""

import contextlib
import ctypes
import mmap
import os
import random
import subprocess
import sys

import numpy as np
import pytest

from tests import oracles, texts
from tests.naive.bpe import is_utf8


@pytest.mark.parametrize("bounds_checks", ["1", "0"], ids=["bounds checks", "guard pages"])
def test_no_input_takes_a_kernel_out_of_bounds(bounds_checks):
    command = [sys.executable, "-m", "tests.bpe.test_memory_safety"]
    env = os.environ | {"NUMBA_BOUNDSCHECK": bounds_checks}
    if bounds_checks == "1":  # which is compiled apart anyway, so it also tries another CPU's code
        env |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    ran = subprocess.run(command, cwd=oracles.ROOT, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "survived\n"), ran.stderr


def fenced(size):
    """Memory between two pages whose touch kills the process."""
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * mmap.PAGESIZE), np.uint8)
    for start in (0, size + mmap.PAGESIZE):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, mmap.PAGESIZE, 0) == 0
    return memory[mmap.PAGESIZE : -mmap.PAGESIZE]


def hostile_rows():
    rng = random.Random(13)
    for text in texts.random_texts(13, 1500, longest=90):
        data = text.encode()
        yield [data, b"", data]
        yield [data[: rng.randint(0, len(data))]]
        yield [data[rng.randint(0, len(data)) :], rng.randbytes(rng.randint(0, 5))]
    for byte in range(0x80, 0x100):
        yield [bytes([byte]) * rng.choice([1, 2, 3, 63, 64, 65, 700])]
    # The most chunks, parts, lanes and ids that a batch can have.
    for unit in ("a1", "\0", "1", "\x01a", "\U000f0001", "龘", "é,", " ", "a ", "\n"):
        for lead in (0, 8190):
            yield [b"1 " * (lead // 2) + (unit * 9000).encode()]
            yield [(unit * 170).encode()] * 60
    for size in (1023, 1024, 1025):  # around the longest piece that is kept
        yield [b"1 " * 4090 + b"\x01" * size, b"", b"\x01" * size, b"a"]
    yield [b"x"] * 20000
    yield [b""] * 20000


def main():
    import tokmill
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

    memory, vocabulary = fenced(1 << 16), tokmill.get_encoding("o200k_base").engine._vocabulary
    joins = Joins(np.arange(1 << 15), np.where(np.arange(64) % 3, 0, -1), ord(">"))
    program = program_for(patterns.Split(r"(?<=.)\w+?\b|\s+(?!\S)|(?:\P{L}\P{N})+"))
    splitters = [
        *map(patterns.splitter_for, patterns.PATTERNS.values()),
        without_pattern(joins),
        patterns.ALREADY_SPLIT,
    ]
    engines = [KernelEngine(vocabulary, splitter, cache_slots=32) for splitter in splitters]
    tokens = {bytes([byte]) * (1 + byte % 9): SoughtToken(byte, RAW) for byte in range(0, 256, 7)}
    screen = new_screen(
        tokens, b"", np.repeat(np.uint8([0, 1, 0, 1]), [128, 2048, 0x10F000 - 2176, 4096])
    )
    for rows in hostile_rows():
        data, offsets = TextRows.joining(rows)
        for number, engine in enumerate(engines):
            text = memory[: len(data)] if number % 2 else memory[len(memory) - len(data) :]
            text[:] = np.frombuffer(data, np.uint8)
            screen_rows(screen, text, offsets, np.zeros(len(rows), np.int64))
            try:
                counts, _ = engine.encode_rows(TextRows(text, offsets), False)
                assert counts.sum() == len(engine.encode_rows(TextRows(text, offsets), True)[1])
                assert all(map(is_utf8, rows)) or engine is engines[-1], rows
            except InvalidUtf8Error:
                assert not all(map(is_utf8, rows)), rows
        with contextlib.suppress(InvalidUtf8Error, BeyondMachineError):
            split_on_machine(program, TextRows(text, offsets))
    documents, oracle = texts.real_documents(3), oracles.tiktoken_encoding("o200k_base")
    ids = tokmill.get_encoding("o200k_base").encode_arrow(documents)
    assert ids.to_pylist() == list(map(oracle.encode_ordinary, documents))
    print("survived")


if __name__ == "__main__":
    main()
