"""A call's prompt as the model reads it."""
