"""This twin tells whether a row of logits is sorted, as a list of the best tokens is."""

import itertools


def is_falling(row):
    """Say whether a row falls from its first logit to its last, and never rises on the way.

    A single logit counts as falling, and an empty row does not.
    """
    if len(row) < 2:
        return len(row) == 1
    never_rises = all(left >= right for left, right in itertools.pairwise(row))
    return never_rises and row[0] > row[-1]
