"""python -m demo FOLDER: write the sample data there, and show each job and its report."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from demo.data import write_all

TOUR = {
    "count": ("This Python's standard library", "stdlib.parquet --group-by package --keep path"),
    "tokenize": ("The same, as training files", "stdlib.parquet --format megatron --eos"),
    "chat": ("Made-up request logs", "requests.jsonl --time-column time --group-by team"),
    "drafts": (
        "Made-up prompts and replies",
        "replies.parquet --prompt-column prompt --reply-column reply --group-by task",
    ),
    "cache": ("A made-up log of agents", "agents.jsonl --policy anthropic --group-by agent"),
    "logprobs": (
        "Logits of two made-up toy models",
        "logits.parquet --token-column token --against draft_logits --group-by source",
    ),
}


def main(folder: Path) -> None:
    def tokmill(arguments: str) -> None:
        print(f"$ tokmill {arguments}", flush=True)
        command = [sys.executable, "-m", "tokmill_jobs", *shlex.split(arguments)]
        subprocess.run(command, cwd=folder, check=True)

    write_all(folder)
    for job, (title, arguments) in TOUR.items():
        shutil.rmtree(folder / "results" / job, ignore_errors=True)
        print(f"\n# {title}\n")
        tokmill(f"{job} {arguments} --out results/{job}")
        tokmill(f"report results/{job}")
    print(f"\nThe data and the results are in {folder}. Open {folder}/results/count/report.html.")


main(Path(sys.argv[1]))
