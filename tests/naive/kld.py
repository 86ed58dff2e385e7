"""llama.cpp's file of logprobs and its KL, a number at a time."""

import math
import struct

from tests.naive.logits import log_softmax


def scored_positions(context):
    return range(context // 2, context - 1)


def packed(logits):
    """The scale, the minimum and the values of one row."""
    logprobs = log_softmax(logits)
    lowest = max(min(logprobs), max(logprobs) - 16)
    scale = (max(logprobs) - lowest) / 65535
    return scale, lowest, [round(max(0, one - lowest) / (scale or 1)) for one in logprobs]


def stored_logprobs(logits):
    scale, lowest, values = packed(logits)
    return [scale * value + lowest for value in values]


def write(path, logits, tokens):
    """`logits` is by chunk, position and token, with every position."""
    chunks, context, width = logits.shape
    with path.open("wb") as file:
        file.write(b"_logits_" + struct.pack("<3i", context, width, chunks))
        file.write(struct.pack(f"<{tokens.size}i", *tokens.ravel().tolist()))
        for chunk in logits:
            for position in scored_positions(context):
                scale, lowest, values = packed(chunk[position])
                values += [0] * (width % 2)
                file.write(struct.pack(f"<2f{len(values)}H", scale, lowest, *values))


def kl(log_p, log_q):
    return math.fsum(math.exp(p) * (p - q) for p, q in zip(log_p, log_q, strict=True) if p > -16)
