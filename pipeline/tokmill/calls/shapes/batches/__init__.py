"""These files read the Batch APIs. OpenAI's rows have plain columns, which `own_logs` reads."""
