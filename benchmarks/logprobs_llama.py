"""This suite runs `tokmill logprobs` on llama.cpp's .kld files, against llama-perplexity and NumPy.

The text is the start of Python's language reference. The output of llama-perplexity is kept for
later runs.
"""

import re
import struct
import subprocess
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

from benchmarks import llama_cpp
from benchmarks.harness import (
    TOKMILL,
    WORK,
    call_process,
    medians,
    print_table,
    require,
    run_process,
)

_FOLDER = WORK / "kld"
_BASE = "F16"
_QUANTIZATIONS = ("Q8_0", "Q4_0")
_TIMED_QUANTIZATION = "Q4_0"
_CONTEXT = 256
_CHUNKS = 8
_COPIES = 10  # the files that are timed have the chunks this many times
_NUMPY_ROWS_PER_SLICE = 4

_HEADER = struct.Struct("<8siii")  # the magic, context, vocabulary size and number of chunks
_LOGPROB_RANGE = 16
_LOGPROB_STEP = _LOGPROB_RANGE / 65535  # a file holds each logprob in 16 bits
# This finds each figure of tokmill's summary in the output of llama-perplexity.
_FIGURE_PATTERNS = {
    "perplexity": r"Mean PPL\(base\) +: +(\S+)",
    "against_perplexity": r"Mean PPL\(Q\) +: +(\S+)",
    "mean_kl": r"Mean +KLD: +(\S+)",
    "mean_kl_error": r"Mean +KLD:.*± +(\S+)",
    "median_kl": r"Median +KLD: +(\S+)",
    "p99_kl": r"99\.0% +KLD: +(\S+)",
    "p999_kl": r"99\.9% +KLD: +(\S+)",
    "top1_agreement": r"Same top p: +(\S+)",
}


class KldContents(NamedTuple):
    context: int
    vocab_size: int
    chunks: int
    tokens: np.ndarray
    records: np.ndarray  # one for each scored token


def run(samples: int) -> None:
    require("gguf", "safetensors", "huggingface_hub")
    for quantization in _QUANTIZATIONS:
        against_llama_perplexity(quantization)
    against_numpy(samples)


def _llama_perplexity(log_name: str, quantization: str, *options: object) -> str:
    """Return the output of llama-perplexity. It runs only if there is no log of that name yet."""
    log = _FOLDER / f"{log_name}.log"
    if not log.exists():
        model = llama_cpp.model_file(quantization)
        command = [llama_cpp.program("llama-perplexity"), "-m", model, "-c", _CONTEXT, *options]
        arguments = [str(argument) for argument in command]
        process = subprocess.run(arguments, check=True, capture_output=True, text=True)
        log.write_text(process.stdout + process.stderr)
    return log.read_text()


def _kld_file(quantization: str) -> Path:
    """Return the file with this quantization's logprobs for the text."""
    _FOLDER.mkdir(parents=True, exist_ok=True)
    text_path = _FOLDER / "text.txt"
    words = " ".join(topics.values()).split()
    text_path.write_text(" ".join(words)[:40_000], "utf-8")
    path = _FOLDER / f"{quantization}.kld"
    options = ["-f", text_path, "--chunks", _CHUNKS, "--kl-divergence-base", path]
    _llama_perplexity(quantization, quantization, *options)
    return path


def against_llama_perplexity(quantization: str) -> None:
    base = _kld_file(_BASE)
    other = _kld_file(quantization)
    options = ["--kl-divergence-base", base, "--kl-divergence"]
    output = _llama_perplexity(f"{quantization}-against", quantization, *options)
    summary = run_process(*TOKMILL, "logprobs", base, "--against", other, "--json").json()
    tokens = summary["scored_rows"]

    rows = []
    for name, pattern in _FIGURE_PATTERNS.items():
        (printed,) = re.findall(pattern, output)
        theirs = float(printed)
        tolerance = _LOGPROB_STEP / 2
        if name == "top1_agreement":
            theirs /= 100  # it is printed as a percentage
            tolerance = 2 / tokens  # rounding can tie the two best tokens of a row
        difference = abs(summary[name] - theirs)
        if "perplexity" in name:
            difference /= theirs
        rows.append([name, f"{summary[name]:.6f}", f"{theirs:.6f}", f"{difference:.0e}"])
        assert difference < tolerance, rows
    title = f"{llama_cpp.MODEL}, {quantization} against {_BASE}, on {tokens:,} tokens"
    headers = ["", "tokmill", "llama-perplexity", "difference (relative, of a perplexity)"]
    print_table(title, headers, rows)


