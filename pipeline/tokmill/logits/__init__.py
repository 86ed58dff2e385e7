"""Log-probabilities, top-K and the comparison of two models, from rows of logits.

logprobs, entries (public) -> scoring (allocates) -> kernels -> top, blocks -> lanes

`floors` is for rows that llama.cpp stored, and `top_lists` for those with only their best tokens.
"""
