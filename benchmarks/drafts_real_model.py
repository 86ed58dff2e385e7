"""This suite compares replayed steps with the forward passes of transformers' prompt lookup."""

from typing import Any

import pyarrow as pa

from benchmarks.harness import Unavailable, print_table
from tests import apart
from tokmill.serving.replay import replay_drafts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 48
SETTINGS = ((2, 10), (3, 4))  # the longest match, and the tokens of a draft
PROMPTS = (  # made up
    "Repeat this sentence exactly: The old mill by the river grinds wheat on every dry morning.",
    "Rename x to total in this code:\n\ndef add(a, b):\n    x = a + b\n    print(x)\n    return x",
    "The ferry leaves Harbour Street at nine and reaches Gull Island at ten. When does it leave?",
    "Name three colours of the rainbow.",
)


def run(samples: int) -> None:
    """Generate each reply once. Decoding is greedy, so more samples would be the same."""
    tokenizer, model = _load_model()
    rows = []
    all_are_equal = True
    for number, text in enumerate(PROMPTS, start=1):
        messages = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        prompt = inputs["input_ids"][0].tolist()
        for longest_match, draft_tokens in SETTINGS:
            reply, forward_passes = _generate(model, inputs, longest_match, draft_tokens)
            spec = f"hf-lookup:max={longest_match},k={draft_tokens},eos={tokenizer.eos_token_id}"
            replay = replay_drafts(pa.array([prompt]), pa.array([reply]), spec)
            (steps,) = replay["steps"].to_pylist()
            rows.append([number, f"`{spec}`", len(reply), forward_passes, steps])
            if steps != forward_passes:
                all_are_equal = False

    import transformers

    headers = ["prompt", "drafter", "reply tokens", "forward passes", "replayed steps"]
    print_table(f"{MODEL}, transformers {transformers.__version__}", headers, rows)
    assert all_are_equal, "the replay differs from the model"


def _load_model() -> tuple[Any, Any]:
    """Return the tokenizer and the model, or skip the suite."""
    apart.use(apart.TRANSFORMERS)
    try:
        import torch
        import transformers
    except ImportError as error:
        raise Unavailable(f"{error.name} is not installed") from None
    torch.set_num_threads(1)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    except OSError:
        raise Unavailable(f"{MODEL} cannot be downloaded") from None
    return tokenizer, model


def _generate(
    model: Any, inputs: Any, longest_match: int, draft_tokens: int
) -> tuple[list[int], int]:
    """Return the ids of the reply, and the number of forward passes that it took."""
    forward_passes = 0

    def count_pass(*_: object) -> None:
        nonlocal forward_passes
        forward_passes += 1

    with model.register_forward_hook(count_pass):
        output = model.generate(
            **inputs,
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
            prompt_lookup_num_tokens=draft_tokens,
            max_matching_ngram_size=longest_match,
        )
    prompt_length = len(inputs["input_ids"][0])
    return output[0, prompt_length:].tolist(), forward_passes
