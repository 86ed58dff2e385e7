"""Writing token ids."""
