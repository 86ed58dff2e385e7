"""This package reads the tokenizer files of open models."""
