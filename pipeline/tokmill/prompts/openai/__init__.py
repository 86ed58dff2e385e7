"""How OpenAI's models frame a prompt. The rules are fitted to billed requests."""
