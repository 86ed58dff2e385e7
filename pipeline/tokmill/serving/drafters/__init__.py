"""Each module in this package defines a subclass of `Drafter`, and is found by being here.

What the drafters have in common is in `shared/`. Start at `shared/decoding.py`.
"""
