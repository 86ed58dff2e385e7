"""What `tokmill cache` shows."""
