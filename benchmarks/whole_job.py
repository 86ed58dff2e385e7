"""This suite times `tokmill count` as a whole process on two cores, against scripts."""

from benchmarks import corpora, scripts
from benchmarks.harness import TOKMILL, call_process, medians, print_table, run_process


def run(samples: int) -> None:
    rows = []
    for tokenizer in ("o200k_base", "qwen3"):
        rows.extend(against_scripts(tokenizer, samples))
    headers = ["Tokenizer", "Script", "Its seconds", "tokmill's", "Speed ratio"]
    print_table("The three corpora, whole process, two cores", headers, rows)


def against_scripts(tokenizer: str, samples: int) -> list[list[str]]:
    """Return a row of the table for each script that can use this tokenizer."""
    paths = sorted(corpora.folder().glob("*.parquet"))

    def time_tokmill() -> float:
        argument = corpora.tokenizer_argument(tokenizer)
        return run_process(*TOKMILL, "count", "--workers", 2, *paths, "-t", argument).seconds

    def time_gigatoken() -> float:
        return call_process(scripts.with_gigatoken, tokenizer, paths).seconds

    def time_tiktoken() -> float:
        return call_process(scripts.with_tiktoken, tokenizer, paths).seconds

    def time_decoding() -> float:
        return call_process(scripts.only_decoding, paths).seconds

    contenders = {"tokmill": time_tokmill, "gigatoken": time_gigatoken}
    if corpora.is_openai_encoding(tokenizer):
        contenders["tiktoken"] = time_tiktoken
        contenders["pyarrow, only decoding"] = time_decoding
    time_tokmill()  # the kernels and the tables are cached from here on
    seconds = medians(contenders, samples)
    ours = seconds.pop("tokmill")
    return [
        [tokenizer, script, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}x"]
        for script, theirs in seconds.items()
    ]
