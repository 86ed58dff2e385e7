"""This package turns a call's usage, model and time into its cost."""
