"""`tokmill tokenize` as a whole process on two cores, against what a trainer's user would write."""

import hashlib
import json
import random
import shutil
import struct
from pathlib import Path

from benchmarks import corpora
from benchmarks.harness import (
    TOKMILL,
    WORK,
    Process,
    call_process,
    in_fresh_process,
    medians,
    print_table,
    run_process,
)
from tests import apart

_OUT = WORK / "tokenize-out"
# Conversations, the most exchanges in one, and the usual characters of a reply.
_SETS = {"short": (100_000, 1, 500), "long": (20_000, 5, 1500)}
_TEXT_MODEL = "llama3_1"


def run(samples: int) -> None:
    labels(min(samples, 3))  # the peers take up to a minute
    megatron(min(samples, 3))
    memory()


def tokenize(*arguments: object) -> Process:
    shutil.rmtree(_OUT, ignore_errors=True)
    return run_process(*TOKMILL, "tokenize", *arguments, "--workers", 2, "-o", _OUT, "--json")


def labels(samples: int) -> None:
    rows = [_labelling("short", "qwen3", samples), _labelling("long", "llama3_1", samples)]
    headers = ["conversations", "template", "ids", "datasets.map, s", "tokmill, s", "times as fast"]
    print_table("--labels assistant on JSON Lines; the peer makes ids and no labels", headers, rows)


def _labelling(name: str, model: str, samples: int) -> list[str]:
    path, folder, totals = _conversations(name), corpora.tokenizer_path(model).parent, set()

    def ours(*more: object) -> float:
        done = tokenize(path, "-t", folder, "--labels", "assistant", *more)
        totals.update([] if more else [json.loads(done.stdout)["totals"]["tokens"]])
        return done.seconds

    def theirs() -> float:
        shutil.rmtree(_OUT, ignore_errors=True)
        done = call_process(with_datasets, path, folder, _OUT)
        totals.add(json.loads(done.stdout.splitlines()[-1]))
        return done.seconds

    ours("--head", 10)  # the kernels and the tables are cached from here on
    seconds = medians({"theirs": theirs, "ours": ours}, samples)
    if len(totals) != 1:
        raise AssertionError(f"the contenders' totals differ: {totals}")
    return [f"{_SETS[name][0]:,} {name}", model, f"{totals.pop():,}", *_compared(seconds)]


def _compared(seconds: dict[str, float]) -> list[str]:
    theirs, ours = seconds["theirs"], seconds["ours"]
    return [f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.1f}"]


def _conversations(name: str) -> Path:
    path = WORK / f"tokenize-{name}.jsonl"
    if not path.exists():
        in_fresh_process(write_conversations, path.with_suffix(".partial"), *_SETS[name])
        path.with_suffix(".partial").replace(path)
    return path


