"""This package has vLLM's drafters."""
