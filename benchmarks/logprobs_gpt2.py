"""Perplexity, KL and acceptance of GPT-2 and DistilGPT-2, from `tokmill logprobs` and from torch.

The text is the start of Python's language reference. The models are downloaded by name. The
dumps are the models' outputs as they come: unshifted, padded on the left, and one of them a pickle.
"""

import json
import math
import shlex
import subprocess
import sys
import tempfile
from pydoc_data.topics import topics

from benchmarks.harness import (
    TOKMILL,
    WORK,
    Unavailable,
    in_fresh_process,
    print_table,
    run_process,
)
from benchmarks.logprobs import require
from tests import apart

_MAIN, _DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"
_LENGTHS = 512, 500, 300, 17
_PADDED_VOCABULARY = 50_304  # as GPT-2 is often trained


def dump_and_score(folder: str) -> dict[str, float] | None:
    """torch's figures, in float64 from the same logits. None if the models cannot be had."""
    apart.use(apart.TRANSFORMERS)
    import torch
    import transformers
    from safetensors.torch import save_file

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_MAIN)
        models = [transformers.AutoModelForCausalLM.from_pretrained(n) for n in (_MAIN, _DRAFT)]
    except OSError:
        return None
    text = " ".join(" ".join(topics.values()).split())
    ids = iter(tokenizer(text, truncation=True, max_length=sum(_LENGTHS)).input_ids)
    sequences = [[next(ids) for _ in range(length)] for length in _LENGTHS]
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    batch = dict(tokenizer.pad({"input_ids": sequences}, return_tensors="pt"))
    batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    functional = torch.nn.functional
    with torch.no_grad():
        main, draft = (model(**batch).logits for model in models)
        # The model's own loss does the shift by one itself, so it checks ours.
        alone = (torch.tensor([sequence]) for sequence in sequences)
        loss = sum(models[0](one, labels=one).loss * (one.shape[1] - 1) for one in alone)
    save_file({"logits": main, **batch}, f"{folder}/main.safetensors")
    torch.save(
        functional.pad(draft, (0, _PADDED_VOCABULARY - main.shape[-1])), f"{folder}/draft.pt"
    )

    is_scored = batch["attention_mask"][:, :-1].bool()
    log_p, log_q = (logits[:, :-1][is_scored].double().log_softmax(-1) for logits in (main, draft))
    targets = batch["input_ids"][:, 1:][is_scored]
    kl = functional.kl_div(log_q, log_p, reduction="none", log_target=True).sum(-1)
    figures = {
        "perplexity": functional.nll_loss(log_p, targets).exp(),
        "against_perplexity": functional.nll_loss(log_q, targets).exp(),
        "mean_kl": kl.mean(),
        "median_kl": kl.quantile(0.5),
        "p99_kl": kl.quantile(0.99),
        "p999_kl": kl.quantile(0.999),
        "mean_accept_prob": torch.minimum(log_p, log_q).exp().sum(-1).mean(),
        "top1_agreement": (log_p.argmax(-1) == log_q.argmax(-1)).double().mean(),
        "top1_accuracy": (log_p.argmax(-1) == targets).double().mean(),
    }
    assert math.isclose((loss / len(targets)).exp(), figures["perplexity"], rel_tol=1e-4)
    return {name: value.item() for name, value in figures.items()}


def run(samples: int) -> None:
    require("torch", "transformers")
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        if not (expected := in_fresh_process(dump_and_score, folder)):
            raise Unavailable(f"{_MAIN} and {_DRAFT} cannot be downloaded")
        refused = subprocess.run(
            [*TOKMILL, "logprobs", f"{folder}/draft.pt"], capture_output=True, text=True
        )
        run_process(sys.executable, *shlex.split(refused.stderr.partition("Convert it: python")[2]))
        ran = run_process(
            *(*TOKMILL, "logprobs", f"{folder}/main.safetensors", "--json"),
            *("--token-column", "input_ids", "--shift"),
            *("--against", f"{folder}/draft.safetensors", "--vocab-size", 50_257),
        )
    summary = json.loads(ran.stdout)
    gaps = {name: abs(summary[name] / value - 1) for name, value in expected.items()}
    print_table(
        f"{_MAIN} against {_DRAFT}, on {summary['scored_rows']:,} tokens",
        ["", "tokmill", "torch", "relative difference"],
        [[n, f"{summary[n]:.7f}", f"{expected[n]:.7f}", f"{gaps[n]:.0e}"] for n in expected],
    )
    assert max(gaps.values()) < 1e-5
