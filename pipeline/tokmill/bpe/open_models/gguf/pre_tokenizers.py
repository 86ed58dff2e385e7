"""How text is split, by the name in `tokenizer.ggml.pre`. The file holds only that name."""

from tokmill.bpe.byte_level.patterns import PATTERNS, Split
from tokmill.bpe.description import UnsupportedError

_NAMES_BY_PATTERN = {
    "gpt2": """gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat a.x-4.0 mellum
        jina-es jina-de jina-v1-en roberta-bpe""",
    "smollm": "smollm starcoder refact command-r codeshell exaone minerva-7b mellum2",
    "llama3": """llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 dbrx smaug-bpe
        chatglm-bpe glm4 glm5""",
    "qwen2": "qwen2 deepseek-r1-qwen stablelm2 megrez hunyuan solar-open grok-2 kormo",
    "qwen3.5": "qwen35",
    "o200k": "gpt-4o llama4 kanana2 minimax-m2",
    "tekken": "tekken pixtral",
    "deepseek3": "deepseek-v3 hunyuan-dense joyai-llm",
}
_GPT2, _BLOOM = PATTERNS["gpt2"].regex, r" ?[^(\s|.,!?…。，、।۔،)]+"
_REGEXES = {
    **{
        name: (*PATTERNS[pattern].isolated_first, PATTERNS[pattern].regex)
        for pattern, names in _NAMES_BY_PATTERN.items()
        for name in names.split()
    },
    **dict.fromkeys(["bloom", "poro-chat", "gpt3-finnish"], (_BLOOM,)),
    "viking": (_BLOOM, r"\p{N}"),
    "default": (r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}"),
    "falcon": (r"[\p{P}$+<=>^~|`]+", _GPT2, "[0-9]{3}"),
    "deepseek-coder": (
        r"[\r\n]",
        r"\s?\p{L}+",
        r"\s?\p{P}+",
        r"[\u0800-\u9fa5\uac00-\ud7ff]+",
        r"\p{N}",
    ),
}

# Here a piece that is a token gets its id, whether or not merging reaches it.
MATCH_WHOLE_TOKENS = frozenset(
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 glm4 glm5 tekken pixtral".split()  # noqa: SIM905
)


def splits_of(name: str) -> list[Split]:
    if name not in _REGEXES:
        raise UnsupportedError(f"the pre-tokenizer {name!r}")
    return list(map(Split, _REGEXES[name]))
