"""The wheel in a new environment outside the checkout, as a user installs it."""

import json
import os
import subprocess
import sys
import tomllib

from packaging.requirements import Requirement

from tests.oracles import ROOT

EXTRAS = ("dask", "delta", "hub", "report")


def users_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    of_extras = [one for name in EXTRAS for one in project["optional-dependencies"][name]]
    return list(map(Requirement, [*project["dependencies"], *of_extras]))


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

        self._python("hatchling", "build", "--target", "wheel", "--directory", folder)
        self._python("venv", "--without-pip", self.bin.parent)
        wanted = f"{next(folder.glob('*.whl'))}[{','.join(EXTRAS)}]"
        self._python(
            "pip", "--python", self.bin / "python", "install", "--no-compile", wanted, *pins
        )

    def _python(self, *arguments):
        command = [sys.executable, "-m", *arguments]
        ran = subprocess.run(command, cwd=ROOT, env=self.env, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr

    def run(self, program, *arguments, cwd, **env):
        command = [self.bin / program, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, env=self.env | env, capture_output=True, text=True)

    def summary(self, *arguments, cwd, **env):
        """Of a run that neither compiles nor warns."""
        ran = self.run("tokmill", *arguments, "--json", cwd=cwd, **env)
        assert (ran.returncode, ran.stderr) == (0, "")
        return json.loads(ran.stdout)
