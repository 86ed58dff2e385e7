"""Each module here defines a subclass of `Drafter`, and is found by being here.

What they have in common is in `shared/`. Start at `shared/decoding.py`.
"""
