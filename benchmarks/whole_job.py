"""`tokmill count` as a whole process on two cores, against scripts."""

from benchmarks import corpora, scripts
from benchmarks.harness import (
    TOKMILL,
    call_process,
    medians,
    print_table,
    run_process,
)


def count_seconds(*arguments: object, **env: str) -> float:
    return run_process(*TOKMILL, "count", "--workers", 2, *arguments, env=env).seconds


def against_scripts(tokenizer: str, samples: int) -> list[list[str]]:
    paths = sorted(corpora.folder().glob("*.parquet"))
    contenders = {
        "tokmill": lambda: count_seconds(*paths, "-t", corpora.spec(tokenizer)),
        "gigatoken": lambda: call_process(scripts.with_gigatoken, tokenizer, paths).seconds,
    }
    if tokenizer.endswith("_base"):
        contenders["tiktoken"] = lambda: (
            call_process(scripts.with_tiktoken, tokenizer, paths).seconds
        )
        contenders["pyarrow, only decoding"] = lambda: (
            call_process(scripts.only_decoding, paths).seconds
        )
    contenders["tokmill"]()  # the kernels and the tables are cached from here on
    found = medians(contenders, samples)
    ours = found.pop("tokmill")
    return [
        [tokenizer, name, f"{s:.2f}", f"{ours:.2f}", f"{s / ours:.2f}x"]
        for name, s in found.items()
    ]


def run(samples: int) -> None:
    rows = [row for name in ("o200k_base", "qwen3") for row in against_scripts(name, samples)]
    headers = ["Tokenizer", "Script", "Its seconds", "tokmill's", "Speed ratio"]
    print_table("The three corpora, whole process, two cores", headers, rows)
