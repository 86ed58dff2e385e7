"""Each module here defines one subclass of `Drafter`, and is found by being here.

What they have in common is in `shared/`, which lies inside this folder so that a change to it
makes their kernels compile again.
"""
