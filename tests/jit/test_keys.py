"""A kernel's key changes with all that it is compiled from, and with nothing else."""

import importlib
import os
import pkgutil
import subprocess
import sys
import types

import pytest

import tokmill
from tests.oracles import ROOT
from tokmill.jit.kernel_class import Kernel

HELPERS = """
import numpy as np
from tokmill.base.array_types import I64
from tokmill.jit.arrays import Bundle
from tokmill.jit.emitting import WORD, emitted_by
from tokmill.jit.kernel import inlined, kernel

LIMIT, TABLE, UNUSED = 100, np.array([200, 0]), 900

class Inner(Bundle):
    first: int
    second: I64

class Outer(Bundle):
    inner: Inner

class Emitter:
    @property
    def amount(self):
        return WORD(300)

@emitted_by(lambda c, b, value: b.add(value, Emitter().amount))
def raised(value: int) -> int: ...

@inlined
def callee(value: int) -> int:
    return raised(value) + TABLE[0] if value in {400, "a", "b"} else 500

@kernel
def unrelated() -> int:
    return 800
"""
ENTRY = """
@helpers.kernel
def entry(outer: helpers.Outer) -> int:
    return helpers.callee(outer.inner.first) + helpers.LIMIT
"""


def key_with(helpers_source):
    """Return the key of the kernel in ENTRY, when the module that it uses has this source."""
    helpers = types.ModuleType("helpers")
    vars(helpers)["__name__"] = __name__  # `dataclasses` needs a module that can be looked up
    exec(helpers_source, vars(helpers))
    scope = {"helpers": helpers, "__name__": "entry"}
    exec(ENTRY, scope)
    return scope["entry"].key()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("100", "7"),  # a constant of another module
        ("200", "7"),  # an array
        ("300", "7"),  # a property that an operation's emitter uses
        ("400", "7"),  # a set
        ("500", "7"),  # a callee's literal
        ("500", "500.0"),
        ("b.add", "b.sub"),
        ("@inlined", "@kernel"),
        ("callee(value: int)", "callee(value: float)"),
        ("raised(value: int)", "raised(value: bool)"),
        ("first: int\n    second: I64", "second: I64\n    first: int"),
    ],
)
def test_all_that_a_kernel_reaches_is_in_its_key(old, new):
    assert key_with(HELPERS.replace(old, new)) != key_with(HELPERS)


def test_what_a_kernel_does_not_reach_is_not_in_its_key():
    edited = "# A comment\n" + HELPERS.replace("800", "7").replace("900", "7")
    assert key_with(edited) == key_with(HELPERS)


def all_keys():
    kernels = []
    for found in pkgutil.walk_packages(tokmill.__path__, "tokmill."):
        module = importlib.import_module(found.name)
        kernels += [value for value in vars(module).values() if isinstance(value, Kernel)]
    return [kernel.key() for kernel in dict.fromkeys(kernels)]


def test_every_process_finds_the_same_keys():
    """A kernel whose key depended on an address, or on a set's order, would always compile."""
    command = [sys.executable, "-c", "from tests.jit.test_keys import *; print(*all_keys())"]
    env = os.environ | {"PYTHONHASHSEED": "1"}
    ran = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True)
    assert ran.stdout.split() == all_keys()
    assert len(set(all_keys())) > 50
