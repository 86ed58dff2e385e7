"""The ids of the three corpora against tiktoken's and those of tokenizers 1.0. Nothing is timed."""

from typing import Any

from benchmarks import corpora
from benchmarks.harness import in_fresh_process, print_table
from tests import oracles

OPENAI = ("r50k_base", "p50k_base", "cl100k_base", "o200k_base")
OPEN = (
    *("gpt2", "roberta", "smollm2", "llama3_1", "qwen3", "deepseek_v3", "command_r_plus"),
    *("gemma3", "llama2", "t5", "bert"),
)


def compare(tokenizer: str) -> list[Any]:
    import numpy as np

    import tokmill
    from tokmill.base.threads import map_in_threads

    if tokenizer in OPENAI:
        oracle = oracles.tiktoken_encoding(tokenizer)

        def expected(text: str) -> Any:
            return oracle.encode_to_numpy(text, disallowed_special=())
    else:
        expected = oracles.LibraryTokenizer(corpora.tokenizer_path(tokenizer).read_text()).ordinary
    encoding, documents, tokens, differing = tokmill.load_encoding(corpora.spec(tokenizer)), 0, 0, 0
    for name in corpora.CORPORA:
        column = corpora.column(name)
        ours = encoding.encode_arrow(column)
        is_equal = map_in_threads(
            lambda pair: np.array_equal(pair[0].values, expected(pair[1].as_py())),
            list(zip(ours, column, strict=True)),
            None,
        )
        documents, tokens = documents + len(column), tokens + len(ours.values)
        differing += is_equal.count(False)
    return [tokenizer, encoding.engine.name, f"{documents:,}", f"{tokens:,}", differing]


def run(samples: int) -> None:
    rows = [in_fresh_process(compare, tokenizer) for tokenizer in (*OPENAI, *OPEN)]
    print_table(
        "Equal ids", ["Tokenizer", "Engine", "Documents", "Tokens", "Documents that differ"], rows
    )
    if any(row[-1] for row in rows):
        raise SystemExit("Some ids differ.")
