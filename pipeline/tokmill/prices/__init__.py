"""A usage, a model and a time as a cost."""
