"""Every other package may use this one: errors, typed options, and helpers for Arrow columns."""
