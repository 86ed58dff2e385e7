"""This package does byte-pair encoding, from vocabularies and kernels up to `Encoding`."""
