"""Byte-pair encoding: vocabularies, splitting, merging, and the `Encoding` over them."""
