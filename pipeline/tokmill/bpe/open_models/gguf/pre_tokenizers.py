"""A GGUF file only names its pre-tokenizer, in `tokenizer.ggml.pre`. Here are their regexes."""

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
_GPT2 = PATTERNS["gpt2"].regex
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
_OTHER_REGEXES: dict[str, tuple[str, ...]] = {
    "bloom": (_BLOOM,),
    "poro-chat": (_BLOOM,),
    "gpt3-finnish": (_BLOOM,),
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

# With these, a piece that is a token gets its id, whether or not merging reaches it.
MATCH_WHOLE_TOKENS = frozenset(
    "llama3 llama-v3 llama-bpe falcon3 falcon-h1 midm-2.0 lfm2 glm4 glm5 tekken pixtral".split()  # noqa: SIM905
)
# With these, llama.cpp puts the start token before a text unless the file says otherwise.
ADD_START_TOKEN = MATCH_WHOLE_TOKENS - {"glm4", "glm5"}


def splits_of(name: str) -> list[Split]:
    return [Split(regex) for regex in _regexes_of(name)]


def _regexes_of(name: str) -> tuple[str, ...]:
    for pattern_name, names in _NAMES_BY_PATTERN.items():
        if name in names.split():
            pattern = PATTERNS[pattern_name]
            return (*pattern.isolated_first, pattern.regex)
    if name not in _OTHER_REGEXES:
        raise UnsupportedError(f"the pre-tokenizer {name!r}")
    return _OTHER_REGEXES[name]
