"""This suite compares GPT-2 with DistilGPT-2, both by `tokmill logprobs` and by torch.

The figures are the perplexity, the KL divergence and the acceptance. The text is the start of
Python's language reference, and the models are downloaded by name. The dumps are the models'
outputs as they come: unshifted, padded on the left, and one of them a pickle.
"""

import itertools
import math
import shlex
import subprocess
import sys
import tempfile
from pydoc_data.topics import topics
from typing import Any

from benchmarks.harness import (
    TOKMILL,
    WORK,
    Unavailable,
    in_fresh_process,
    print_table,
    require,
    run_process,
)
from tests import apart

_MAIN_MODEL = "openai-community/gpt2"
_DRAFT_MODEL = "distilbert/distilgpt2"
_SEQUENCE_LENGTHS = (512, 500, 300, 17)
_VOCAB_SIZE = 50_257
_PADDED_VOCAB_SIZE = 50_304  # as GPT-2 is often trained


def run(samples: int) -> None:
    require("torch", "transformers")
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        expected = in_fresh_process(dump_and_score, folder)
        if expected is None:
            raise Unavailable(f"{_MAIN_MODEL} and {_DRAFT_MODEL} cannot be downloaded")
        _convert_as_tokmill_advises(f"{folder}/draft.pt")
        command = [*TOKMILL, "logprobs", f"{folder}/main.safetensors", "--json"]
        command += ["--token-column", "input_ids", "--shift"]
        command += ["--against", f"{folder}/draft.safetensors", "--vocab-size", str(_VOCAB_SIZE)]
        summary = run_process(*command).json()

    differences = {name: abs(summary[name] / value - 1) for name, value in expected.items()}
    rows = [
        [name, f"{summary[name]:.7f}", f"{expected[name]:.7f}", f"{difference:.0e}"]
        for name, difference in differences.items()
    ]
    title = f"{_MAIN_MODEL} against {_DRAFT_MODEL}, on {summary['scored_rows']:,} tokens"
    print_table(title, ["", "tokmill", "torch", "relative difference"], rows)
    assert max(differences.values()) < 1e-5


def _convert_as_tokmill_advises(pickle_path: str) -> None:
    """Run the command that tokmill prints when it refuses a pickle. It writes safetensors."""
    refusal = subprocess.run([*TOKMILL, "logprobs", pickle_path], capture_output=True, text=True)
    _, _, python_arguments = refusal.stderr.partition("Convert it: python")
    run_process(sys.executable, *shlex.split(python_arguments))


def dump_and_score(folder: str) -> dict[str, float] | None:
    """Save both models' logits, and return torch's figures. Return None if a download fails."""
    apart.use(apart.TRANSFORMERS)
    import torch
    import transformers
    from safetensors.torch import save_file

    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_MAIN_MODEL)
        main_model = transformers.AutoModelForCausalLM.from_pretrained(_MAIN_MODEL)
        draft_model = transformers.AutoModelForCausalLM.from_pretrained(_DRAFT_MODEL)
    except OSError:
        return None
    sequences = _sequences(tokenizer)
    batch = _padded_on_the_left(tokenizer, sequences)
    with torch.no_grad():
        main_logits = main_model(**batch).logits
        draft_logits = draft_model(**batch).logits
        perplexity_from_loss = _perplexity_from_loss(main_model, sequences)

    save_file({"logits": main_logits, **batch}, f"{folder}/main.safetensors")
    padding = _PADDED_VOCAB_SIZE - draft_logits.shape[-1]
    torch.save(torch.nn.functional.pad(draft_logits, (0, padding)), f"{folder}/draft.pt")

    figures = _figures(batch, main_logits, draft_logits)
    # The model's own loss shifts the labels by itself, so it checks the shift in `_figures`.
    assert math.isclose(perplexity_from_loss, figures["perplexity"], rel_tol=1e-4)
    return figures


def _sequences(tokenizer: Any) -> list[list[int]]:
    words = " ".join(topics.values()).split()
    encoded = tokenizer(" ".join(words), truncation=True, max_length=sum(_SEQUENCE_LENGTHS))
    ids = iter(encoded.input_ids)
    return [list(itertools.islice(ids, length)) for length in _SEQUENCE_LENGTHS]


def _padded_on_the_left(tokenizer: Any, sequences: list[list[int]]) -> dict[str, Any]:
    tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = "left"
    batch = dict(tokenizer.pad({"input_ids": sequences}, return_tensors="pt"))
    batch["position_ids"] = (batch["attention_mask"].cumsum(1) - 1).clamp(min=0)
    return batch


def _perplexity_from_loss(model: Any, sequences: list[list[int]]) -> float:
    """Run each sequence alone, with no padding, and combine the losses that the model reports."""
    import torch

    total_loss = 0.0
    total_predictions = 0
    for sequence in sequences:
        ids = torch.tensor([sequence])
        predictions = len(sequence) - 1
        total_loss += model(ids, labels=ids).loss.item() * predictions
        total_predictions += predictions
    return math.exp(total_loss / total_predictions)


def _figures(batch: dict[str, Any], main_logits: Any, draft_logits: Any) -> dict[str, float]:
    """Compute the figures of tokmill's summary in float64. Each row predicts the next token."""
    import torch
    from torch.nn import functional

    is_scored = batch["attention_mask"][:, :-1].bool()
    targets = batch["input_ids"][:, 1:][is_scored]
    log_p = main_logits[:, :-1][is_scored].double().log_softmax(-1)
    log_q = draft_logits[:, :-1][is_scored].double().log_softmax(-1)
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
    return {name: value.item() for name, value in figures.items()}
