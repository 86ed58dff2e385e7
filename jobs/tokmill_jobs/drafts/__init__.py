"""This package shows the results of `tokmill drafts`, in the terminal and in the report."""
