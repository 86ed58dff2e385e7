"""The tests of `logprobs` share these logits: 60 rows of two models, over 70 tokens."""

import numpy as np

ROWS = 60
VOCAB_SIZE = 70

_random = np.random.default_rng(0)
MAIN = 3 * _random.standard_normal((ROWS, VOCAB_SIZE), np.float32)
DRAFT = MAIN + _random.standard_normal((ROWS, VOCAB_SIZE), np.float32)
# The largest logit after Gumbel noise is a sample from the softmax.
TOKENS = (MAIN + _random.gumbel(size=MAIN.shape)).argmax(axis=1)
SOURCES = np.array(["a", "b", "b"] * 20)

COLUMNS = {"logits": list(MAIN), "draft": list(DRAFT), "token": TOKENS, "source": SOURCES}
COMPARING = ("--token-column", "token", "--against", "draft")  # the options for those columns


def at_tokens(by_row_and_id):
    """Return each row's value for its own token."""
    return by_row_and_id[np.arange(ROWS), TOKENS]
