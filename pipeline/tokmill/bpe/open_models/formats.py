"""From an open model's tokenizer file, in any of its formats, to an `Encoding`."""

import hashlib
import re
from pathlib import Path

from tokmill.bpe.description import UnsupportedError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.open_models import sentencepiece_model, tekken, tokenizer_json
from tokmill.bpe.open_models.folder import Beside, read_beside
from tokmill.bpe.open_models.gguf import metadata
from tokmill.bpe.open_models.gguf import tokenizer as gguf

MAX_BYTES = 256 << 20
FILE_NAMES = ("tokenizer.json", "tekken.json", "tokenizer.model")

_LOADERS = {
    "json": tokenizer_json.load,
    "tekken": tekken.load,
    "sentencepiece": sentencepiece_model.load,
    "gguf": gguf.load,
}
# A first field, which is a piece, whose own first field is its text.
_SENTENCEPIECE_START = re.compile(rb"\n.\n.[^\n]*\x15", re.DOTALL)
_GGUF_WITHOUT_TOKENIZER = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")


def file_in(folder: Path) -> Path:
    for pattern in (*FILE_NAMES, "tokenizer.model.v*", "*.gguf"):
        found = sorted(
            p for p in folder.glob(pattern) if not _GGUF_WITHOUT_TOKENIZER.search(p.name)
        )
        if len(found) > 1:
            raise ValueError(f"it has both {found[0].name} and {found[1].name}. Name one of them")
        if found:
            return found[0]
    raise ValueError(f"it has no {', '.join(FILE_NAMES)} or GGUF file")


def read_whole(path: Path) -> bytes:
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 20} MiB for a tokenizer")
    return path.read_bytes()


def from_file(name: str, path: Path) -> Encoding:
    """The content tells the format, as Ollama's files have no extension. Nothing in it is run.

    ValueError says what is wrong with the file.
    """
    folder = path.absolute().parent
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is only a Git LFS pointer. Run `git lfs pull` in its folder")
    if start.startswith(metadata.MAGIC) or path.suffix.lower() == ".gguf":
        content, config = gguf.extract(path, MAX_BYTES)
        beside = Beside(config.get("bos_token"), config.get("eos_token"), embedded_config=config)
        return from_content(name, "gguf", content, folder, beside)
    content = read_whole(path)
    if _SENTENCEPIECE_START.match(start):
        return from_content(name, "sentencepiece", content, folder, read_beside(folder))
    if tekken.SIGN in content:
        return from_content(name, "tekken", content, folder, Beside())
    return from_content(name, "json", content, folder, read_beside(folder))


def from_content(name: str, kind: str, content: bytes, folder: Path, beside: Beside) -> Encoding:
    source_hash = hashlib.sha256(content).hexdigest() + repr(beside)
    try:
        engine, specials, facts = _LOADERS[kind](content, source_hash, beside)
    except UnsupportedError as feature:
        raise ValueError(
            f"tokmill does not implement {feature} for this format. Give the model's tokenizer.json"
        ) from None
    reload = from_content, (name, kind, content, folder, beside)
    encoding = Encoding._loaded(reload, name, engine, specials, facts.fingerprint, "")
    encoding.folder, encoding.embedded_config = folder, beside.embedded_config
    encoding._start_token = beside.start_token or facts.start_token
    encoding._end_token = beside.end_token or facts.end_token
    return encoding
