"""This package computes logprobs and the top K from rows of logits, and compares two models.

Each module calls those to its right:

    logprobs -> scoring -> kernels -> top -> blocks -> stored_rows -> lanes

`logprobs` and `entries` have the public functions, and `scoring` allocates the arrays that the
kernels fill. The last three emit LLVM IR. `floors` is for rows that llama.cpp stored, and
`top_lists` for rows that hold only their best tokens.
"""
