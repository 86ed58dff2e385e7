"""python -m demo FOLDER: write the sample data there, and each job's answer and report."""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from demo.data import write_all
from demo.tour import TOUR

NEXT = """
Each job above showed its first lines. Each also has a report, such as
{folder}/results/chat/report.html. To go on:

  . .venv/bin/activate && cd {folder}
  tokmill cache agents.jsonl --policy anthropic    # a whole answer; --verbose has more
  tokmill count YOUR-FILES                         # Parquet, JSON, CSV or text
  tokmill chat YOUR-LOGS --group-by time:day       # such as ~/.claude/projects

docs/guides/ goes from a file of yours to a decision."""


def answer_of(screen: str) -> str:
    """Up to the first line that ends a sentence, or a paragraph."""
    return re.split(r"(?<=\.)\n|\n\n", screen, maxsplit=1)[0]


def main(folder: Path) -> None:
    def tokmill(arguments: str) -> str:
        command = [sys.executable, "-m", "tokmill_jobs", *shlex.split(arguments)]
        ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if ran.returncode:
            sys.exit(ran.stderr)
        return ran.stdout

    print("The first run on a machine compiles each job's kernels, for half a minute in all.")
    write_all(folder)
    for job, (title, arguments) in TOUR.items():
        shutil.rmtree(folder / "results" / job, ignore_errors=True)
        arguments = f"{job} {arguments} --out results/{job}"
        lines = textwrap.wrap(f"$ tokmill {arguments}", 96, break_on_hyphens=False)
        print(f"\n# {title}", " \\\n    ".join(lines), sep="\n", flush=True)
        print(answer_of(tokmill(arguments)), flush=True)
        tokmill(f"report results/{job}")
    print(NEXT.format(folder=folder))


main(Path(sys.argv[1]))
