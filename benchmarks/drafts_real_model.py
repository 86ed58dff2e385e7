"""Replayed steps against the forward passes that transformers' prompt lookup really runs."""

from typing import Any

import pyarrow as pa

from benchmarks.harness import Unavailable, print_table
from tests import apart
from tokmill.serving.replay import replay_drafts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 48
SETTINGS = ((2, 10), (3, 4))  # max, k
PROMPTS = (  # made up
    "Repeat this sentence exactly: The old mill by the river grinds wheat on every dry morning.",
    "Rename x to total in this code:\n\ndef add(a, b):\n    x = a + b\n    print(x)\n    return x",
    "The ferry leaves Harbour Street at nine and reaches Gull Island at ten. When does it leave?",
    "Name three colours of the rainbow.",
)


def run(samples: int) -> None:
    """Decoding is greedy, so one sample is enough."""
    apart.use(apart.TRANSFORMERS)
    try:
        import torch
        import transformers
    except ImportError as error:
        raise Unavailable(f"{error.name} is not installed") from None
    torch.set_num_threads(1)
    try:
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(MODEL)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    except OSError:
        raise Unavailable(f"{MODEL} cannot be downloaded") from None
    passes: list[None] = []
    model.register_forward_hook(lambda *_: passes.append(None))

    rows = []
    for number, text in enumerate(PROMPTS, 1):
        messages = [{"role": "user", "content": text}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        prompt = inputs["input_ids"][0].tolist()
        for longest, k in SETTINGS:
            passes.clear()
            output = model.generate(
                **inputs,
                do_sample=False,
                max_new_tokens=NEW_TOKENS,
                prompt_lookup_num_tokens=k,
                max_matching_ngram_size=longest,
            )
            reply = output[0, len(prompt) :].tolist()
            spec = f"hf-lookup:max={longest},k={k},eos={tokenizer.eos_token_id}"
            (steps,) = replay_drafts(pa.array([prompt]), pa.array([reply]), spec)[
                "steps"
            ].to_pylist()
            rows.append([number, f"`{spec}`", len(reply), len(passes), steps])
    headers = ["prompt", "drafter", "reply tokens", "forward passes", "replayed steps"]
    print_table(f"{MODEL}, transformers {transformers.__version__}", headers, rows)
    assert all(passes == steps for *_, passes, steps in rows), "the replay differs from the model"
