"""Reading what many rows have in common with no Python object for each."""
