"""Tests and benchmarks need some packages in one old version.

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
    """Return the folder that has these versions, and install them there if it is missing."""
    folder = BUILD / "apart" / "+".join(pins)
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = tempfile.mkdtemp(dir=folder.parent)
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*install, "--target", draft, *pins], check=True)
        Path(draft).rename(folder)
    return folder


def use(pins):
    """Import these versions in place of the environment's, here and in child processes."""
    folder = str(folder_of(pins))
    if folder not in sys.path:
        sys.path.insert(0, folder)
        search_path = [folder]
        if inherited := os.environ.get("PYTHONPATH"):
            search_path.append(inherited)
        os.environ["PYTHONPATH"] = os.pathsep.join(search_path)
