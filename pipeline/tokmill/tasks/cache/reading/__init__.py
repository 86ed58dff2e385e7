"""From a batch to its requests: one table, whichever kind of row they came from."""
