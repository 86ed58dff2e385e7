"""These are the encoder's kernels. Text passes through ever smaller units, most only the first:

    row -> chunks (`cuts`) -> pieces (`split`) -> fragments (`misses`) -> tokens (`merge`)

Each unit encodes alone as it does in context, so `cache` can keep its tokens under its bytes,
and `front` those of the commonest chunks.
The tables outgrow the CPU's caches, so each step runs over a whole batch of text before the next
one starts: its reads from memory then overlap instead of queueing.
"""
