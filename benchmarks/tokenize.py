"""This suite times `tokmill tokenize` as a whole process on two cores, against scripts."""

import hashlib
import json
import random
import shutil
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import corpora
from benchmarks.harness import (
    TOKMILL,
    WORK,
    FinishedProcess,
    call_process,
    medians,
    print_table,
    run_process,
)
from benchmarks.tokenize_scripts import with_datasets, with_tokenizers


class ConversationSet(NamedTuple):
    conversations: int
    max_exchanges: int
    typical_reply_characters: int
    has_reasoning: bool = False
    has_tools: bool = False  # Each reply follows a call and its result.


_SETS = {
    "short": ConversationSet(100_000, max_exchanges=1, typical_reply_characters=500),
    "long": ConversationSet(20_000, max_exchanges=5, typical_reply_characters=1500),
    "reasoning": ConversationSet(20_000, 1, typical_reply_characters=1000, has_reasoning=True),
    "tool-calling": ConversationSet(20_000, 2, typical_reply_characters=500, has_tools=True),
}
_TITLE = {"type": "string", "description": "The title of the book"}
_TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": f"{verb}_book",
            "description": f"Ask the library to {verb} a book, and give its answer.",
            "parameters": {"type": "object", "properties": {"title": _TITLE}},
        },
    }
    for verb in ("find", "lend", "renew", "order", "review")
]
_OUT = WORK / "tokenize-out"
_TEXT_MODEL = "llama3_1"


def run(samples: int) -> None:
    samples = min(samples, 3)  # the peers take up to a minute
    labels(samples)
    megatron(samples)
    memory()


def tokenize(*arguments: object) -> FinishedProcess:
    _clear_out()
    return run_process(*TOKMILL, "tokenize", *arguments, "--workers", 2, "-o", _OUT, "--json")


def _clear_out() -> None:
    shutil.rmtree(_OUT, ignore_errors=True)


def _compared(their_seconds: float, our_seconds: float) -> list[str]:
    return [f"{their_seconds:.1f}", f"{our_seconds:.1f}", f"{their_seconds / our_seconds:.1f}"]


def labels(samples: int) -> None:
    models = dict.fromkeys(_SETS, "qwen3") | {"long": "llama3_1"}
    rows = [_labels_row(set_name, model, samples) for set_name, model in models.items()]
    headers = ["conversations", "template", "ids", "datasets.map, s", "tokmill, s", "times as fast"]
    print_table("--labels assistant on JSON Lines; the peer makes ids and no labels", headers, rows)


def _labels_row(set_name: str, model: str, samples: int) -> list[str]:
    path = _conversations_file(set_name)
    model_folder = corpora.tokenizer_path(model).parent
    arguments = [path, "-t", model_folder, "--labels", "assistant"]
    token_totals = set()

    def time_ours() -> float:
        process = tokenize(*arguments)
        token_totals.add(process.json()["totals"]["tokens"])
        return process.seconds

    def time_theirs() -> float:
        _clear_out()
        process = call_process(with_datasets, path, model_folder, _OUT)
        token_totals.add(process.return_value())
        return process.seconds

    tokenize(*arguments, "--head", 10)  # the kernels and the tables are cached from here on
    theirs, ours = medians({"theirs": time_theirs, "ours": time_ours}, samples).values()
    if len(token_totals) != 1:
        raise AssertionError(f"the contenders' totals differ: {token_totals}")
    label = f"{_SETS[set_name].conversations:,} {set_name}"
    return [label, model, f"{token_totals.pop():,}", *_compared(theirs, ours)]


def _conversations_file(set_name: str) -> Path:
    path = WORK / f"tokenize-{set_name}.jsonl"
    if not path.exists():
        unfinished = path.with_suffix(".partial")
        call_process(write_conversations, unfinished, set_name)
        unfinished.replace(path)
    return path


