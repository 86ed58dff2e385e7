"""This package keeps the tokens of text that has been seen, so that it is merged once."""
