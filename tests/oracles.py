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


class LibraryTokenizer:
    """Hugging Face `tokenizers`, 0.2x or 1.x, without its automatic BOS and EOS."""

    def __init__(self, content):
        from tokenizers import Tokenizer

        self.config, self.tokenizer = json.loads(content), Tokenizer.from_str(content)
        self._is_compiled = hasattr(self.tokenizer, "compile")
        if self._is_compiled:
            self.tokenizer = self.tokenizer.compile()

    def ordinary(self, text, specials_are_text=True):
        options = {"encode_special_tokens": specials_are_text}
        if not self._is_compiled:
            self.tokenizer.encode_special_tokens = options.pop("encode_special_tokens")
        return self.tokenizer.encode(text, add_special_tokens=False, **options).ids

    def with_specials(self, text):
        return self.ordinary(text, specials_are_text=False)
