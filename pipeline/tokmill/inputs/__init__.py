"""Finding a job's input, and reading it as batches of rows. It knows nothing of tokens."""
