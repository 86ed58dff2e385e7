"""This package reads what many rows have in common, with no Python object for each row."""
