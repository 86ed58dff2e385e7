"""Softmax and its figures by their definitions, in float64, and a real speculative sampler."""

import math

import numpy as np


def as_float64(stored):
    """uint16 holds the high half of a float32."""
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
    row = as_float64(row).tolist()
    return sorted(range(len(row)), key=lambda id_: (-row[id_], id_))


def entropy(logprobs):
    return -math.fsum(math.exp(one) * one for one in logprobs if math.exp(one))


def kl(log_p, log_q):
    pairs = zip(log_p, log_q, strict=True)
    return math.fsum(math.exp(p) * (p - q) for p, q in pairs if math.exp(p))


def accept_prob(log_p, log_q):
    return math.fsum(math.exp(min(pair)) for pair in zip(log_p, log_q, strict=True))


def speculative_step(next_distributions, draft_length, random):
    """The tokens of one step. `next_distributions()` gives the main and the draft model's."""

    def sample(weights):
        return random.choices(range(len(weights)), weights)[0]

    tokens = []
    for _ in range(draft_length):
        p, q = next_distributions()
        drafted = sample(q)
        if random.random() >= p[drafted] / q[drafted]:
            return [*tokens, sample([max(a - b, 0) for a, b in zip(p, q, strict=True)])]
        tokens.append(drafted)
    return [*tokens, sample(next_distributions()[0])]
