"""Byte-level BPE: a pattern splits the text into pieces, whose bytes are merged."""
