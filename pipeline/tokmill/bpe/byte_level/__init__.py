"""In byte-level BPE a pattern splits the text into pieces, whose bytes are then merged."""
