"""`load_encoding`: one function for every way to name a tokenizer."""

import os
import re
from pathlib import Path

from tokmill.base.errors import did_you_mean
from tokmill.bpe.byte_level.patterns import PATTERNS
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.model_names import encoding_name_for_model, known_models
from tokmill.bpe.registry import get_encoding, list_encoding_names
from tokmill.bpe.tables import parse_ranks

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)(?<!\.tiktoken)(?<!\.model)(?<!\.gguf)(@.+)?")
_RANK_LINE = re.compile(rb"[\w+/]+=* \d+\s*")
_RANK_PATTERNS = {name: p.regex for name, p in PATTERNS.items() if not p.isolated_first}


def load_encoding(spec: str | os.PathLike[str]) -> Encoding:
    """A tokenizer, by the first of these that `spec` is. ValueError if it is none.

    - an encoding's name, as `o200k_base`;
    - a tokenizer.json, tekken.json, tokenizer.model or GGUF file, or a folder that holds one;
    - a rank file and the name of its pattern, as `ranks.tiktoken:cl100k`;
    - the name of one of OpenAI's models;
    - a hub id, `owner/name` or `owner/name@revision`.
    """
    if isinstance(spec, str) and spec.lower() in list_encoding_names():
        return get_encoding(spec.lower())
    is_path, spec = not isinstance(spec, str), os.fspath(spec)
    path = Path(os.path.expanduser(spec))
    ranks, _, pattern = str(path).rpartition(":")
    if spec and os.path.exists(path):
        return _from_file(spec, path, None)
    if os.path.isfile(ranks):
        return _from_file(spec, Path(ranks), pattern)
    if is_path:
        raise ValueError(f"{spec}: no such file or folder.")
    try:
        return get_encoding(encoding_name_for_model(spec))
    except KeyError:
        if not _HUB_ID.fullmatch(spec):
            near = did_you_mean(spec, [*list_encoding_names(), *known_models()], most=3)
            raise ValueError(
                f"{spec!r} is not an encoding, a known model, a file or a hub id.{near} If it is "
                "your own name for a model, give that model's encoding in its place. An open model "
                "is named by its folder, or by a hub id such as Qwen/Qwen3-8B."
            ) from None
    from tokmill.bpe.open_models import hub

    return _from_file(spec, hub.download(spec), None)


def _from_file(name: str, path: Path, pattern: str | None) -> Encoding:
    from tokmill.bpe.open_models import formats

    try:
        path = formats.file_in(path) if path.is_dir() else path
        with path.open("rb") as file:  # the tokenizer.model of Llama 3 and 4 is a rank file
            has_ranks = _RANK_LINE.fullmatch(file.readline(256))
        if pattern is not None or has_ranks or path.suffix.lower() == ".tiktoken":
            return _from_ranks(name, path, formats.read_whole(path), pattern)
        return formats.from_file(name, path)
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}.") from None


def _from_ranks(name: str, path: Path, content: bytes, pattern: str | None) -> Encoding:
    # The wrong pattern often gives other ids and much the same count, so it is never guessed.
    if not (regex := _RANK_PATTERNS.get((pattern or "").lower().removesuffix("_base"))):
        raise ValueError(
            f"a rank file does not say how text is split. Name its pattern, as in "
            f"{path.name}:llama3 for Llama 3, or :o200k for Llama 4. The patterns are "
            + ", ".join(_RANK_PATTERNS)
        )
    try:
        ranks = parse_ranks(content.decode("utf-8-sig").encode())
    except ValueError:
        raise ValueError("it is not a rank file, with `base64 rank` on each line") from None
    return Encoding(name, pat_str=regex, mergeable_ranks=ranks, special_tokens={})
