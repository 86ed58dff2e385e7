"""This package takes the steps before the split: added tokens, a normal form and a prefix."""
