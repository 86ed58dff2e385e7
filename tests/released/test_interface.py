"""What version 0.1.0 offered is still there. test_folders.py holds its summaries' keys."""

import functools
import inspect
import json
from pathlib import Path

import click
import pytest

import tokmill
from tokmill_jobs.cli import cli

RELEASED = json.loads((Path(__file__).parent / "interface-0.1.0.json").read_text())


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_signatures_only_gain_optional_arguments(name):
    assert name.partition(".")[0] in tokmill.__all__
    found, then = functools.reduce(getattr, name.split("."), tokmill), RELEASED["signatures"][name]
    if then is None:
        assert inspect.isdatadescriptor(found)
        return
    now = [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" {p.default!r}")
        for p in inspect.signature(found).parameters.values()
    ]
    positional = [spelt for spelt in then if "POSITIONAL" in spelt]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all(added.count(" ") >= 2 for added in set(now) - set(then))  # it has a default


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_flags_take_what_they_took(name):
    command = cli.get_command(click.Context(cli), name)
    options = {spelt: param for param in command.params for spelt in param.opts}
    for spellings, takes in RELEASED["flags"][name].items():
        (option,) = {options[spelt] for spelt in spellings.split()}
        kind, *choices = takes.split()
        assert option.is_flag == (kind == "switch"), spellings
        assert option.multiple or kind != "repeatable", spellings
        assert set(choices) <= set(getattr(option.type, "choices", ())), spellings