def write_conversations(path: str, count: int, most_exchanges: int, reply_size: int) -> None:
    """Of passages from the prose corpus, so that no two are alike."""
    text, rng = "".join(corpora.column("prose").to_pylist()), random.Random(0)

    def said(role: str, size: int) -> dict[str, str]:
        start = rng.randrange(len(text) - 2 * size)
        return {"role": role, "content": text[start : start + rng.randrange(20, 2 * size)]}

    with Path(path).open("w") as file:
        for _ in range(count):
            messages = [said("system", 100)] * (rng.random() < 0.3)
            for _ in range(rng.randint(1, most_exchanges)):
                messages += said("user", reply_size // 4), said("assistant", reply_size)
            print(json.dumps({"messages": messages}), file=file)


def with_datasets(path: str, folder: str, cache: str) -> int:
    """In batches, which is faster than the usual row by row."""
    apart.use(apart.TRANSFORMERS)
    import datasets
    import pyarrow.compute as pc
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    mapped = datasets.Dataset.from_json(path, cache_dir=cache).map(
        lambda rows: {"input_ids": tokenizer.apply_chat_template(rows["messages"])["input_ids"]},
        batched=True,
        num_proc=2,
        remove_columns="messages",
    )
    return int(pc.sum(pc.list_value_length(mapped.data["input_ids"])).as_py())


def megatron(samples: int) -> None:
    path, tokenizer = corpora.folder() / "prose.parquet", corpora.tokenizer_path(_TEXT_MODEL)
    flags, digests = ("-t", tokenizer, "--format=megatron", "--special-tokens=parse"), set()

    def checked(done: Process) -> float:
        digests.add(tuple(map(_digest, (_OUT / "tokens.bin", _OUT / "tokens.idx"))))
        return done.seconds

    def theirs(is_version_1: bool) -> float:
        shutil.rmtree(_OUT, ignore_errors=True)
        return checked(call_process(with_tokenizers, path, tokenizer, _OUT, is_version_1))

    tokenize(path, *flags, "--head", 10)
    contenders = {
        "ours": lambda: checked(tokenize(path, *flags, "--bos", "--eos")),
        "tokenizers as transformers has it": lambda: theirs(False),
        "tokenizers 1.0": lambda: theirs(True),
    }
    seconds = medians(contenders, samples)
    if len(digests) != 1:
        raise AssertionError("the contenders' files differ")
    ours = seconds.pop("ours")
    rows = [[name, *_compared({"theirs": own, "ours": ours})] for name, own in seconds.items()]
    headers = ["script over", "its seconds", "tokmill's", "times as fast"]
    print_table(f"The prose to equal Megatron files, with {_TEXT_MODEL}", headers, rows)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def with_tokenizers(path: str, tokenizer_path: str, out: str, is_version_1: bool) -> None:
    """The library's batch call on two threads, with the start token that it adds by itself."""
    import os

    os.environ["RAYON_NUM_THREADS"] = "2"
    if not is_version_1:
        apart.use(apart.TRANSFORMERS)
    import numpy as np
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    tokenizer, sizes = Tokenizer.from_file(tokenizer_path), []
    tokenizer = tokenizer.compile() if is_version_1 else tokenizer
    encode = tokenizer.encode_batch if is_version_1 else tokenizer.encode_batch_fast
    config = json.loads(Path(tokenizer_path).with_name("tokenizer_config.json").read_bytes())
    end = tokenizer.token_to_id(config["eos_token"])
    Path(out).mkdir()
    with Path(out, "tokens.bin").open("wb") as file:
        for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"]):
            for encoded in encode(batch["text"].to_pylist()):
                sizes.append(file.write(np.array([*encoded.ids, end], "<i4").data))
    count, starts = len(sizes), np.cumsum([0, *sizes[:-1]], dtype="<i8")
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, 4, count, count + 1)
    parts = np.array(sizes, "<i4") // 4, starts, np.arange(count + 1, dtype="<i8")
    Path(out, "tokens.idx").write_bytes(header + b"".join(part.tobytes() for part in parts))


def memory() -> None:
    folder, rows = corpora.tokenizer_path(_TEXT_MODEL).parent, []
    jobs = {
        "prose to Megatron files": (corpora.folder() / "prose.parquet", "--format=megatron"),
        "long conversations": (_conversations("long"), "--labels=assistant"),
    }
    for name, (path, kind) in jobs.items():
        copies = WORK / "tokenize-copies"
        shutil.rmtree(copies, ignore_errors=True)
        copies.mkdir()
        for number in range(10):
            shutil.copyfile(path, copies / f"{number}{path.suffix}")
        flags = "-t", folder, kind, "--shuffle", "--validation=1%", "--shard-tokens=50000000"
        rows.append([name, *(f"{tokenize(one, *flags).peak_mb:.0f}" for one in (path, copies))])
        shutil.rmtree(copies)
    shutil.rmtree(_OUT)
    print_table("Peak MB with a shuffle, a split and shards", ["job", "once", "ten times"], rows)
