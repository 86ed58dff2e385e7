"""Counting the tokens of text."""
