"""This module turns the sections of a tokenizer.json into a `Description`.

It raises UnsupportedError for the first feature that the kernels would not run exactly.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tokmill.bpe.byte_level import vocabulary as byte_level
from tokmill.bpe.byte_level.patterns import PATTERNS, Split, known_pattern
from tokmill.bpe.description import Description, UnsupportedError
from tokmill.bpe.open_models.sidecars import with_sidecar_tokens
from tokmill.bpe.preparing.steps import (
    BLANK_MARK,
    EVERY_STRETCH,
    FIRST_STRETCH,
    NOWHERE,
    AddedToken,
    Steps,
)
from tokmill.bpe.sentencepiece import vocabulary as sentencepiece
from tokmill.bpe.sentencepiece.rules import Rule

Section: TypeAlias = dict[str, Any]

ADDED_TOKEN_FLAGS = ("special", "normalized", "single_word", "lstrip", "rstrip")

_MARK_BLANKS = {"type": "Replace", "pattern": {"String": " "}, "content": BLANK_MARK}
_PREPEND_MARK = {"type": "Prepend", "prepend": BLANK_MARK}
_PREPEND_SCHEMES = {"never": NOWHERE, "first": FIRST_STRETCH, "always": EVERY_STRETCH}


def steps_of(component: Section | None) -> list[Section]:
    """Flatten a normalizer, pre-tokenizer, post-processor or decoder into a list of steps."""
    if not component:
        return []
    if component["type"] != "Sequence":
        return [component]
    # Each kind of component has its own key for the members of a sequence.
    (members,) = (value for key, value in component.items() if key != "type")
    return [step for member in members for step in steps_of(member)]


def describe(config: Section, sidecar_tokens: Sequence[AddedToken]) -> Description:
    model = config["model"]
    implied_type = "BPE" if "merges" in model else "Unigram or WordPiece"  # older files name none
    model_type = model.get("type", implied_type)
    if model_type != "BPE":
        raise UnsupportedError(f"a {model_type} model")
    for affix in ("continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(affix):
            raise UnsupportedError(affix)

    added = _added_tokens(config.get("added_tokens") or [], model["vocab"])
    added = with_sidecar_tokens(added, sidecar_tokens)
    pre_tokenizers = steps_of(config.get("pre_tokenizer"))
    if pre_tokenizers and pre_tokenizers[-1]["type"] == "ByteLevel":
        return _describe_byte_level(config, pre_tokenizers, added)
    return _describe_sentencepiece(config, pre_tokenizers, added)


def _added_tokens(entries: list[Section], vocab: dict[str, int]) -> list[AddedToken]:
    tokens = [
        AddedToken(entry["content"], entry["id"], **{key: entry[key] for key in ADDED_TOKEN_FLAGS})
        for entry in entries
    ]
    # `tokenizers` hands out the ids anew, whatever the file says, so the two must agree.
    next_id = len(vocab)
    for token in tokens:
        if not token.content or token.id != vocab.get(token.content, next_id):
            raise UnsupportedError(f"the added token {token.content!r}, whose id is out of order")
        next_id = max(next_id, token.id + 1)
    if len({token.content for token in tokens}) < len(tokens):
        raise UnsupportedError("an added token that is listed twice")
    return tokens


def _merges(model: Section) -> list[tuple[str, str]]:
    vocab = model["vocab"]
    in_order: dict[tuple[str, str], None] = {}
    for merge in model["merges"]:
        left, right = merge.split(" ") if isinstance(merge, str) else merge
        if not (left in vocab and right in vocab and left + right in vocab):
            raise UnsupportedError(f"the merge {left} {right}, which leaves the vocabulary")
        in_order.pop((left, right), None)  # a merge that is listed twice has the later priority
        in_order[left, right] = None
    return list(in_order)


def _describe_byte_level(
    config: Section, pre_tokenizers: list[Section], added: list[AddedToken]
) -> Description:
    model = config["model"]
    *earlier_steps, byte_level_step = pre_tokenizers
    adds_prefix = byte_level_step.get("add_prefix_space", True)
    if adds_prefix and earlier_steps:
        raise UnsupportedError("a prefix space on every piece")
    splits = [_split_of(step) for step in earlier_steps]
    if byte_level_step.get("use_regex", True):
        splits.append(Split(PATTERNS["gpt2"].regex))
    _check_dialect(splits)
    normal_form = _normal_form(config)

    vocabulary, dropped_bytes = byte_level.from_merges(
        model["vocab"], _merges(model), tokens_match_whole=bool(model.get("ignore_merges"))
    )
    for option in ("unk_token", "byte_fallback", "ignore_merges"):
        if dropped_bytes and model.get(option):
            raise UnsupportedError(f"{option} where some bytes have no token")
    prefix = EVERY_STRETCH if adds_prefix else NOWHERE
    steps = Steps(added, normal_form, prefix, dropped_bytes=dropped_bytes)
    return Description(vocabulary, steps, splits)


def _normal_form(config: Section) -> str:
    normalizers = {step["type"] for step in steps_of(config.get("normalizer"))}
    if others := normalizers - {"NFC", "NFKC"}:
        raise UnsupportedError(f"the normalizer {min(others)}")
    if "NFKC" in normalizers:  # it does all that NFC does
        return "NFKC"
    return "NFC" if normalizers else ""


def _split_of(step: Section) -> Split:
    if step["type"] == "Digits":
        return Split(r"\p{N}" if step["individual_digits"] else r"\p{N}+")
    if step["type"] != "Split":
        raise UnsupportedError(f"the pre-tokenizer {step['type']}")
    regex = step["pattern"].get("Regex") or _literal_regex(step["pattern"]["String"])
    if step["behavior"] == "Isolated":
        return Split(regex)
    if step["behavior"] == "Removed":
        return Split(regex, keeps_matches=step["invert"], keeps_rest=not step["invert"])
    raise UnsupportedError(f"a split that is {step['behavior']}")


def _literal_regex(text: str) -> str:
    return "".join(rf"\x{{{ord(character):X}}}" for character in text)


def _check_dialect(splits: list[Split]) -> None:
    """Refuse a regex that may match otherwise in Oniguruma, the engine of `tokenizers`."""
    # Of the known patterns, only tiktoken's own two mean something else there.
    pattern = known_pattern(splits)
    if pattern and pattern not in (PATTERNS["r50k"], PATTERNS["cl100k"]):
        return
    # This imports `regex`, which a run with a known pattern should not wait for.
    from tokmill.bpe.matching.dialect import compile_pattern, differs_in_oniguruma

    for split in splits:
        try:
            compile_pattern(split.regex)
        except ValueError as error:
            raise UnsupportedError(f"Oniguruma's own syntax ({error})") from None
        if differs_in_oniguruma(split.regex):
            raise UnsupportedError(f"Oniguruma's own meaning of the pattern {split.regex!r}")


def _describe_sentencepiece(
    config: Section, pre_tokenizers: list[Section], added: list[AddedToken]
) -> Description:
    """A file turns blanks into `▁` with either a Metaspace pre-tokenizer or its normalizers."""
    model = config["model"]
    normalizers = steps_of(config.get("normalizer"))
    rules = _sentencepiece_rules(model)
    steps = Steps(added, BLANK_MARK, decoding_drops_prefix=_decoding_drops_prefix(config))
    if not normalizers and [step["type"] for step in pre_tokenizers] == ["Metaspace"]:
        (metaspace,) = pre_tokenizers
        steps = _with_metaspace(steps, metaspace)
        if metaspace.get("split", True):  # each `▁` starts a piece, so no token has one inside
            rules = [(text, split) for text, split in rules if BLANK_MARK not in text[1:]]
    else:
        steps = _with_normalizers(steps, normalizers, pre_tokenizers)
    return sentencepiece.describe(model["vocab"], rules, steps)


def _sentencepiece_rules(model: Section) -> list[Rule]:
    if not model.get("byte_fallback") or model.get("ignore_merges"):
        raise UnsupportedError("BPE that is neither byte-level nor SentencePiece's with bytes")
    merges = _merges(model)
    for merge in merges:
        for part in merge:
            # The first test is only for speed, since there can be half a million merges.
            if part.startswith("<0x") and sentencepiece.BYTE_TOKEN.fullmatch(part):
                raise UnsupportedError("a merge of a fallback byte")
    return [(left + right, len(left)) for left, right in merges]


def _with_metaspace(steps: Steps, metaspace: Section) -> Steps:
    if metaspace["replacement"] != BLANK_MARK:
        raise UnsupportedError(f"{metaspace['replacement']!r} for a blank")
    for token in steps.added_tokens:
        if token.normalized and (" " in token.content or BLANK_MARK in token.content):
            raise UnsupportedError("a normalized added token with a blank, under Metaspace")
    return steps._replace(prefix=_prefix_of(metaspace))


def _with_normalizers(
    steps: Steps, normalizers: list[Section], pre_tokenizers: list[Section]
) -> Steps:
    if normalizers == [_PREPEND_MARK, _MARK_BLANKS]:
        # A normalized added token goes through the normalizers too, and so gets the prefix.
        added = [token._replace(after_prefix=token.normalized) for token in steps.added_tokens]
        steps = steps._replace(added_tokens=added, prefix=EVERY_STRETCH, prefix_is_normal_form=True)
    elif normalizers != [_MARK_BLANKS]:
        types = ", ".join(step["type"] for step in normalizers + pre_tokenizers) or "no step"
        raise UnsupportedError(f"SentencePiece-style BPE after {types}")
    for step in pre_tokenizers:
        # Gemma splits at blanks, of which none is left by then.
        does_nothing = step.get("pattern") == {"String": " "} and not step["invert"]
        if not does_nothing:
            raise UnsupportedError(f"SentencePiece-style BPE with the pre-tokenizer {step['type']}")
    return steps


def _prefix_of(metaspace: Section) -> int:
    if not metaspace.get("add_prefix_space", True):
        return NOWHERE
    return _PREPEND_SCHEMES[metaspace.get("prepend_scheme", "always")]


def _decoding_drops_prefix(config: Section) -> bool:
    for step in steps_of(config.get("decoder")):
        if step["type"] == "Strip" and step.get("content") == " " and step.get("start") == 1:
            return True
        if step["type"] == "Metaspace" and _prefix_of(step) != NOWHERE:
            return True
    return False
