"""This package makes what a trainer reads: labels, lengths, splits, shuffles and token files."""
