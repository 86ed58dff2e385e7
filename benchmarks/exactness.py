"""This suite compares the ids of the three corpora with those of tiktoken and tokenizers 1.0.

Nothing is timed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks import corpora
from benchmarks.harness import in_fresh_process, print_table
from tests import oracles

OPENAI_ENCODINGS = ("r50k_base", "p50k_base", "cl100k_base", "o200k_base")
OPEN_MODELS = (
    "gpt2",
    "roberta",
    "smollm2",
    "llama3_1",
    "qwen3",
    "deepseek_v3",
    "command_r_plus",
    "gemma3",
    "llama2",
    "t5",
    "bert",
)


class Comparison(NamedTuple):
    engine: str
    documents: int
    tokens: int
    differing_documents: int


def run(samples: int) -> None:
    rows = []
    differing_documents = 0
    for tokenizer in (*OPENAI_ENCODINGS, *OPEN_MODELS):
        result = Comparison(*in_fresh_process(compare, tokenizer))
        sizes = [f"{result.documents:,}", f"{result.tokens:,}"]
        rows.append([tokenizer, result.engine, *sizes, result.differing_documents])
        differing_documents += result.differing_documents
    headers = ["Tokenizer", "Engine", "Documents", "Tokens", "Documents that differ"]
    print_table("Equal ids", headers, rows)
    if differing_documents > 0:
        raise SystemExit("Some ids differ.")


def compare(tokenizer: str) -> Comparison:
    import numpy as np

    import tokmill
    from tokmill.base.threads import map_in_threads

    expected_ids = _oracle(tokenizer)

    def is_as_expected(ids_and_text: tuple[Any, Any]) -> bool:
        ids, text = ids_and_text
        return np.array_equal(ids.values, expected_ids(text.as_py()))

    encoding = tokmill.load_encoding(corpora.tokenizer_argument(tokenizer))
    documents = 0
    tokens = 0
    differing_documents = 0
    for name in corpora.CORPORA:
        texts = corpora.column(name)
        ids = encoding.encode_arrow(texts)
        matches = map_in_threads(is_as_expected, list(zip(ids, texts, strict=True)), None)
        documents += len(texts)
        tokens += len(ids.values)
        differing_documents += matches.count(False)
    return Comparison(encoding.engine.name, documents, tokens, differing_documents)


def _oracle(tokenizer: str) -> Callable[[str], Any]:
    """Return the other library's function from a text to its ids."""
    if tokenizer in OPENAI_ENCODINGS:
        encoding = oracles.tiktoken_encoding(tokenizer)
        return lambda text: encoding.encode_to_numpy(text, disallowed_special=())
    return oracles.LibraryTokenizer(corpora.tokenizer_path(tokenizer).read_text()).ordinary
