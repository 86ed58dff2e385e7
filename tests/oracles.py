"""tiktoken as an oracle, with no download: it finds the tables in its cache, and checks them."""

import functools
import gzip
import hashlib
import json
import os
import uuid
from pathlib import Path

ROOT = Path(__file__).parent.parent
BUILD = ROOT / "build"
TABLES = ROOT / "pipeline/tokmill/bpe/data"


def fill_tiktoken_cache():
    """Returns the folder, which also has each table under its own name."""
    folder = BUILD / "tiktoken"
    folder.mkdir(parents=True, exist_ok=True)
    for packed in TABLES.glob("*.tiktoken.gz"):
        url = f"https://openaipublic.blob.core.windows.net/encodings/{packed.stem}"
        for path in (folder / hashlib.sha1(url.encode()).hexdigest(), folder / packed.stem):
            if not path.exists():
                draft = folder / uuid.uuid4().hex
                draft.write_bytes(gzip.decompress(packed.read_bytes()))
                draft.replace(path)
    os.environ["TIKTOKEN_CACHE_DIR"] = str(folder)
    return folder


@functools.cache
def tiktoken_encoding(name):
    import tiktoken

    fill_tiktoken_cache()
    # tiktoken builds gpt2 from other files, into the same table as r50k_base.
    return tiktoken.get_encoding("r50k_base" if name == "gpt2" else name)


def _without_raw_characters(content):
    """Command R's vocabulary has emoji that are not spelt in bytes, so no text should reach them.

    Version 1.0 gives their ids all the same. The versions before it are checked on the whole file.
    """
    config = json.loads(content)
    if config["model"].get("type") != "BPE" or "ByteLevel" not in str(config["pre_tokenizer"]):
        return content
    vocabulary, last_byte = config["model"]["vocab"], chr(0x143)
    raw = {token for token in vocabulary if len(token) == 1 and token > last_byte}
    for token in raw - {added["content"] for added in config["added_tokens"]}:
        id_ = vocabulary.pop(token)
        vocabulary[f"<unreached-{id_}>"] = id_
    return json.dumps(config) if raw else content


class LibraryTokenizer:
    """Hugging Face `tokenizers`, 0.2x or 1.x, without its automatic BOS and EOS."""

    def __init__(self, content):
        from tokenizers import Tokenizer

        self.config, self._is_compiled = json.loads(content), hasattr(Tokenizer, "compile")
        if self._is_compiled:
            self.tokenizer = Tokenizer.from_str(_without_raw_characters(content)).compile()
        else:
            self.tokenizer = Tokenizer.from_str(content)

    def ordinary(self, text, specials_are_text=True):
        options = {"encode_special_tokens": specials_are_text}
        if not self._is_compiled:
            self.tokenizer.encode_special_tokens = options.pop("encode_special_tokens")
        return self.tokenizer.encode(text, add_special_tokens=False, **options).ids

    def with_specials(self, text):
        return self.ordinary(text, specials_are_text=False)