def write_conversations(path: str, set_name: str) -> None:
    """Write conversations of random passages from the prose corpus, so that no two are alike."""
    sizes = _SETS[set_name]
    prose = "".join(corpora.column("prose").to_pylist())
    rng = random.Random(0)

    def message(role: str, typical_characters: int) -> dict[str, str]:
        max_characters = 2 * typical_characters
        start = rng.randrange(len(prose) - max_characters)
        length = rng.randrange(20, max_characters)
        return {"role": role, "content": prose[start : start + length]}

    with Path(path).open("w") as file:
        for _ in range(sizes.conversations):
            system_message = message("system", 100)
            messages = [system_message] if rng.random() < 0.3 else []
            for _ in range(rng.randint(1, sizes.max_exchanges)):
                messages.append(message("user", sizes.typical_reply_characters // 4))
                if sizes.has_tools:
                    messages.append(_call_of(rng.choice(_TOOLS), rng.randrange(10**6)))
                    messages.append(message("tool", sizes.typical_reply_characters))
                reply = message("assistant", sizes.typical_reply_characters)
                if sizes.has_reasoning:
                    thought = message("assistant", 3 * sizes.typical_reply_characters)
                    reply["reasoning_content"] = thought["content"]
                messages.append(reply)
            row = {"messages": messages} | ({"tools": _TOOLS} if sizes.has_tools else {})
            print(json.dumps(row), file=file)


def _call_of(tool: dict[str, Any], number: int) -> dict[str, Any]:
    function = {"name": tool["function"]["name"], "arguments": {"title": f"Book {number}"}}
    call = {"type": "function", "function": function}
    return {"role": "assistant", "content": "", "tool_calls": [call]}


def megatron(samples: int) -> None:
    path = corpora.folder() / "prose.parquet"
    tokenizer = corpora.tokenizer_path(_TEXT_MODEL)
    arguments = [path, "-t", tokenizer, "--format=megatron", "--special-tokens=parse"]
    digests = set()

    def time_ours() -> float:
        seconds = tokenize(*arguments, "--bos", "--eos").seconds
        digests.add(_digests_of_megatron_files())
        return seconds

    def time_theirs(is_version_1: bool) -> float:
        _clear_out()
        seconds = call_process(with_tokenizers, path, tokenizer, _OUT, is_version_1).seconds
        digests.add(_digests_of_megatron_files())
        return seconds

    tokenize(*arguments, "--head", 10)  # the kernels and the tables are cached from here on
    contenders = {
        "ours": time_ours,
        "tokenizers as transformers has it": partial(time_theirs, is_version_1=False),
        "tokenizers 1.0": partial(time_theirs, is_version_1=True),
    }
    times = medians(contenders, samples)
    if len(digests) != 1:
        raise AssertionError("the contenders' files differ")
    ours = times.pop("ours")
    rows = [[script, *_compared(theirs, ours)] for script, theirs in times.items()]
    headers = ["script over", "its seconds", "tokmill's", "times as fast"]
    print_table(f"The prose to equal Megatron files, with {_TEXT_MODEL}", headers, rows)


def _digests_of_megatron_files() -> tuple[str, str]:
    return _digest(_OUT / "tokens.bin"), _digest(_OUT / "tokens.idx")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def memory() -> None:
    prose = corpora.folder() / "prose.parquet"
    conversations = _conversations_file("long")
    rows = [
        ["prose to Megatron files", *_peaks(prose, "--format=megatron")],
        ["long conversations", *_peaks(conversations, "--labels=assistant")],
    ]
    _clear_out()
    print_table("Peak MB with a shuffle, a split and shards", ["job", "once", "ten times"], rows)


def _peaks(path: Path, flag: str) -> list[str]:
    """Return two cells: the peak MB on the file, and on ten copies of it."""
    copies = WORK / "tokenize-copies"
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for number in range(10):
        partition = copies / f"copy={number}"  # In one folder, equal files could count once.
        partition.mkdir()
        shutil.copyfile(path, partition / path.name)
    model_folder = corpora.tokenizer_path(_TEXT_MODEL).parent
    flags = ["-t", model_folder, flag, "--shuffle", "--validation=1%", "--shard-tokens=50000000"]
    once = tokenize(path, *flags)
    ten_times = tokenize(copies, *flags)
    shutil.rmtree(copies)
    return [f"{once.peak_mb:.0f}", f"{ten_times.peak_mb:.0f}"]
