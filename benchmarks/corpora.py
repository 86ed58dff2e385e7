"""The benchmarks' text and tokenizers. What is made from them is kept in the work folder."""

import base64
import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.harness import WORK, folder_from
from tests.oracles import fill_tiktoken_cache, tiktoken_encoding

CORPORA = ("prose", "code", "multilingual")
RUNS = ("one letter", "spaces", "digits", "DNA", "base64", "unpunctuated CJK")
SHORT_ROWS, MESSAGES = "short rows", "chat messages"


def folder() -> Path:
    built = WORK / "corpora"
    if not all((built / f"{name}.parquet").exists() for name in CORPORA):
        builder = folder_from("TOKMILL_REFERENCE_DATA") / "corpora/build.py"
        subprocess.run([sys.executable, builder, built], check=True)
    return built


def tokenizer_path(name: str) -> Path:
    """A rank file for one of OpenAI's encodings, and else a tokenizer.json."""
    if name.endswith("_base"):
        return fill_tiktoken_cache() / f"{name}.tiktoken"
    return folder_from("TOKMILL_TEST_TOKENIZERS") / name / "tokenizer.json"


def as_tokenizer_json(name: str) -> Path:
    """For `tokenizers`, which reads no rank files: every split of a token is a merge."""
    path, converted = tokenizer_path(name), WORK / f"{name}.json"
    if path.suffix == ".json":
        return path
    if not converted.exists():
        oracle = tiktoken_encoding(name)
        ranks = oracle._mergeable_ranks
        visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
        hidden = {byte: 256 + n for n, byte in enumerate(sorted(set(range(256)) - set(visible)))}
        spelt = {token: token.decode("latin-1").translate(hidden) for token in ranks}
        halves = ((token[:at], token[at:]) for token in ranks for at in range(1, len(token)))
        config = json.loads(tokenizer_path("llama3_1").read_bytes()) | {"added_tokens": []}
        config["post_processor"] = None
        config["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"] = oracle._pat_str
        config["model"]["vocab"] = {spelt[token]: rank for token, rank in ranks.items()}
        config["model"]["merges"] = [
            [spelt[a], spelt[b]] for a, b in halves if a in ranks and b in ranks
        ]
        converted.write_text(json.dumps(config))
    return converted


def spec(name: str) -> str:
    return name if name.endswith("_base") else str(tokenizer_path(name))


def column(name: str) -> Any:
    """A corpus, a million short rows, chat messages, or one row that is a megabyte-long run."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    if name in RUNS:
        return pa.array([_run(name)])
    if name == MESSAGES:  # text of another kind, that nothing was tuned on
        paths = sorted((folder_from("TOKMILL_REFERENCE_DATA") / "drafts").glob("*.parquet"))
        rows = (row for path in paths for row in pq.read_table(path)["messages"].to_pylist())
        return pa.array(list(dict.fromkeys(m["content"] or "" for row in rows for m in row)))
    path = _short_rows() if name == SHORT_ROWS else folder() / f"{name}.parquet"
    return pq.read_table(path, columns=["text"])["text"].combine_chunks()


def sample(name: str) -> Any:
    """Every twentieth document of a corpus, for slow contenders."""
    documents = column(name)
    return documents.take(list(range(0, len(documents), 20)))


def _short_rows() -> Path:
    """The prose, cut every 50 characters."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path = WORK / "short-rows.parquet"
    if not path.exists():
        text = "".join(column("prose").to_pylist())
        rows = [text[at : at + 50] for at in range(0, 50 * 10**6, 50)]
        pq.write_table(pa.table({"text": rows}), path, compression="zstd")
    return path


def _run(name: str) -> str:
    rng, size = random.Random(0), 10**6
    if name == "base64":
        return base64.b64encode(rng.randbytes(size * 3 // 4)).decode()
    if name == "unpunctuated CJK":  # the corpus's own, less everything else
        documents = column("multilingual")[:1500].to_pylist()
        return "".join(c for text in documents for c in text if "一" <= c <= "龥")[: size // 3]
    alphabet = {"one letter": "a", "spaces": " ", "digits": "0123456789", "DNA": "ACGT"}[name]
    return "".join(rng.choices(alphabet, k=size))
