"""Packages that tests and benchmarks need in one old version.

Each is installed in a folder of its own on first use. So the environment itself holds what a user
gets, and no extra has to pin or cap anything that tokmill imports.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.oracles import BUILD

# The tests' figures are at these prices, whatever a later table says.
FROZEN_PRICES = ["genai-prices==0.4.2"]
# transformers does not run on `tokenizers` 1.0, or on a later major version of the hub's client.
TRANSFORMERS = ["transformers==5.27.1", "tokenizers==0.23.3", "huggingface-hub==2.8.0"]


def folder_of(pins):
    folder = BUILD / "apart" / "+".join(pins)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=folder.parent)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, "--target", draft, *pins], check=True)
        Path(draft).rename(folder)
    return folder


def use(pins):
    """In this process and in those that it starts, in place of the environment's own versions."""
    folder = str(folder_of(pins))
    if folder not in sys.path:
        sys.path.insert(0, folder)
        inherited = os.environ.get("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, inherited]))
