"""This writes llama.cpp's file of logprobs, and computes its KL, one number at a time."""

import math
import struct

from tests.naive.logits import log_softmax

FLOOR_DEPTH = 16  # in nats below the best token
KL_CUTOFF = -16
HIGHEST_UINT16 = 65535


def scored_positions(context):
    """Return the positions of a chunk that llama.cpp scores: its second half, less the last."""
    return range(context // 2, context - 1)


def packed(logits):
    """Return a row's scale, its lowest logprob, and how many steps above that each token is."""
    logprobs = log_softmax(logits)
    lowest = max(min(logprobs), max(logprobs) - FLOOR_DEPTH)
    scale = (max(logprobs) - lowest) / HIGHEST_UINT16
    step = scale or 1  # the scale of a flat row is 0
    values = [round(max(0, logprob - lowest) / step) for logprob in logprobs]
    return scale, lowest, values


def stored_logprobs(logits):
    """Return the logprobs that a reader of the file gets for this row."""
    scale, lowest, values = packed(logits)
    return [scale * value + lowest for value in values]


def write(path, logits, tokens):
    """Write the file. The axes of `logits` are chunk, position and token, with every position."""
    chunks, context, width = logits.shape
    with path.open("wb") as file:
        file.write(b"_logits_" + struct.pack("<3i", context, width, chunks))
        file.write(struct.pack(f"<{tokens.size}i", *tokens.ravel().tolist()))
        for chunk in logits:
            for position in scored_positions(context):
                scale, lowest, values = packed(chunk[position])
                if width % 2 == 1:
                    values.append(0)  # a row is padded to a multiple of four bytes
                file.write(struct.pack(f"<2f{len(values)}H", scale, lowest, *values))


def kl(log_p, log_q):
    pairs = zip(log_p, log_q, strict=True)
    return math.fsum(math.exp(p) * (p - q) for p, q in pairs if p > KL_CUTOFF)
