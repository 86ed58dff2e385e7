"""The requests and responses of each API."""
