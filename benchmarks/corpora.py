"""This module gives the benchmarks their text and their tokenizers.

Whatever it has to build is kept in the work folder for later runs.
"""

import base64
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import WORK, folder_from, reference_data
from demo.byte_level_bpe import vocab_and_merges
from tests.oracles import fill_tiktoken_cache, tiktoken_encoding

# These are the names of the texts that `column` gives.
CORPORA = ("prose", "code", "multilingual")
UNBROKEN_RUNS = ("one letter", "spaces", "digits", "DNA", "base64", "unpunctuated CJK")
SHORT_ROWS = "short rows"
MESSAGES = "chat messages"

_SHORT_ROW_COUNT = 1_000_000
_SHORT_ROW_CHARACTERS = 50
_RUN_BYTES = 1_000_000
_RUN_ALPHABETS = {"one letter": "a", "spaces": " ", "digits": "0123456789", "DNA": "ACGT"}


def folder() -> Path:
    """Return the folder with a Parquet file of each corpus, and build them if any is missing."""
    corpora = WORK / "corpora"
    if not all((corpora / f"{name}.parquet").exists() for name in CORPORA):
        builder = reference_data() / "corpora/build.py"
        subprocess.run([sys.executable, builder, corpora], check=True)
    return corpora


def is_openai_encoding(name: str) -> bool:
    return name.endswith("_base")


def tokenizer_path(name: str) -> Path:
    """Return the rank file of one of OpenAI's encodings, or an open model's tokenizer.json."""
    if is_openai_encoding(name):
        return fill_tiktoken_cache() / f"{name}.tiktoken"
    return folder_from("TOKMILL_TEST_TOKENIZERS") / name / "tokenizer.json"


def tokenizer_argument(name: str) -> str:
    """Return what tokmill takes for this tokenizer: a built-in encoding's name, or else a path."""
    return name if is_openai_encoding(name) else str(tokenizer_path(name))


def as_tokenizer_json(name: str) -> Path:
    """Return a tokenizer.json even for OpenAI's encodings, since `tokenizers` reads no ranks."""
    if not is_openai_encoding(name):
        return tokenizer_path(name)
    path = WORK / f"{name}.json"
    if not path.exists():
        encoding = tiktoken_encoding(name)
        vocab, merges = vocab_and_merges(encoding._mergeable_ranks)
        # Llama 3 has the same kind of tokenizer, so its file serves as the frame.
        config = json.loads(tokenizer_path("llama3_1").read_bytes())
        config["added_tokens"] = []
        config["post_processor"] = None
        config["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = encoding._pat_str
        config["model"]["vocab"] = vocab
        config["model"]["merges"] = merges
        path.write_text(json.dumps(config))
    return path


def column(name: str) -> Any:
    """Return the text of this name as an Arrow array. An unbroken run is a single row."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if name in UNBROKEN_RUNS:
        return pa.array([_unbroken_run(name)])
    if name == MESSAGES:
        return pa.array(_distinct_chat_messages())
    path = _short_rows_file() if name == SHORT_ROWS else folder() / f"{name}.parquet"
    return pq.read_table(path, columns=["text"])["text"].combine_chunks()


def sample(name: str) -> Any:
    """Return every twentieth document of a corpus, for contenders that are slow."""
    documents = column(name)
    return documents.take(list(range(0, len(documents), 20)))


def _distinct_chat_messages() -> list[str]:
    """Return recorded messages. They are another kind of text, on which nothing was tuned."""
    import pyarrow.parquet as pq

    distinct: dict[str, None] = {}  # a set that keeps its order
    for path in sorted((reference_data() / "drafts").glob("*.parquet")):
        for conversation in pq.read_table(path)["messages"].to_pylist():
            for message in conversation:
                distinct.setdefault(message["content"] or "")
    return list(distinct)


def _short_rows_file() -> Path:
    """Return a Parquet file of the prose, cut into short rows of equal length."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = WORK / "short-rows.parquet"
    if not path.exists():
        text = "".join(column("prose").to_pylist())
        starts = range(0, _SHORT_ROW_COUNT * _SHORT_ROW_CHARACTERS, _SHORT_ROW_CHARACTERS)
        rows = [text[start : start + _SHORT_ROW_CHARACTERS] for start in starts]
        pq.write_table(pa.table({"text": rows}), path, compression="zstd")
    return path


def _unbroken_run(name: str) -> str:
    rng = random.Random(0)
    if name == "base64":
        return base64.b64encode(rng.randbytes(_RUN_BYTES * 3 // 4)).decode()
    if name == "unpunctuated CJK":
        text = "".join(column("multilingual")[:1500].to_pylist())
        ideographs = "".join(character for character in text if "一" <= character <= "龥")
        return ideographs[: _RUN_BYTES // 3]  # each takes three bytes in UTF-8
    return "".join(rng.choices(_RUN_ALPHABETS[name], k=_RUN_BYTES))
