"""tiktoken as an oracle, with no download: it finds the tables in its cache, and checks them."""

import functools
import gzip
import hashlib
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
