"""What is compiled, what is stored, and what a later process makes of it."""

import os
import subprocess
import sys
import time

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
CALL = "print(entry(values, 0))"


class Project:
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
        """The answer, and whether it was compiled."""
        stdout, stderr = self.start(code, **env).communicate()
        assert "cannot store" not in stderr
        return int(stdout), "Compiling kernels" in stderr


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_stored_code_is_reused_until_a_callee_changes(project):
    upgrade = f"open('elsewhere/callee.py', 'w').write({CALLEE.format(2)!r})"
    assert project.run(f"{upgrade}; {CALL}") == (13, True)  # the code that it had imported
    assert project.run() == (14, True)
    project.set_step("1  # as it was\n\nUNUSED = 5")
    assert project.run(f"{CALL}; assert 'numba' not in sys.modules or print('no')") == (13, False)
    assert project.run(NUMBA_CPU_NAME="generic") == (13, True)


def test_a_kernel_is_translated_once_for_all_processes(project):
    assert project.run() == (13, True)
    forbid = "import tokmill.jit.compiling.translating as t; t.translate = None"
    assert project.run(f"{forbid}; print(step())") == (1, True)


def test_closures_that_were_stored_apart_stay_apart(project):
    assert project.run("print(adding(1)(10))") == (11, True)
    assert project.run("print(adding(2)(10))") == (12, True)
    assert project.run("print(adding(1)(10) * 100 + adding(2)(10))") == (1112, False)


def test_bounds_checks_have_their_own_code_and_catch_negative_indices(project):
    assert project.run() == (13, True)
    code = "import pytest; [pytest.raises(IndexError, entry, values, i) for i in (-1, 3)]"
    assert project.run(f"{code}; {CALL}", NUMBA_BOUNDSCHECK="1") == (13, True)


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
    assert (stdout, stderr.count("compiled again in every run")) == ("13 1\n", 1), stderr
    assert project.run() == (13, True)


def test_racing_and_damaged_caches(project):
    racers = [project.start() for _ in range(2)]
    assert [racer.communicate()[0] for racer in racers] == ["13\n"] * 2
    whole = {path: path.read_bytes() for path in project.cache.iterdir()}
    for damage in (lambda _: b"", lambda old: old[:500] + bytes([old[500] ^ 1]) + old[501:]):
        for path, content in whole.items():
            path.write_bytes(damage(content))
        assert project.run() == (13, True)
    assert project.run() == (13, False)


def test_a_cache_that_cannot_be_written_is_not_said_to_keep_anything(project):
    project.cache.write_text("a file, where a folder is needed")
    stdout, stderr = project.start().communicate()
    assert stdout == "13\n"
    assert f"cannot be kept in {project.cache}" in stderr
    assert "are kept" not in stderr


@pytest.mark.skipif(cpus.Cpu("x86-64-v3") not in cpus.runnable(), reason="needs AVX2")
def test_a_level_serves_the_cpus_that_have_all_of_its_features(project):
    features = cpus.own().features
    assert project.run(NUMBA_CPU_NAME="x86-64-v3") == (13, True)
    assert project.run() == (13, False)
    assert project.run(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=features) == (13, False)
    lacking = features.replace("+bmi2", "-bmi2")
    assert project.run(NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES=lacking) == (13, True)


def test_only_what_another_version_wrote_long_ago_is_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKMILL_CACHE_DIR", str(tmp_path))
    own = disk_cache.entry("own")
    old, recent = (tmp_path / f"{name}-0123{own.suffix}" for name in ("old", "recent"))
    foreign = tmp_path / "notes.txt"
    for path in (own, old, recent, foreign):
        path.write_bytes(b"")
    for path in (own, old, foreign):
        os.utime(path, (time.time() - 100 * 86400,) * 2)
    disk_cache.write(disk_cache.entry("new"), b"content")
    assert set(tmp_path.iterdir()) == {own, recent, foreign, disk_cache.entry("new")}
