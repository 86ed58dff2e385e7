import importlib
import os
import pkgutil
import subprocess
import sys
import types

import pytest

import tokmill
from tests.oracles import ROOT
from tokmill.jit.kernel import Kernel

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


def key_with(source):
    helpers = types.ModuleType("helpers")
    vars(helpers)["__name__"] = __name__  # dataclasses look their module up
    exec(source, vars(helpers))
    exec(ENTRY, scope := {"helpers": helpers, "__name__": "entry"})
    return scope["entry"].key()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((str(number), "7") for number in (100, 200, 300, 400, 500)),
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


def test_nothing_else_is():
    edited = "# A comment\n" + HELPERS.replace("800", "7").replace("900", "7")
    assert key_with(edited) == key_with(HELPERS)


def all_keys():
    names = [found.name for found in pkgutil.walk_packages(tokmill.__path__, "tokmill.")]
    values = [value for name in names for value in vars(importlib.import_module(name)).values()]
    return [kernel.key() for kernel in dict.fromkeys(v for v in values if isinstance(v, Kernel))]


def test_every_process_finds_the_same_keys():
    """One that held an address, or the order of a set, would compile in every run."""
    command = [sys.executable, "-c", "from tests.jit.test_keys import *; print(*all_keys())"]
    env = os.environ | {"PYTHONHASHSEED": "1"}
    ran = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True)
    assert ran.stdout.split() == all_keys()
    assert len(set(all_keys())) > 50
