"""What a trainer reads: labels, lengths, the validation split, the order and token files."""
