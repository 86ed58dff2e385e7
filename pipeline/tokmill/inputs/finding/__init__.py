"""This package turns what a user names into a list of inputs. It starts at `search.py`."""
