"""`tokmill tokenize`."""
