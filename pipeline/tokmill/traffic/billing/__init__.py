"""This package turns calls into costs: which model is billed, at which rates, for which tokens."""
