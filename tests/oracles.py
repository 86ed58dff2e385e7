"""tiktoken and Hugging Face's `tokenizers` are the oracles for ids.

tiktoken downloads nothing: it finds tokmill's tables in its cache, and checks their hashes.
"""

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
_LAST_BYTE_CHARACTER = chr(0x143)  # byte-level BPE writes each byte as a character up to this one


def fill_tiktoken_cache():
    """Put every table in tiktoken's cache, and return that folder.

    tiktoken names a table by the hash of its URL. Each is there under its plain name too.
    """
    folder = BUILD / "tiktoken"
    folder.mkdir(parents=True, exist_ok=True)
    for packed in TABLES.glob("*.tiktoken.gz"):
        url = f"https://openaipublic.blob.core.windows.net/encodings/{packed.stem}"
        url_hash = hashlib.sha1(url.encode()).hexdigest()
        for path in (folder / url_hash, folder / packed.stem):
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
    """Rename the tokens of a byte-level tokenizer.json that are a character and not its bytes.

    Command R's vocabulary has such emoji, which no text should reach. `tokenizers` 1.0 gives their
    ids all the same. The versions before it are checked on the unchanged file.
    """
    config = json.loads(content)
    if config["model"].get("type") != "BPE" or "ByteLevel" not in str(config["pre_tokenizer"]):
        return content
    vocabulary = config["model"]["vocab"]
    raw_tokens = {token for token in vocabulary if len(token) == 1 and token > _LAST_BYTE_CHARACTER}
    if not raw_tokens:
        return content
    added_tokens = {added["content"] for added in config["added_tokens"]}
    for token in raw_tokens - added_tokens:
        id_ = vocabulary.pop(token)
        vocabulary[f"<unreached-{id_}>"] = id_
    return json.dumps(config)


class LibraryTokenizer:
    """This encodes with Hugging Face's `tokenizers`, 0.2x or 1.x, and adds no BOS or EOS."""

    def __init__(self, content):
        from tokenizers import Tokenizer

        self.config = json.loads(content)
        self._is_version_1 = hasattr(Tokenizer, "compile")
        if self._is_version_1:
            self.tokenizer = Tokenizer.from_str(_without_raw_characters(content)).compile()
        else:
            self.tokenizer = Tokenizer.from_str(content)

    def ordinary(self, text, specials_are_text=True):
        if self._is_version_1:
            return self.tokenizer.encode(
                text, add_special_tokens=False, encode_special_tokens=specials_are_text
            ).ids
        self.tokenizer.encode_special_tokens = specials_are_text
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def as_its_model_reads(self, text):
        """Encode with the library's defaults, which parse special tokens and add the file's own."""
        return self.tokenizer.encode(text).ids

    def with_specials(self, text):
        return self.ordinary(text, specials_are_text=False)
