"""`tokmill logprobs` on llama.cpp's files, against llama-perplexity and against NumPy.

The text is the start of Python's language reference. What llama-perplexity makes of it is kept.
"""

import json
import re
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

from benchmarks import llama_cpp
from benchmarks.harness import TOKMILL, WORK, call_process, medians, print_table, run_process
from benchmarks.logprobs import require

_BASE, _QUANTIZATIONS = "F16", ("Q8_0", "Q4_0")
_CONTEXT, _CHUNKS = 256, 8
_COPIES = 10  # of the chunks, in the files that are timed
_STEP = 16 / 65535  # between the logprobs that a file can hold
_PRINTED = {
    "perplexity": r"Mean PPL\(base\) +: +(\S+)",
    "against_perplexity": r"Mean PPL\(Q\) +: +(\S+)",
    "mean_kl": r"Mean +KLD: +(\S+)",
    "mean_kl_error": r"Mean +KLD:.*± +(\S+)",
    "median_kl": r"Median +KLD: +(\S+)",
    "p99_kl": r"99\.0% +KLD: +(\S+)",
    "p999_kl": r"99\.9% +KLD: +(\S+)",
    "top1_agreement": r"Same top p: +(\S+)",
}


def _perplexity(name: str, quantization: str, *options: object) -> str:
    """What llama-perplexity printed, on the one run of that name."""
    if not (log := WORK / "kld" / f"{name}.log").exists():
        model = llama_cpp.model_file(quantization)
        command = llama_cpp.program("llama-perplexity"), "-m", model, "-c", _CONTEXT, *options
        ran = subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True)
        log.write_text(ran.stdout + ran.stderr)
    return log.read_text()


def _kld_file(quantization: str) -> Path:
    text, path = WORK / "kld/text.txt", WORK / "kld" / f"{quantization}.kld"
    text.parent.mkdir(parents=True, exist_ok=True)
    text.write_text(" ".join(" ".join(topics.values()).split())[:40_000], "utf-8")
    options = "-f", text, "--chunks", _CHUNKS, "--kl-divergence-base", path
    _perplexity(quantization, quantization, *options)
    return path


def _compare(quantization: str) -> None:
    base, other = _kld_file(_BASE), _kld_file(quantization)
    options = "--kl-divergence-base", base, "--kl-divergence"
    printed = _perplexity(f"{quantization}-against", quantization, *options)
    summary = json.loads(
        run_process(*TOKMILL, "logprobs", base, "--against", other, "--json").stdout
    )
    rows = []
    for name, pattern in _PRINTED.items():
        (spelt,) = re.findall(pattern, printed)
        theirs = float(spelt) / (100 if name == "top1_agreement" else 1)
        gap = abs(summary[name] - theirs) / (theirs if "perplexity" in name else 1)
        rows.append([name, f"{summary[name]:.6f}", f"{theirs:.6f}", f"{gap:.0e}"])
        # Rounding can tie the two best tokens of a row.
        assert gap < (2 / summary["scored_rows"] if name == "top1_agreement" else _STEP / 2), rows
    title = (
        f"{llama_cpp.MODEL}, {quantization} against {_BASE}, on {summary['scored_rows']:,} tokens"
    )
    print_table(
        title, ["", "tokmill", "llama-perplexity", "difference (relative, of a perplexity)"], rows
    )


def _parts(path: str) -> tuple[np.ndarray, np.ndarray]:
    context, width, chunks = np.fromfile(path, "<i4", 3, offset=8).tolist()
    record = [("scale", "<f4"), ("minimum", "<f4"), ("values", "<u2", width + width % 2)]
    tokens = np.fromfile(path, "<i4", chunks * context, offset=20)
    return tokens, np.memmap(path, record, "r", 20 + tokens.nbytes)


def lengthen(source: str, target: str) -> None:
    tokens, records = _parts(source)
    sizes = np.fromfile(source, "<i4", 3, offset=8) * np.int32([1, 1, _COPIES])
    with Path(target).open("wb") as file:
        file.writelines(
            [b"_logits_", sizes.data, *[tokens.data] * _COPIES, *[records.data] * _COPIES]
        )


def mean_kl_in_numpy(base: str, other: str) -> float:
    """Only the KL, in float32 and a few rows at a time, which is NumPy's best."""
    (_, ours), (_, theirs), total = _parts(base), _parts(other), 0.0
    for first in range(0, len(ours), 4):
        log_p, log_q = (
            rows["values"] * rows["scale"][:, None] + rows["minimum"][:, None]
            for rows in (ours[first : first + 4], theirs[first : first + 4])
        )
        total += float((np.exp(log_p) * (log_p - log_q) * (log_p > -16)).sum())
    return total / len(ours)


def _time(samples: int) -> None:
    names = _BASE, _QUANTIZATIONS[-1]
    base, other = paths = [WORK / "kld" / f"long-{name}.kld" for name in names]
    try:
        for name, path in zip(names, paths, strict=True):
            call_process(lengthen, _kld_file(name), path)
        command = *TOKMILL, "logprobs", base, "--against", other, "--json", "--workers"
        ours, numpy = run_process(*command, 2), call_process(mean_kl_in_numpy, base, other)
        assert abs(json.loads(ours.stdout)["mean_kl"] - float(numpy.stdout)) < 1e-5
        contenders = {
            "tokmill, all figures, two threads": lambda: run_process(*command, 2).seconds,
            "tokmill, all figures, one thread": lambda: run_process(*command, 1).seconds,
            "NumPy, the mean KL alone": lambda: call_process(mean_kl_in_numpy, base, other).seconds,
        }
        seconds, size = medians(contenders, samples), 2 * base.stat().st_size / 1e9
    finally:
        for path in paths:
            path.unlink(missing_ok=True)
    rows = [[name, f"{time:.2f}", f"{size / time:.2f}"] for name, time in seconds.items()]
    title = f"Two .kld files, {size:.1f} GB, whole process; tokmill peaks at {ours.peak_mb:.0f} MB"
    print_table(title, ["", "s", "GB/s"], rows)


def run(samples: int) -> None:
    require("gguf", "safetensors", "huggingface_hub")
    for quantization in _QUANTIZATIONS:
        _compare(quantization)
    _time(samples)
