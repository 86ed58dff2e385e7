"""This package decides which stored results belong to which of today's files. It writes nothing."""
