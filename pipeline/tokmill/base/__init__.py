"""What every other package may use: errors, typed options, and helpers for Arrow columns."""
