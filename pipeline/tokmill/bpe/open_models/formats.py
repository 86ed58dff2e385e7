"""This module tells the format of an open model's tokenizer file, and makes an `Encoding` of it."""

import contextlib
import hashlib
import re
from pathlib import Path

from tokmill.bpe.description import UnsupportedError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.open_models import sentencepiece_model, tekken, tokenizer_json
from tokmill.bpe.open_models.gguf import metadata
from tokmill.bpe.open_models.gguf import tokenizer as gguf
from tokmill.bpe.open_models.sidecars import Sidecars, read_sidecars
from tokmill.bpe.wrapping import Wrapping

MAX_BYTES = 256 << 20
FILE_NAMES = ("tokenizer.json", "tekken.json", "tokenizer.model")

_LOADERS = {
    "json": tokenizer_json.load,
    "tekken": tekken.load,
    "sentencepiece": sentencepiece_model.load,
    "gguf": gguf.load,
}
_HEAD_BYTES = 256
_GIT_LFS_POINTER = b"version https://git-lfs"
# In protobuf: the model's first piece, that piece's text, and the tag of its score.
_SENTENCEPIECE_START = re.compile(rb"\n.\n.[^\n]*\x15", re.DOTALL)
# A vision projector has no tokenizer, and of a model in several files only the first has one.
_GGUF_WITHOUT_TOKENIZER = re.compile(r"mmproj|-(?!00001)\d{5}-of-\d{5}\.gguf$")


def tokenizer_file_in(folder: Path) -> Path:
    for pattern in (*FILE_NAMES, "tokenizer.model.v*", "*.gguf"):
        matches = sorted(folder.glob(pattern))
        found = [path for path in matches if not _GGUF_WITHOUT_TOKENIZER.search(path.name)]
        if len(found) > 1:
            raise ValueError(
                f"the folder has more than one tokenizer, such as {found[0].name} and "
                f"{found[1].name}. Give the path of one of them"
            )
        if found:
            return found[0]
    raise ValueError(f"the folder has no {', '.join(FILE_NAMES)} or GGUF file")


def read_whole(path: Path) -> bytes:
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise ValueError(
            f"it has {size:,} bytes, and a tokenizer can have at most {MAX_BYTES >> 20} MiB. "
            "If it holds a model's weights, give the model's folder instead"
        )
    return path.read_bytes()


def from_file(name: str, path: Path) -> Encoding:
    """Load a file, or raise a ValueError that says what is wrong with it. Nothing in it is run.

    The content tells the format, since Ollama's files have no extension.
    """
    folder = path.absolute().parent
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(_GIT_LFS_POINTER):
        raise ValueError("it is only a Git LFS pointer. Run `git lfs pull` in its folder")

    if head.startswith(metadata.MAGIC) or path.suffix.lower() == ".gguf":
        content, config = gguf.extract(path, MAX_BYTES)
        sidecars = Sidecars(
            start_token=config.get("bos_token"),
            end_token=config.get("eos_token"),
            adds_start_token=config["add_bos_token"],
            adds_end_token=config["add_eos_token"],
            embedded_config=config,
        )
        return _from_content(name, "gguf", content, folder, sidecars)
    content = read_whole(path)
    if _SENTENCEPIECE_START.match(head):
        return _from_content(name, "sentencepiece", content, folder, read_sidecars(folder))
    if tekken.DISTINCTIVE_KEY in content:
        return _from_content(name, "tekken", content, folder, Sidecars())
    return _from_content(name, "json", content, folder, read_sidecars(folder))


def _from_content(
    name: str, file_format: str, content: bytes, folder: Path, sidecars: Sidecars
) -> Encoding:
    """Make an encoding that pickles as this same call, so another process needs no file for it."""
    source_hash = hashlib.sha256(content).hexdigest() + repr(sidecars)
    try:
        loaded = _LOADERS[file_format](content, source_hash, sidecars)
    except UnsupportedError as feature:
        raise ValueError(
            f"it has a feature that tokmill cannot run exactly from this format: {feature}. "
            "Give the model's tokenizer.json instead"
        ) from None
    encoding = Encoding._from_engine(
        name,
        loaded.engine,
        special_tokens=loaded.special_ids,
        fingerprint=loaded.facts.fingerprint,
        reload=(_from_content, (name, file_format, content, folder, sidecars)),
    )
    encoding.folder = folder
    encoding.embedded_config = sidecars.embedded_config
    encoding._start_token = sidecars.start_token or loaded.facts.start_token
    encoding._end_token = sidecars.end_token or loaded.facts.end_token
    encoding.wrapping = _wrapping_of(encoding, loaded.facts.wrapping, sidecars)
    encoding.ends_with_wrapping = sidecars.adds_end_token is not False
    return encoding


def _wrapping_of(encoding: Encoding, in_file: Wrapping, sidecars: Sidecars) -> Wrapping:
    """Where the file adds no token on a side of the text, the model's config may ask for one."""
    start, end = in_file
    if sidecars.adds_start_token and not start:
        with contextlib.suppress(KeyError):
            start = (encoding.bos_token,)
    if sidecars.adds_end_token and not end:
        with contextlib.suppress(KeyError):
            end = (encoding.eot_token,)
    return Wrapping(start, end)
