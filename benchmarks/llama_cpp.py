"""llama.cpp's programs, and a small real model for them: what the checks against it share.

The programs are looked for on the PATH. conda-forge has them, in its package `llama.cpp`.
"""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import WORK, Unavailable

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

_MODEL_FILES = "config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
_TENSOR_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise Unavailable(f"llama.cpp's {name} is not on the PATH")
    return path


def model_folder() -> Path:
    """The model as transformers has it, with its tokenizer."""
    from huggingface_hub import hf_hub_download

    try:
        (folder,) = {Path(hf_hub_download(MODEL, name)).parent for name in _MODEL_FILES}
    except OSError:
        raise Unavailable(f"{MODEL} cannot be downloaded") from None
    return folder


def model_file(quantization: str = "F16") -> Path:
    """The model as a GGUF file, which is made once. `quantization` is one of llama-quantize's."""
    if not (path := WORK / "llama" / f"smollm2-{quantization}.gguf").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part")
        if quantization == "F16":
            _convert(model_folder(), unfinished)
        else:
            command = program("llama-quantize"), model_file(), unfinished, quantization
            subprocess.run(command, check=True, capture_output=True)
        unfinished.rename(path)
    return path


def _convert(folder: Path, target: Path) -> None:
    """llama.cpp's own converter is not in its package, and needs torch."""
    import gguf
    import ml_dtypes  # noqa: F401 - which gives NumPy a bfloat16
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    head_size = config["hidden_size"] // heads["attn_q"]
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads["attn_q"])
    writer.add_head_count_kv(heads["attn_k"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(head_size)
    _add_tokenizer(writer, folder, config)
    for name, weights in load_file(folder / "model.safetensors").items():
        for theirs, ours in _TENSOR_NAMES.items():
            name = name.replace(theirs, ours)
        if count := heads.get(name.split(".")[-2]):
            # transformers rotates a head's halves against each other, and llama.cpp its neighbours.
            halves = weights.reshape(count, 2, head_size // 2, -1)
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        writer.add_tensor(name, weights.astype(np.float16 if weights.ndim > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    import gguf

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids, kinds = tokenizer["model"]["vocab"], gguf.TokenType
    special = {token["id"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [kinds.CONTROL if n in special else kinds.NORMAL for n in range(len(ids))]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        json.loads((folder / "tokenizer_config.json").read_text())["chat_template"]
    )
