"""`toy-model/`: what `tokenize --labels` reads of an open model, made with no download."""

import json
from pathlib import Path

import tokmill

_TOKENS = 8000  # the first of GPT-2's
_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_TEMPLATE = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}
<|im_start|>assistant
{% endif %}
"""


def write(folder: Path) -> None:
    visible = {*range(33, 127), *range(161, 173), *range(174, 256)}
    hidden = {byte: 256 + n for n, byte in enumerate(sorted(set(range(256)) - visible))}
    tokens = tokmill.get_encoding("r50k_base").decode_tokens_bytes(range(_TOKENS))
    ids = {token.decode("latin-1").translate(hidden): id_ for id_, token in enumerate(tokens)}
    halves = ((token[:at], token[at:]) for token in ids for at in range(1, len(token)))
    merges = [pair for pair in halves if pair[0] in ids and pair[1] in ids]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    tokenizer = {
        "added_tokens": [
            {"id": id_, "content": text, "special": True, **flags}
            for id_, text in enumerate(_SPECIAL, _TOKENS)
        ],
        "pre_tokenizer": bytes_,
        "decoder": bytes_,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }
    config = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    (model := folder / "toy-model").mkdir(parents=True, exist_ok=True)
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text(json.dumps(config))
    (model / "chat_template.jinja").write_text(_TEMPLATE)
