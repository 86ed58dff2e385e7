"""`load_encoding` takes every way to name a tokenizer.

The readers of open models are imported only on use, since a built-in encoding needs none.
"""

import os
import re
from pathlib import Path

from tokmill.base.errors import did_you_mean
from tokmill.bpe.byte_level.patterns import PATTERNS
from tokmill.bpe.encoding import Encoding
from tokmill.bpe.model_names import encoding_name_for_model, known_models
from tokmill.bpe.registry import get_encoding, list_encoding_names
from tokmill.bpe.tables import parse_ranks

# A name with the extension of a tokenizer is a mistyped path, and is not sent to the hub.
_HUB_ID = re.compile(
    r"""\w[\w.-]* / \w[\w.-]*                                # owner/name
        (?<!\.json) (?<!\.tiktoken) (?<!\.model) (?<!\.gguf)
        (@.+)?                                               # a revision
    """,
    re.VERBOSE,
)
_RANK_LINE = re.compile(rb"[\w+/]+=* \d+\s*")
_LONGEST_RANK_LINE = 256
# A rank file's pattern must be a single regex.
_RANK_FILE_REGEXES = {
    name: pattern.regex for name, pattern in PATTERNS.items() if not pattern.isolated_first
}


def load_encoding(spec: str | os.PathLike[str]) -> Encoding:
    """Load the tokenizer that `spec` names, or raise ValueError. The first of these that fits wins:

    - an encoding's name, as `o200k_base`;
    - a tokenizer.json, tekken.json, tokenizer.model or GGUF file, or a folder that holds one;
    - a rank file and the name of its pattern, as `ranks.tiktoken:cl100k`;
    - the name of one of OpenAI's models;
    - a hub id, `owner/name` or `owner/name@revision`.
    """
    if isinstance(spec, str) and spec.lower() in list_encoding_names():
        return get_encoding(spec.lower())

    name = os.fspath(spec)
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return _from_file(name, path)
    rank_file, _, pattern_name = str(path).rpartition(":")
    if os.path.isfile(rank_file):
        return _from_file(name, Path(rank_file), pattern_name)
    if not isinstance(spec, str):
        raise ValueError(f"{name}: no such file or folder.")

    try:
        return get_encoding(encoding_name_for_model(name))
    except KeyError:
        if not _HUB_ID.fullmatch(name):
            raise _unknown_name_error(name) from None
    from tokmill.bpe.open_models import hub

    return _from_file(name, hub.download(name))


def _unknown_name_error(name: str) -> ValueError:
    suggestion = did_you_mean(name, [*list_encoding_names(), *known_models()], most=3)
    return ValueError(
        f"{name!r} is not an encoding, a known model, a file or a hub id.{suggestion} If it is "
        "your own name for a model, give that model's encoding in its place. An open model "
        "is named by its folder, or by a hub id such as Qwen/Qwen3-8B."
    )


def _from_file(name: str, path: Path, pattern_name: str | None = None) -> Encoding:
    """Load a file or a folder. The readers' errors call it "it", and get its path here."""
    from tokmill.bpe.open_models import formats

    try:
        if path.is_dir():
            path = formats.tokenizer_file_in(path)
        if _is_rank_file(path) or pattern_name is not None:
            return _from_ranks(name, path, formats.read_whole(path), pattern_name or "")
        return formats.from_file(name, path)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ValueError(f"{path}: {cause}.") from None


def _is_rank_file(path: Path) -> bool:
    # The name is not enough: the tokenizer.model of Llama 3 and 4 is a rank file.
    with path.open("rb") as file:
        first_line = file.readline(_LONGEST_RANK_LINE)
    return path.suffix.lower() == ".tiktoken" or _RANK_LINE.fullmatch(first_line) is not None


def _from_ranks(name: str, path: Path, content: bytes, pattern_name: str) -> Encoding:
    # The wrong pattern often gives other ids and much the same count, so it is never guessed.
    regex = _RANK_FILE_REGEXES.get(pattern_name.lower().removesuffix("_base"))
    if regex is None:
        if pattern_name:
            problem = f"{pattern_name!r} is not a known pattern"
        else:
            problem = "it is a rank file, which does not say how text is split"
        raise ValueError(
            f"{problem}. Name its pattern, as in {path.name}:llama3 for Llama 3, or "
            f"{path.name}:o200k for Llama 4. The patterns are {', '.join(_RANK_FILE_REGEXES)}"
        )
    try:
        without_bom = content.decode("utf-8-sig").encode()
        ranks = parse_ranks(without_bom)
    except ValueError:
        raise ValueError(
            "it is not a rank file, in which each line has a token in base64 and then its rank"
        ) from None
    return Encoding(name, pat_str=regex, mergeable_ranks=ranks, special_tokens={})
