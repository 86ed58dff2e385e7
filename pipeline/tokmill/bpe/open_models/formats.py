"""From an open model's tokenizer file, in any of its formats, to an `Encoding`."""

import hashlib
from pathlib import Path

from tokmill.bpe.description import UnsupportedError
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.open_models import tokenizer_json
from tokmill.bpe.open_models.folder import Beside, read_beside

_LOADERS = {"json": tokenizer_json.load}


def from_file(name: str, path: Path) -> Encoding:
    """ValueError says what is wrong with the file. Nothing in it is ever run."""
    folder = path.absolute().parent
    return from_content(name, "json", path.read_bytes(), folder, read_beside(folder))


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
    encoding.folder = folder
    encoding._start_token = beside.start_token or facts.start_token
    encoding._end_token = beside.end_token or facts.end_token
    return encoding
