"""vLLM's drafters."""
