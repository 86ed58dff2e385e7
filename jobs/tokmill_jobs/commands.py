"""The jobs. Each is a package here, with four modules:

- `command`: its own options, and a function named as the package that makes the job from them.
  It is imported for `--help`, so it imports nothing heavy;
- `job`: its `Job`;
- `view`: `blocks(summary)`, what a terminal shows;
- `report`: `answer(stored)` and `sections(stored)`, what the HTML report shows.
"""

import importlib
from pathlib import Path

from tokmill_jobs.options import JobCommand

_NAMES = sorted(path.parent.name for path in Path(__file__).parent.glob("*/command.py"))

JOBS: dict[str, JobCommand] = {
    name: getattr(importlib.import_module(f"tokmill_jobs.{name}.command"), name) for name in _NAMES
}
