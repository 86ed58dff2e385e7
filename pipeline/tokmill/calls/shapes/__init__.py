"""A file here is all that it takes to read another API or log. See `tokmill.calls.shape`."""
