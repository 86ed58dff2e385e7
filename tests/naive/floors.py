"""These twins find the floor of a row of logprobs, and compare two rows as llama.cpp does."""

import math

from tests.naive.kld import KL_CUTOFF


def lowest_and_count(row):
    """Return the lowest finite logit, or else infinity, and how many logits are not above it."""
    lowest = min(filter(math.isfinite, row), default=math.inf)
    higher = [logit for logit in row if logit > lowest]
    return lowest, len(row) - len(higher)


def counted_pairs(log_p, log_q):
    """Pair the two logprobs of each token that llama.cpp does not leave out."""
    return [(p, q) for p, q in zip(log_p, log_q, strict=True) if p > KL_CUTOFF]


def accept_prob(log_p, log_q):
    """Return 1, less the probability that the main model gives to tokens beyond the other's."""
    excesses = [max(0, math.exp(p) - math.exp(q)) for p, q in counted_pairs(log_p, log_q)]
    return max(0, 1 - math.fsum(excesses))


def floored_mass(log_p, log_q, floor):
    """Return the main model's probability of the tokens that lie at the other's floor."""
    return math.fsum(math.exp(p) for p, q in counted_pairs(log_p, log_q) if q <= floor)
