"""Which stored results belong to which of today's files. This decides; it changes nothing."""
