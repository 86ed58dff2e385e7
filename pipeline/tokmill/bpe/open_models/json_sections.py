"""The sections of a tokenizer.json as a `Description`, or what stands in the way of one."""

from collections.abc import Sequence
from typing import Any

from tokmill.bpe.byte_level import vocabulary as byte_level
from tokmill.bpe.byte_level.patterns import PATTERNS, Split, known_pattern
from tokmill.bpe.description import Description, UnsupportedError
from tokmill.bpe.open_models.folder import with_listed_tokens
from tokmill.bpe.preparing.steps import (
    BLANK_MARK,
    EVERY_STRETCH,
    FIRST_STRETCH,
    NOWHERE,
    AddedToken,
    Steps,
)
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece

_MARK_BLANKS = {"type": "Replace", "pattern": {"String": " "}, "content": BLANK_MARK}
_PREPEND_MARK = {"type": "Prepend", "prepend": BLANK_MARK}
_PREPEND_SCHEMES = {"never": NOWHERE, "first": FIRST_STRETCH, "always": EVERY_STRETCH}
_FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")


def steps_of(component: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A normalizer, pre-tokenizer or decoder as a flat list."""
    if not component or component["type"] != "Sequence":
        return [component] if component else []
    (members,) = (value for key, value in component.items() if key != "type")
    return [step for member in members for step in steps_of(member)]


def describe(config: dict[str, Any], listed: Sequence[AddedToken]) -> Description:
    """`listed` are the added tokens that the folder's other files name."""
    model = config["model"]
    if model.get("type", "BPE" if "merges" in model else None) != "BPE":
        raise UnsupportedError(f"a {model.get('type', 'Unigram or WordPiece')} model")
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(affix):
            raise UnsupportedError(affix)
    added = with_listed_tokens(
        _added_tokens(config.get("added_tokens") or [], model["vocab"]), listed
    )
    cutters = steps_of(config.get("pre_tokenizer"))
    if cutters and cutters[-1]["type"] == "ByteLevel":
        return _byte_level(config, cutters, added)
    return _sentencepiece(config, cutters, added)


def _byte_level(
    config: dict[str, Any], cutters: list[dict[str, Any]], added: list[AddedToken]
) -> Description:
    model, (splits, is_prefixed) = config["model"], _splits(cutters)
    forms = {step["type"] for step in steps_of(config.get("normalizer"))}
    if others := forms - {"NFC", "NFKC"}:
        raise UnsupportedError(f"the normalizer {min(others)}")
    vocabulary, dropped = byte_level.from_merges(
        model["vocab"], _merges(model), tokens_match_whole=bool(model.get("ignore_merges"))
    )
    for option in ("unk_token", "byte_fallback", "ignore_merges"):
        if dropped and model.get(option):
            raise UnsupportedError(f"{option} where some bytes have no token")
    form, prefix = max(forms, key=len, default=""), EVERY_STRETCH if is_prefixed else NOWHERE
    return Description(vocabulary, Steps(added, form, prefix, dropped_bytes=dropped), splits)


def _sentencepiece(
    config: dict[str, Any], cutters: list[dict[str, Any]], added: list[AddedToken]
) -> Description:
    model, normalizers = config["model"], steps_of(config.get("normalizer"))
    if not model.get("byte_fallback") or model.get("ignore_merges"):
        raise UnsupportedError("BPE that is neither byte-level nor SentencePiece's with bytes")
    merges = _merges(model)
    if any(
        part[:3] == "<0x" and sentencepiece.BYTE_TOKEN.fullmatch(part) for m in merges for part in m
    ):
        raise UnsupportedError("a merge of a fallback byte")
    rules = [(left + right, len(left)) for left, right in merges]
    steps = Steps(added, BLANK_MARK, decoding_drops_prefix=_drops_prefix(config))
    if not normalizers and [step["type"] for step in cutters] == ["Metaspace"]:
        (metaspace,) = cutters
        if metaspace["replacement"] != BLANK_MARK:
            raise UnsupportedError(f"{metaspace['replacement']!r} for a blank")
        if any(t.normalized and {" ", BLANK_MARK} & set(t.content) for t in added):
            raise UnsupportedError("a normalized added token with a blank, under Metaspace")
        if metaspace.get("split", True):
            rules = [rule for rule in rules if BLANK_MARK not in rule[0][1:]]
        return sentencepiece.describe(
            model["vocab"], rules, steps._replace(prefix=_prefix(metaspace))
        )
    if normalizers == [_PREPEND_MARK, _MARK_BLANKS]:
        added = [token._replace(after_prefix=token.normalized) for token in added]
        steps = steps._replace(added_tokens=added, prefix=EVERY_STRETCH, prefix_is_normal_form=True)
    elif normalizers != [_MARK_BLANKS]:
        kinds = ", ".join(step["type"] for step in normalizers + cutters) or "no step"
        raise UnsupportedError(f"SentencePiece-style BPE after {kinds}")
    for step in cutters:  # Gemma splits at blanks, of which none is left by then
        is_idle = step.get("pattern") == {"String": " "} and not step["invert"]
        if not is_idle:
            raise UnsupportedError(f"SentencePiece-style BPE with the pre-tokenizer {step['type']}")
    return sentencepiece.describe(model["vocab"], rules, steps)


def _prefix(metaspace: dict[str, Any]) -> int:
    is_prefixed = metaspace.get("add_prefix_space", True)
    return _PREPEND_SCHEMES[metaspace.get("prepend_scheme", "always") if is_prefixed else "never"]


def _drops_prefix(config: dict[str, Any]) -> bool:
    return any(
        (step["type"], step.get("content"), step.get("start")) == ("Strip", " ", 1)
        or (step["type"] == "Metaspace" and _prefix(step) != NOWHERE)
        for step in steps_of(config.get("decoder"))
    )


def _splits(steps: list[dict[str, Any]]) -> tuple[list[Split], bool]:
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
    from tokmill.bpe.matching.dialect import compile_pattern, differs_in_oniguruma

    for split in splits:
        try:
            compile_pattern(split.regex)
        except ValueError as error:
            raise UnsupportedError(f"Oniguruma's own syntax ({error})") from None
        if differs_in_oniguruma(split.regex):
            raise UnsupportedError(f"Oniguruma's own meaning of the pattern {split.regex!r}")


def _added_tokens(entries: list[dict[str, Any]], vocab: dict[str, int]) -> list[AddedToken]:
    tokens = [AddedToken(t["content"], t["id"], *(t[flag] for flag in _FLAGS)) for t in entries]
    # `tokenizers` hands out the ids anew, whatever the file says.
    next_id = len(vocab)
    for token in tokens:
        if not token.content or token.id != vocab.get(token.content, next_id):
            raise UnsupportedError(f"the added token {token.content!r}, whose id is out of order")
        next_id = max(next_id, token.id + 1)
    if len({token.content for token in tokens}) < len(tokens):
        raise UnsupportedError("an added token that is listed twice")
    return tokens


def _merges(model: dict[str, Any]) -> list[tuple[str, str]]:
    vocab, merges = model["vocab"], dict[tuple[str, str], None]()
    for merge in model["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if not (left in vocab and right in vocab and left + right in vocab):
            raise UnsupportedError(f"the merge {left} {right}, which leaves the vocabulary")
        merges.pop((left, right), None)  # a merge that is listed twice has its later place
        merges[left, right] = None
    return list(merges)
