"""These tests check when a process compiles, and when it uses the code that another stored."""

import os
import subprocess
import sys
import time
from typing import NamedTuple

import pytest

from tokmill.jit import cpus, disk_cache

CALLER = """
import logging, sys
import numpy as np
from tokmill.base.array_types import I64
from tokmill.jit.kernel import entry_point, kernel
from elsewhere.callee import step

@entry_point
def entry(values: I64, index: int) -> int:
    return values[index] + step()

def adding(amount):
    @kernel
    def inner() -> int:
        return amount

    @entry_point
    def outer(value: int) -> int:
        return value + inner()

    return outer

logging.basicConfig(level="INFO")
values = np.arange(10, 20)[2:5]
exec(sys.argv[1])
"""
CALLEE = """
from tokmill.jit.kernel import entry_point

@entry_point
def step() -> int:
    return {}
"""
CALL = "print(entry(values, 0))"  # This prints 12 plus the step.


class Outcome(NamedTuple):
    printed: int
    had_to_compile: bool


def compiled(printed):
    return Outcome(printed, had_to_compile=True)


def loaded(printed):
    return Outcome(printed, had_to_compile=False)


class Project:
    """A project has its own cache, and two modules of kernels that new processes run."""

    def __init__(self, folder):
        self.folder = folder
        self.cache = folder / "cache"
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
        """Run `code` at the end of the caller's module, in a new process."""
        stdout, stderr = self.start(code, **env).communicate()
        assert "cannot store" not in stderr
        return Outcome(int(stdout), had_to_compile="Compiling kernels" in stderr)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_stored_code_is_reused_until_a_callee_changes(project):
    upgrade = f"open('elsewhere/callee.py', 'w').write({CALLEE.format(2)!r})"
    # This process runs the code that it had imported, and must not store it as the new code.
    assert project.run(f"{upgrade}; {CALL}") == compiled(13)
    assert project.run() == compiled(14)
    project.set_step("1  # as it was\n\nUNUSED = 5")
    without_numba = "result = entry(values, 0); assert 'numba' not in sys.modules; print(result)"
    assert project.run(without_numba) == loaded(13)
    assert project.run(NUMBA_CPU_NAME="generic") == compiled(13)


def test_a_kernel_is_translated_once_for_all_processes(project):
    assert project.run() == compiled(13)
    forbid = "import tokmill.jit.compiling.translating as t; t.translate = None"
    assert project.run(f"{forbid}; print(step())") == compiled(1)


def test_closures_that_were_stored_apart_stay_apart(project):
    assert project.run("print(adding(1)(10))") == compiled(11)
    assert project.run("print(adding(2)(10))") == compiled(12)
    assert project.run("print(adding(1)(10) * 100 + adding(2)(10))") == loaded(1112)


def test_bounds_checks_have_their_own_code_and_catch_negative_indices(project):
    assert project.run() == compiled(13)
    code = "import pytest; [pytest.raises(IndexError, entry, values, i) for i in (-1, 3)]"
    assert project.run(f"{code}; {CALL}", NUMBA_BOUNDSCHECK="1") == compiled(13)


@pytest.mark.parametrize(
    "change",
    [
        # Numba itself passes most of these arguments by name.
        "from numba.core import compiler as c; old = c.compile_extra; "
        "c.compile_extra = lambda a, b, f, **named: old(a, b, f, **named)",
        "import tokmill.jit.compiling.numba_private as p; p.pickled_error = None",
    ],
    ids=["before the work", "after most of it"],
)
def test_a_numba_whose_private_calls_changed_compiles_with_a_warning(project, change):
    stdout, stderr = project.start(f"{change}; print(entry(values, 0), step())").communicate()
    assert stdout == "13 1\n", stderr
    assert stderr.count("compiled again in every run") == 1, stderr
    assert project.run() == compiled(13)


def emptied(content):
    return b""


def with_a_bit_flipped(content):
    damaged = bytearray(content)
    damaged[500] ^= 1
    return damaged


def test_racing_and_damaged_caches(project):
    racers = [project.start() for _ in range(2)]
    assert [racer.communicate()[0] for racer in racers] == ["13\n"] * 2
    intact = {path: path.read_bytes() for path in project.cache.iterdir()}
    for damage in (emptied, with_a_bit_flipped):
        for path, content in intact.items():
            path.write_bytes(damage(content))
        assert project.run() == compiled(13)
    assert project.run() == loaded(13)


def test_a_cache_that_cannot_be_written_is_not_said_to_keep_anything(project):
    project.cache.write_text("a file, where a folder is needed")
    stdout, stderr = project.start().communicate()
    assert stdout == "13\n"
    assert f"cannot be kept in {project.cache}" in stderr
    assert "are kept" not in stderr


@pytest.mark.skipif(cpus.Cpu("x86-64-v3") not in cpus.runnable(), reason="needs AVX2")
def test_a_level_serves_the_cpus_that_have_all_of_its_features(project):
    features = cpus.own().features
    assert project.run(NUMBA_CPU_NAME="x86-64-v3") == compiled(13)
    assert project.run() == loaded(13)
    assert project.run(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=features) == loaded(13)
    lacking = features.replace("+bmi2", "-bmi2")
    assert project.run(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=lacking) == compiled(13)


def test_only_what_another_version_wrote_long_ago_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKMILL_CACHE_DIR", str(tmp_path))
    of_this_version = disk_cache.entry("current")
    old = tmp_path / f"old-0123{of_this_version.suffix}"
    recent = tmp_path / f"recent-0123{of_this_version.suffix}"
    not_an_entry = tmp_path / "notes.txt"
    for path in (of_this_version, old, recent, not_an_entry):
        path.write_bytes(b"")
    a_hundred_days_ago = time.time() - 100 * 24 * 3600
    for path in (of_this_version, old, not_an_entry):
        os.utime(path, (a_hundred_days_ago, a_hundred_days_ago))

    new = disk_cache.entry("new")
    disk_cache.write(new, b"content")
    assert set(tmp_path.iterdir()) == {of_this_version, recent, not_an_entry, new}


def test_a_function_can_outlive_the_module_that_loaded_it():
    """At exit, Python clears modules in no fixed order, and a function is read as it is freed."""
    program = """if True:
        import gc
        from tokmill.inputs.cutting.lines import find_lines
        from tokmill.jit import machine_code
        function = find_lines.native()
        vars(machine_code).clear()
        gc.collect()
        print(function.__name__)
    """
    environment = os.environ | {"PYTHONMALLOC": "debug"}  # This overwrites what is freed.
    command = [sys.executable, "-c", program]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "find_lines\n"), ran.stderr


def test_stored_code_raises_its_errors_without_numba(project):
    code = "try: entry(values.view('int32'), 0)\nexcept TypeError: print(1)"
    assert project.run(code) == compiled(1)
    assert project.run(code) == loaded(1)
