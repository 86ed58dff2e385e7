"""These files read Codex's session files, and what `codex exec --json` prints."""
