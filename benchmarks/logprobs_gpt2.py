"""Perplexity, KL and acceptance of GPT-2 and DistilGPT-2, from `tokmill logprobs` and from torch.

The text is the start of Python's language reference. The models are downloaded by name.
"""

import json
import math
import tempfile
from pydoc_data.topics import topics

import numpy as np

from benchmarks.harness import (
    TOKMILL,
    WORK,
    Unavailable,
    in_fresh_process,
    print_table,
    run_process,
)
from benchmarks.logprobs import require

_MAIN, _DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"
_SEQUENCES, _LENGTH = 4, 512


def dump_and_score(folder: str) -> dict[str, float] | None:
    """torch's figures, in float64 from the same logits. None if the models cannot be had."""
    import torch
    import transformers
    from safetensors.torch import save_file

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_MAIN)
        models = [transformers.AutoModelForCausalLM.from_pretrained(n) for n in (_MAIN, _DRAFT)]
    except OSError:
        return None
    text = " ".join(" ".join(topics.values()).split())
    ids = tokenizer(text, truncation=True, max_length=_SEQUENCES * _LENGTH).input_ids
    inputs = torch.tensor(ids).reshape(_SEQUENCES, _LENGTH)
    with torch.no_grad():
        outputs = [model(inputs, labels=inputs) for model in models]
    main, draft = (output.logits[:, :-1].contiguous() for output in outputs)
    tokens = inputs[:, 1:].contiguous()
    save_file({"logits": main, "token": tokens}, f"{folder}/main.safetensors")
    np.save(f"{folder}/draft.npy", draft.numpy())

    log_p, log_q = (logits.flatten(0, 1).double().log_softmax(-1) for logits in (main, draft))
    functional, targets = torch.nn.functional, tokens.flatten()
    figures = {
        "perplexity": functional.nll_loss(log_p, targets).exp(),
        "against_perplexity": functional.nll_loss(log_q, targets).exp(),
        "mean_kl": functional.kl_div(log_q, log_p, reduction="batchmean", log_target=True),
        "mean_accept_prob": torch.minimum(log_p, log_q).exp().sum(-1).mean(),
        "top1_agreement": (log_p.argmax(-1) == log_q.argmax(-1)).double().mean(),
        "top1_accuracy": (log_p.argmax(-1) == targets).double().mean(),
    }
    # The model's own loss does the shift by one itself, so this checks ours.
    assert math.isclose(outputs[0].loss.exp(), figures["perplexity"], rel_tol=1e-4)
    return {name: value.item() for name, value in figures.items()}


def run(samples: int) -> None:
    require("torch", "transformers")
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        if not (expected := in_fresh_process(dump_and_score, folder)):
            raise Unavailable(f"{_MAIN} and {_DRAFT} cannot be downloaded")
        options = "--token-column", "token", "--against", f"{folder}/draft.npy", "--json"
        ran = run_process(*TOKMILL, "logprobs", f"{folder}/main.safetensors", *options)
    summary = json.loads(ran.stdout)
    gaps = {name: abs(summary[name] / value - 1) for name, value in expected.items()}
    print_table(
        f"{_MAIN} against {_DRAFT}, on {summary['scored_rows']:,} tokens",
        ["", "tokmill", "torch", "relative difference"],
        [[n, f"{summary[n]:.7f}", f"{expected[n]:.7f}", f"{gaps[n]:.0e}"] for n in expected],
    )
    assert max(gaps.values()) < 1e-5
