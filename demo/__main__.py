"""`python -m demo FOLDER` writes the sample data to FOLDER, and runs each job on it."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from demo.data import write_all
from demo.tour import TOUR

_SCREEN_WIDTH = 96
_NEXT_STEPS = """
Each job above showed its first lines. Each also has a report, such as
{folder}/results/chat/report.html. To go on:

  . .venv/bin/activate && cd {folder}
  tokmill cache agents.jsonl --policy anthropic    # a whole answer; --verbose has more
  tokmill count YOUR-FILES                         # Parquet, JSON, CSV or text
  tokmill chat YOUR-LOGS --group-by time:day       # such as ~/.claude/projects

docs/guides/ goes from a file of yours to a decision."""


def run_tokmill(arguments: str, folder: Path) -> str:
    """Run the command in `folder` and return its output. If it fails, exit with its error."""
    command = [sys.executable, "-m", "tokmill_jobs", *shlex.split(arguments)]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        sys.exit(process.stderr)
    return process.stdout


def as_typed_in_a_shell(arguments: str) -> str:
    lines = textwrap.wrap(f"$ tokmill {arguments}", _SCREEN_WIDTH, break_on_hyphens=False)
    return " \\\n    ".join(lines)


def first_lines(output: str) -> str:
    """Return the output up to the first line that ends a sentence or a paragraph."""
    return re.split(r"(?<=\.)\n|\n\n", output, maxsplit=1)[0]


def main(folder: Path) -> None:
    print("The first run on a machine compiles each job's kernels, for half a minute in all.")
    write_all(folder)
    for job, stop in TOUR.items():
        out = f"results/{job}"
        shutil.rmtree(folder / out, ignore_errors=True)
        arguments = f"{job} {stop.arguments} --out {out}"
        print(f"\n# {stop.title}")
        print(as_typed_in_a_shell(arguments), flush=True)
        output = run_tokmill(arguments, folder)
        print(first_lines(output), flush=True)
        run_tokmill(f"report {out}", folder)
    print(_NEXT_STEPS.format(folder=folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
