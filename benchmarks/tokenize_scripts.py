"""These are the scripts that a trainer's user would write in place of `tokmill tokenize`.

Each is timed as a whole process, so it imports only what it needs.
"""

import json
import os
import struct
from pathlib import Path
from typing import Any

from tests import apart

_ID_BYTES = 4
_MEGATRON_VERSION = 1
_MEGATRON_INT32_CODE = 4


def with_datasets(path: str, model_folder: str, cache_folder: str) -> int:
    """Apply the chat template, and return the number of ids.

    This maps in batches, which is faster than the usual row by row.
    """
    apart.use(apart.TRANSFORMERS)
    import datasets
    import pyarrow.compute as pc
    from transformers import AutoTokenizer

    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(model_folder)

    def with_ids(rows: dict[str, Any]) -> dict[str, Any]:
        tools = rows["tools"][0] if "tools" in rows else None  # All rows have the same.
        encoded = tokenizer.apply_chat_template(rows["messages"], tools=tools)
        return {"input_ids": encoded["input_ids"]}

    dataset = datasets.Dataset.from_json(path, cache_dir=cache_folder)
    mapped = dataset.map(with_ids, batched=True, num_proc=2, remove_columns=dataset.column_names)
    return int(pc.sum(pc.list_value_length(mapped.data["input_ids"])).as_py())


def with_tokenizers(path: str, tokenizer_path: str, out: str, is_version_1: bool) -> None:
    """Write Megatron's files with the library's batch call, on two threads.

    The library adds the start token by itself, but not the end token.
    """
    os.environ["RAYON_NUM_THREADS"] = "2"
    if not is_version_1:
        apart.use(apart.TRANSFORMERS)
    import numpy as np
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path)
    if is_version_1:
        tokenizer = tokenizer.compile()
        encode_batch = tokenizer.encode_batch
    else:
        encode_batch = tokenizer.encode_batch_fast
    config = json.loads(Path(tokenizer_path).with_name("tokenizer_config.json").read_bytes())
    end_id = tokenizer.token_to_id(config["eos_token"])

    Path(out).mkdir()
    lengths = []
    with Path(out, "tokens.bin").open("wb") as file:
        for batch in pq.ParquetFile(path).iter_batches(1000, columns=["text"]):
            for encoded in encode_batch(batch["text"].to_pylist()):
                ids = np.array([*encoded.ids, end_id], "<i4")
                file.write(ids.data)
                lengths.append(len(ids))
    Path(out, "tokens.idx").write_bytes(_megatron_index(lengths))


def _megatron_index(lengths: list[int]) -> bytes:
    """Return the index of sequences with these lengths, each of which is one document."""
    import numpy as np

    byte_offsets = _ID_BYTES * np.cumsum([0, *lengths[:-1]], dtype="<i8")
    document_edges = np.arange(len(lengths) + 1, dtype="<i8")
    header = struct.pack(
        "<9sQBQQ",
        b"MMIDIDX",
        _MEGATRON_VERSION,
        _MEGATRON_INT32_CODE,
        len(lengths),
        len(document_edges),
    )
    arrays = [np.array(lengths, "<i4"), byte_offsets, document_edges]
    return header + b"".join(array.tobytes() for array in arrays)
