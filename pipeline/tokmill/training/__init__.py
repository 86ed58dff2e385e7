"""What a trainer reads: token files."""
