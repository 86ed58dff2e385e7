"""This computes softmax and its figures by their definitions, and really samples speculatively."""

import math

import numpy as np


def as_float64(stored):
    """Convert stored logits exactly. uint16 stands for bfloat16, the high half of a float32."""
    stored = np.asarray(stored)
    if stored.dtype == np.uint16:
        stored = (stored.astype(np.uint32) << 16).view(np.float32)
    return stored.astype(np.float64)


def log_softmax(row, temperature=1.0):
    row = as_float64(row).tolist()
    peak = max(row)
    gaps = [(logit - peak) / temperature for logit in row]
    log_mass = math.log(math.fsum(map(math.exp, gaps)))
    return [gap - log_mass for gap in gaps]


def best_first(row):
    """Return all ids from the highest logit down. Ties go to the lower id."""
    row = as_float64(row).tolist()
    return sorted(range(len(row)), key=lambda id_: (-row[id_], id_))


def entropy(logprobs):
    return -math.fsum(math.exp(log_p) * log_p for log_p in logprobs if math.exp(log_p) > 0)


def kl(log_p, log_q):
    pairs = zip(log_p, log_q, strict=True)
    return math.fsum(math.exp(p) * (p - q) for p, q in pairs if math.exp(p) > 0)


def accept_prob(log_p, log_q):
    return math.fsum(math.exp(min(pair)) for pair in zip(log_p, log_q, strict=True))


def speculative_step(next_distributions, draft_length, random):
    """Sample the tokens of one step.

    `next_distributions()` gives the next token's probabilities in the main and the draft model.
    """

    def sample(weights):
        return random.choices(range(len(weights)), weights)[0]

    tokens = []
    for _ in range(draft_length):
        p, q = next_distributions()
        drafted = sample(q)
        is_rejected = random.random() >= p[drafted] / q[drafted]
        if is_rejected:
            residual = [max(main - draft, 0) for main, draft in zip(p, q, strict=True)]
            return [*tokens, sample(residual)]
        tokens.append(drafted)
    p, _ = next_distributions()
    return [*tokens, sample(p)]
