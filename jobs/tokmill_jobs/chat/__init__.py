"""`tokmill chat`."""
