"""Reading a byte-level BPE tokenizer.json into tables, or saying what stands in the way."""

from typing import Any, NamedTuple

import numpy as np

from tokmill.bpe.added_tokens import AddedToken
from tokmill.bpe.byte_level.patterns import PATTERNS, Split, known_pattern
from tokmill.bpe.kernels.vocabulary import Vocabulary
from tokmill.bpe.tables import build_vocabulary

# The format spells each byte as one visible character: itself, or else one from U+0100 on.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = sorted(set(range(256)) - set(_VISIBLE))
_TO_LATIN1 = dict(enumerate(_HIDDEN, 0x100)) | dict.fromkeys(_HIDDEN, 0xFFFD)
_NEVER_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


class UnsupportedError(Exception):
    """Names a feature that the kernels do not implement."""


class Settings(NamedTuple):
    """All of a byte-level tokenizer but its vocabulary."""

    splits: list[Split]
    nfc: bool
    prefix_space: bool
    dropped_bytes: list[int]  # those with no token: `tokenizers` leaves them out before merging
    added_tokens: list[AddedToken]


def spelt_bytes(token: str) -> bytes | None:
    """None for a token that is not spelt in the byte alphabet."""
    try:
        return token.translate(_TO_LATIN1).encode("latin-1")
    except UnicodeEncodeError:
        return None


def steps_of(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer, pre-tokenizer or decoder as a flat list."""
    if not component or component["type"] != "Sequence":
        return [component] if component else []
    (members,) = (value for key, value in component.items() if key != "type")
    return [step for member in members for step in steps_of(member)]


def read(config: dict[str, Any]) -> tuple[Vocabulary, Settings]:
    model = config["model"]
    if model.get("type", "BPE" if "merges" in model else None) != "BPE":
        raise UnsupportedError(f"a {model.get('type', 'Unigram or WordPiece')} model")
    splits, prefix_space = _splits(steps_of(config.get("pre_tokenizer")))
    normalizers = {step["type"] for step in steps_of(config.get("normalizer"))}
    if others := normalizers - {"NFC"}:
        raise UnsupportedError(f"the normalizer {min(others)}")
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(affix):
            raise UnsupportedError(affix)

    added = _added_tokens(config.get("added_tokens") or [], model["vocab"])
    by_spelling = sorted(model["vocab"].items(), key=lambda entry: entry[1])
    # A token outside the alphabet is never merged to, so only an added token may be one.
    contents = {token.content for token in added}
    spelt = {text: (spelt_bytes(text), id_) for text, id_ in by_spelling}
    if strange := [text for text, (data, _) in spelt.items() if not data and text not in contents]:
        raise UnsupportedError(f"the token {strange[0]!r}, which is not spelt as bytes")
    entries = {text: (data, id_) for text, (data, id_) in spelt.items() if data}
    tokens, ids = [data for data, _ in entries.values()], [id_ for _, id_ in entries.values()]
    if len(set(ids)) < len(ids):
        raise UnsupportedError("two tokens with one id")
    dropped = set(range(256)) - _NEVER_IN_UTF8 - {token[0] for token in tokens if len(token) == 1}
    for option in ("unk_token", "byte_fallback", "ignore_merges"):
        if dropped and model.get(option):
            raise UnsupportedError(f"{option} where some bytes have no token")

    rules = _rules(model["merges"], {text: index for index, text in enumerate(entries)})
    vocabulary = build_vocabulary(
        tokens,
        ids,
        rule_tokens=np.ascontiguousarray(rules[:, 0]),
        rule_splits=np.ascontiguousarray(rules[:, 1]),
        tokens_match_whole=bool(model.get("ignore_merges")),
    )
    return vocabulary, Settings(splits, bool(normalizers), prefix_space, sorted(dropped), added)


def _splits(steps: list[dict[str, Any]]) -> tuple[list[Split], bool]:
    if not steps or steps[-1]["type"] != "ByteLevel":
        raise UnsupportedError("BPE that is not byte-level")
    *earlier, byte_level = steps
    prefix_space = byte_level.get("add_prefix_space", True)
    if prefix_space and earlier:
        raise UnsupportedError("a prefix space on every piece")
    splits = list(map(_split, earlier))
    if byte_level.get("use_regex", True):
        splits.append(Split(PATTERNS["gpt2"].regex))
    if known_pattern(splits) in (None, PATTERNS["r50k"], PATTERNS["cl100k"]):
        _check_dialect(splits)  # tiktoken's two spellings are among those that it reads otherwise
    return splits, prefix_space


def _split(step: dict[str, Any]) -> Split:
    if step["type"] == "Digits":
        return Split(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
    if step["type"] != "Split":
        raise UnsupportedError(f"the pre-tokenizer {step['type']}")
    pattern = step["pattern"]
    regex = pattern.get("Regex") or "".join(rf"\x{{{ord(c):X}}}" for c in pattern["String"])
    if step["behavior"] == "Isolated":
        return Split(regex)
    if step["behavior"] == "Removed":
        return Split(regex, keeps_matches=step["invert"], keeps_rest=not step["invert"])
    raise UnsupportedError(f"a split that is {step['behavior']}")


def _check_dialect(splits: list[Split]) -> None:
    from tokmill.bpe.byte_level.regex_dialect import compile_pattern, differs_in_oniguruma

    for split in splits:
        try:
            compile_pattern(split.regex)
        except ValueError as error:
            raise UnsupportedError(f"Oniguruma's own syntax ({error})") from None
        if differs_in_oniguruma(split.regex):
            raise UnsupportedError(f"Oniguruma's own meaning of the pattern {split.regex!r}")


def _added_tokens(listed: list[dict[str, Any]], vocab: dict[str, int]) -> list[AddedToken]:
    tokens = [AddedToken(*(token[name] for name in AddedToken._fields)) for token in listed]
    # `tokenizers` hands out the ids anew, whatever the file says.
    next_id = len(vocab)
    for token in tokens:
        if not token.content or token.id != vocab.get(token.content, next_id):
            raise UnsupportedError(f"the added token {token.content!r}, whose id is out of order")
        next_id = max(next_id, token.id + 1)
    if len({token.content for token in tokens}) < len(tokens):
        raise UnsupportedError("an added token that is listed twice")
    return tokens


def _rules(merges: list[Any], index_of: dict[str, int]) -> np.ndarray:
    """For each merge, the token that it makes and the size of its left part."""
    rules: dict[tuple[int, int], None] = {}
    for merge in merges:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if not (left in index_of and right in index_of and left + right in index_of):
            raise UnsupportedError(f"the merge {left} {right}, which leaves the vocabulary")
        rule = index_of[left + right], len(left)
        rules.pop(rule, None)  # a merge that is listed twice has its later place
        rules[rule] = None
    return np.array(list(rules), np.int64).reshape(-1, 2)
