"""This module finds llama.cpp's programs, and makes a small real model for them.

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

_MODEL_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
# This maps each part of a tensor's name in transformers to that in GGUF.
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def program(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise Unavailable(f"llama.cpp's {name} is not on the PATH")
    return path


def model_file(quantization: str = "F16") -> Path:
    """Return the model as a GGUF file, made once. `quantization` is one of llama-quantize's."""
    path = WORK / "llama" / f"smollm2-{quantization}.gguf"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    if quantization == "F16":
        _convert(_download_model(), unfinished)
    else:
        command = [program("llama-quantize"), model_file(), unfinished, quantization]
        subprocess.run(command, check=True, capture_output=True)
    unfinished.rename(path)
    return path


def _download_model() -> Path:
    """Return the folder with the model's files as transformers has them."""
    from huggingface_hub import hf_hub_download

    try:
        (folder,) = {Path(hf_hub_download(MODEL, name)).parent for name in _MODEL_FILES}
    except OSError:
        raise Unavailable(f"{MODEL} cannot be downloaded") from None
    return folder


def _convert(folder: Path, target: Path) -> None:
    """Write the model as GGUF. llama.cpp's own converter is not in its package, and needs torch."""
    import gguf

    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    _add_architecture(writer, config)
    _add_tokenizer(writer, folder, config)
    _add_tensors(writer, folder, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_architecture(writer: Any, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    from gguf import TokenType

    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer_config = json.loads((folder / "tokenizer_config.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    special_ids = {token["id"] for token in tokenizer["added_tokens"]}
    token_types = [
        TokenType.CONTROL if token_id in special_ids else TokenType.NORMAL
        for token_id in range(len(vocab))
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types(token_types)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer_config["chat_template"])


def _add_tensors(writer: Any, folder: Path, config: dict[str, Any]) -> None:
    import ml_dtypes  # noqa: F401 - importing it gives NumPy a bfloat16
    from safetensors.numpy import load_file

    for name, weights in load_file(folder / "model.safetensors").items():
        for transformers_part, gguf_part in _GGUF_NAMES.items():
            name = name.replace(transformers_part, gguf_part)
        if ".attn_q." in name:
            weights = _interleave_halves(weights, heads=config["num_attention_heads"])
        elif ".attn_k." in name:
            weights = _interleave_halves(weights, heads=config["num_key_value_heads"])
        writer.add_tensor(name, weights.astype(np.float16 if weights.ndim > 1 else np.float32))


def _interleave_halves(weights: np.ndarray, heads: int) -> np.ndarray:
    """Reorder each head's rows for the rotary embedding of llama.cpp.

    transformers rotates a head's halves against each other, and llama.cpp its neighbouring rows.
    """
    head_size = len(weights) // heads
    halves = weights.reshape(heads, 2, head_size // 2, -1)
    return halves.swapaxes(1, 2).reshape(weights.shape)
