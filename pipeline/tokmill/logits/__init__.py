"""Log-probabilities, top-K and the comparison of two models, from rows of logits.

logprobs, entries (public) -> scoring (allocates) -> kernels -> top, blocks -> lanes
"""
