"""This package asks new questions of stored rows, without their input.

To *restate* a bundle is to measure and add up its stored rows again: by other groups, in another
zone, or under other terms such as prices.
"""
