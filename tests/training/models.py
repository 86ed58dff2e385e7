"""This module writes a small open model with any chat template. transformers is its oracle."""

import functools
import itertools
import json

from tests.prompts.samples import said

SPECIALS = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<pad>"]
_REPLY = (
    "{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<call>{{ c.function.name }}"
    "{{ c.function.arguments | tojson }}</call>{% endfor %}"
    "<|im_end|>"
)


def chatml(start="", end=""):
    """Return a ChatML template, with `start` and `end` around what the assistant generates."""
    return (
        "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
        f"{start}{_REPLY}{end}"
        "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '\n' }}{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    )


CHATML = chatml()
TAGGED = chatml("{% generation %}", "{% endgeneration %}")


@functools.cache
def _tokenizer_json():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=SPECIALS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    text = "Name a river. The Nile is a long river, assistant: user system\n\n\n é é    x"
    tokenizer.train_from_iterator([text] * 3, trainer)
    return tokenizer.to_str()


def write_model(folder, template=CHATML, more_specials=(), **config):
    """Write the model's files, with `config` added to its tokenizer_config.json."""
    from tokenizers import Tokenizer

    folder.mkdir(parents=True, exist_ok=True)
    tokenizer = Tokenizer.from_str(_tokenizer_json())
    tokenizer.add_special_tokens(list(more_specials))
    (folder / "tokenizer.json").write_text(tokenizer.to_str(), "utf-8")
    named = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>"}
    config = {"tokenizer_class": "PreTrainedTokenizerFast", **named, **config}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
    return folder


def oracle_of(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def dialogue(*texts):
    """Return messages in which the user and the assistant say these texts by turns."""
    roles = itertools.cycle(["user", "assistant"])
    return [said(role, text) for role, text in zip(roles, texts, strict=False)]
