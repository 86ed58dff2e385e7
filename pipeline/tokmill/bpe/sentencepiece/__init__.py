"""BPE that starts from characters, with `▁` for a blank and bytes as the fallback."""
