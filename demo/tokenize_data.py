"""This module writes `toy-model/`, which stands in for an open model and needs no download.

It has all that `tokenize --labels` reads: a tokenizer, its special tokens and a chat template.
"""

import json
from pathlib import Path
from typing import Any

import tokmill
from demo.byte_level_bpe import vocab_and_merges

_ORDINARY_TOKENS = 8000  # the first of GPT-2's
_SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_CHAT_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def write(folder: Path) -> None:
    model_folder = folder / "toy-model"
    model_folder.mkdir(parents=True, exist_ok=True)
    config = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    (model_folder / "tokenizer.json").write_text(json.dumps(_tokenizer()))
    (model_folder / "tokenizer_config.json").write_text(json.dumps(config))
    (model_folder / "chat_template.jinja").write_text(_CHAT_TEMPLATE)


def _tokenizer() -> dict[str, Any]:
    tokens = tokmill.get_encoding("r50k_base").decode_tokens_bytes(range(_ORDINARY_TOKENS))
    vocab, merges = vocab_and_merges({token: rank for rank, token in enumerate(tokens)})
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    added_tokens = [
        {"id": token_id, "content": text, "special": True, **flags}
        for token_id, text in enumerate(_SPECIAL_TOKENS, start=_ORDINARY_TOKENS)
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    return {
        "added_tokens": added_tokens,
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges},
    }
