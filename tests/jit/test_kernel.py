import os
import pickle
import random
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from tokmill.jit import intrinsics as ops
from tokmill.jit.arrays import I64, U32, Bundle, Text
from tokmill.jit.kernel import kernel

CALLER = """
import logging, sys
import numpy as np
from tokmill.jit.arrays import I64
from tokmill.jit.kernel import kernel
from elsewhere.callee import step

@kernel
def entry(values: I64, index: int) -> int:
    return values[index] + step()

def adding(amount):
    @kernel
    def inner() -> int:
        return amount

    @kernel
    def outer(value: int) -> int:
        return value + inner()

    return outer

logging.basicConfig(level="INFO")
values = np.arange(10, 20)[2:5]
exec(sys.argv[1])
"""
CALLEE = """
from tokmill.jit.kernel import kernel

@kernel
def step() -> int:
    return {}
"""
CALL = "print(entry(values, 0))"


class Project:
    def __init__(self, folder):
        self.folder, self.cache = folder, folder / "cache"
        (folder / "caller.py").write_text(CALLER)
        (folder / "elsewhere").mkdir()
        self.set_step(1)

    def set_step(self, value):
        (self.folder / "elsewhere/callee.py").write_text(CALLEE.format(value))

    def start(self, code=CALL, **env):
        env = os.environ | {"TOKMILL_CACHE_DIR": str(self.cache)} | env
        command = [sys.executable, "-B", "caller.py", code]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=env, **pipes)

    def run(self, code=CALL, **env):
        """The answer, and whether it was compiled."""
        stdout, stderr = self.start(code, **env).communicate()
        return int(stdout), "Compiling kernels" in stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_stored_code_is_reused_until_a_callee_changes(project):
    upgrade = f"open('elsewhere/callee.py', 'w').write({CALLEE.format(2)!r})"
    assert project.run(f"{upgrade}; {CALL}") == (13, True)  # the code that it had imported
    assert project.run() == (14, True)
    project.set_step("1  # as it was\n\nUNUSED = 5")
    assert project.run() == (13, False)
    assert project.run(NUMBA_CPU_NAME="generic") == (13, True)


def test_closures_that_were_stored_apart_stay_apart(project):
    assert project.run("print(adding(1)(10))") == (11, True)
    assert project.run("print(adding(2)(10))") == (12, True)
    assert project.run("print(adding(1)(10) * 100 + adding(2)(10))") == (1112, False)


def test_bounds_checks_have_their_own_code_and_catch_negative_indices(project):
    assert project.run() == (13, True)
    code = "import pytest; [pytest.raises(IndexError, entry, values, i) for i in (-1, 3)]"
    assert project.run(f"{code}; {CALL}", NUMBA_BOUNDSCHECK="1") == (13, True)


@pytest.mark.parametrize("change", ["del R._rebuild", "R._reduce = lambda self, more: 0"])
def test_a_numba_whose_private_calls_changed_compiles_with_a_warning(project, change):
    code = f"from numba.core.compiler import CompileResult as R; {change}"
    stdout, stderr = project.start(f"{code}; print(entry(values, 0), step())").communicate()
    assert (stdout, stderr.count("compiled again in every run")) == ("13 1\n", 1)
    assert not project.cache.exists()


def test_racing_and_damaged_caches(project):
    racers = [project.start() for _ in range(2)]
    assert [racer.communicate()[0] for racer in racers] == ["13\n"] * 2
    (stored,) = project.cache.iterdir()
    whole = stored.read_bytes()
    for damaged in (b"", whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        stored.write_bytes(damaged)
        assert project.run() == (13, True)
    assert project.run() == (13, False)


def test_no_cache_can_be_written(project):
    project.cache.write_text("a file, where a folder is needed")
    assert project.run() == (13, True)


@dataclass(frozen=True, eq=False)
class Sample(Bundle):
    words: I64
    halves: U32
    key: int


@kernel
def operations(sample: Sample, text: Text, at: int, out: I64) -> None:
    bits = sample.key
    out[0], out[1], out[2] = ops.trailing_zeros(bits), ops.highest_bit(bits), ops.count_bits(bits)
    out[3], out[4] = ops.reverse_bits(bits), ops.without_lowest_bit(bits)
    out[5], out[6] = ops.shift_down(bits, 3), ops.wrapping_add(bits, bits)
    out[7], out[8] = ops.wrapping_multiply(bits, bits), ops.text_word(text, at)
    out[9] = ops.text_words(text, at)[1]
    out[10] = ops.bytes_between(ops.text_block(text, at), 0x41, 0xC0)
    out[11], out[12] = (
        ops.lowest_lane(sample.halves, 1),
        ops.lanes_within(sample.halves, 1, 1 << 30, 1 << 31),
    )


def test_intrinsics_agree_with_python():
    rng, numbers, out = random.Random(1), np.random.default_rng(1), np.zeros(13, np.int64)
    for bits in (0, 1, 1 << 63, (1 << 64) - 1, *(rng.getrandbits(64) for _ in range(200))):
        signed, text = bits - (bits >> 63 << 64), rng.randbytes(rng.randint(0, 90))
        words, halves = numbers.integers(0, 2**62, 9), numbers.integers(0, 2**32, 17, np.uint32)
        at, digits = rng.randint(0, len(text)), f"{bits:064b}"
        operations(pickle.loads(pickle.dumps(Sample(words, halves, signed))), text, at, out)
        expected = [
            *(64 - len(digits.rstrip("0")), bits.bit_length() - 1, bits.bit_count()),
            *(int(digits[::-1], 2), bits & bits - 1, bits >> 3, bits + bits, bits * bits),
            *(int.from_bytes(text[start : start + 8], "little") for start in (at, at + 8)),
            sum((0x41 <= byte <= 0xC0) << place for place, byte in enumerate(text[at : at + 64])),
            min(half | lane for lane, half in enumerate(halves[1:].tolist())),
            sum(
                (1 << 30 <= half < 3 << 30) << lane for lane, half in enumerate(halves[1:].tolist())
            ),
        ]
        assert out.view(np.uint64).tolist() == [value % 2**64 for value in expected]


def test_arguments_of_the_wrong_kind_are_errors():
    sample, out = Sample(np.zeros(9, np.int64), np.zeros(17, np.uint32), 0), np.zeros(26, np.int64)
    for arguments in ((sample, "str", 0, out), (sample, b"", 0, out.view(np.int32))):
        with pytest.raises(TypeError):
            operations(*arguments)
    with pytest.raises(ValueError, match="contiguous"):
        operations(sample, b"", 0, out[::2])
    with pytest.raises(AttributeError):
        operations(object(), b"", 0, out)
    with pytest.raises(TypeError, match="halves"):
        Sample(out, out, 0)
