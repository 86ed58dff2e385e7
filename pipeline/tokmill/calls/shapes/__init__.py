"""Each file here reads one API or log, and is found by being here. See `tokmill.calls.shape`."""
