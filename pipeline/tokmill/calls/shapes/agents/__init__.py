"""These files read what coding agents save of their sessions, and what they print."""
