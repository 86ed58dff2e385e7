"""What each release offered is still there. test_folders.py holds the summaries' keys."""

import functools
import inspect
import json
from pathlib import Path

import click
import pytest

import tokmill
from tokmill_jobs.cli import cli

RELEASES = sorted(Path(__file__).parent.glob("interface-*.json"))


def released(section):
    return [
        pytest.param(name, then, id=f"{path.stem}-{name}")
        for path in RELEASES
        for name, then in json.loads(path.read_text())[section].items()
    ]


@pytest.mark.parametrize(("name", "then"), released("signatures"))
def test_signatures_only_gain_optional_arguments(name, then):
    assert name.partition(".")[0] in tokmill.__all__
    found = functools.reduce(getattr, name.split("."), tokmill)
    if then is None:
        assert isinstance(found, property | functools.cached_property)
        return
    now = [
        f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" {p.default!r}")
        for p in inspect.signature(found).parameters.values()
    ]
    positional = [spelt for spelt in then if "POSITIONAL" in spelt]
    assert now[: len(positional)] == positional
    assert set(then) <= set(now)
    assert all(added.count(" ") >= 2 for added in set(now) - set(then))  # it has a default


@pytest.mark.parametrize(("name", "then"), released("flags"))
def test_flags_take_what_they_took(name, then):
    command = cli.get_command(click.Context(cli), name)
    options = {spelt: param for param in command.params for spelt in param.opts}
    for spellings, takes in then.items():
        (option,) = {options[spelt] for spelt in spellings.split()}
        kind, *choices = takes.split()
        assert option.is_flag == (kind == "switch"), spellings
        assert option.multiple or kind != "repeatable", spellings
        assert set(choices) <= set(getattr(option.type, "choices", ())), spellings