def against_numpy(samples: int) -> None:
    base = _FOLDER / f"long-{_BASE}.kld"
    other = _FOLDER / f"long-{_TIMED_QUANTIZATION}.kld"
    run_ours = partial(run_process, *TOKMILL, "logprobs", base, "--against", other, "--json")
    run_numpy = partial(call_process, mean_kl_in_numpy, base, other)
    contenders = {
        "tokmill, all figures, two threads": lambda: run_ours("--workers", 2).seconds,
        "tokmill, all figures, one thread": lambda: run_ours("--workers", 1).seconds,
        "NumPy, the mean KL alone": lambda: run_numpy().seconds,
    }
    try:
        call_process(write_lengthened, _kld_file(_BASE), base)
        call_process(write_lengthened, _kld_file(_TIMED_QUANTIZATION), other)
        ours = run_ours("--workers", 2)
        assert abs(ours.json()["mean_kl"] - run_numpy().json()) < 1e-5
        times = medians(contenders, samples)
        gigabytes = 2 * base.stat().st_size / 1e9
    finally:
        base.unlink(missing_ok=True)
        other.unlink(missing_ok=True)
    rows = [
        [name, f"{seconds:.2f}", f"{gigabytes / seconds:.2f}"] for name, seconds in times.items()
    ]
    title = (
        f"Two .kld files, {gigabytes:.1f} GB, whole process; tokmill peaks at {ours.peak_mb:.0f} MB"
    )
    print_table(title, ["", "s", "GB/s"], rows)


def _read_kld(path: str) -> KldContents:
    with Path(path).open("rb") as file:
        _, context, vocab_size, chunks = _HEADER.unpack(file.read(_HEADER.size))
    tokens = np.fromfile(path, "<i4", chunks * context, offset=_HEADER.size)
    even_vocab_size = vocab_size + vocab_size % 2
    record_type = [("scale", "<f4"), ("minimum", "<f4"), ("values", "<u2", even_vocab_size)]
    records = np.memmap(path, record_type, "r", offset=_HEADER.size + tokens.nbytes)
    return KldContents(context, vocab_size, chunks, tokens, records)


def write_lengthened(source: str, target: str) -> None:
    kld = _read_kld(source)
    with Path(target).open("wb") as file:
        file.write(_HEADER.pack(b"_logits_", kld.context, kld.vocab_size, kld.chunks * _COPIES))
        for _ in range(_COPIES):
            file.write(kld.tokens.data)
        for _ in range(_COPIES):
            file.write(kld.records.data)


def mean_kl_in_numpy(base: str, other: str) -> float:
    """Compute only the KL, in float32 and a few rows at a time, which is NumPy's fastest way."""
    base_records = _read_kld(base).records
    other_records = _read_kld(other).records
    total = 0.0
    for start in range(0, len(base_records), _NUMPY_ROWS_PER_SLICE):
        rows = slice(start, start + _NUMPY_ROWS_PER_SLICE)
        log_p, log_q = [_logprobs(records[rows]) for records in (base_records, other_records)]
        # Like llama-perplexity, the last factor masks the tokens that are too unlikely to store.
        total += float((np.exp(log_p) * (log_p - log_q) * (log_p > -_LOGPROB_RANGE)).sum())
    return total / len(base_records)


def _logprobs(records: np.ndarray) -> np.ndarray:
    return records["values"] * records["scale"][:, None] + records["minimum"][:, None]
