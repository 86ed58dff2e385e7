"""This module installs the wheel as a user does, in a new environment outside the checkout."""

import json
import os
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from tests.oracles import ROOT

EXTRAS = ("dask", "delta", "hub", "report")


def users_requirements():
    """Return what tokmill requires, with the extras that are meant for users."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = list(project["dependencies"])
    for extra in EXTRAS:
        requirements += project["optional-dependencies"][extra]
    return [Requirement(requirement) for requirement in requirements]


def lowest_pins():
    return [str(requirement).replace(">=", "==") for requirement in users_requirements()]


class Environment:
    def __init__(self, folder, pins):
        self.cache = folder / "cache"
        self.bin = folder / "venv/bin"
        # Nothing of the checkout, and nothing that tests install apart, can be imported there.
        self.env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.env["TOKMILL_CACHE_DIR"] = str(self.cache)
        self.env["PYTHONTZPATH"] = ""  # no zones but tzdata's, as on Windows and in slim images
        self.env["HF_HUB_OFFLINE"] = "1"

        self._run_module("hatchling", "build", "--target", "wheel", "--directory", folder)
        self._run_module("venv", "--without-pip", self.bin.parent)
        (wheel,) = folder.glob("*.whl")
        with_extras = f"{wheel}[{','.join(EXTRAS)}]"
        python = self.bin / "python"
        self._run_module("pip", "--python", python, "install", "--no-compile", with_extras, *pins)

    def _run_module(self, module, *arguments):
        """Run a module with the tests' own Python."""
        command = [sys.executable, "-m", module, *arguments]
        ran = subprocess.run(command, cwd=ROOT, env=self.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr

    def run(self, program, *arguments, cwd, **env):
        """Run a program of the new environment."""
        command = [self.bin / program, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=self.env | env, capture_output=True, text=True)

    def summary(self, *arguments, cwd, **env):
        """Run a job, check that it neither compiles nor warns, and return its summary."""
        ran = self.run("tokmill", *arguments, "--json", cwd=cwd, **env)
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout)
